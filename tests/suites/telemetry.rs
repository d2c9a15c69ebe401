//! Tracing events and metrics. Both are collected for the whole process, including the client's
//! driver thread, so each test uses unique keys, job names and error texts.

use std::future::pending;
use std::io;
use std::sync::{LazyLock, Mutex};
use std::time::SystemTime;

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use redis_lock_runtime::{Client, Error, OnLost, Outcome, Tick, current, redis_lock};
use redis_lock_tests::{
    CallRecorder, Fixture, ms, run_with_timeout, secs, wait_for_value, wait_until,
};
use tokio::time::sleep;

static LOG_LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
/// Every metric value so far, with its series: the metric's name, then ` label=value;` per label.
/// A snapshot drains the recorder, so the values are accumulated here.
static METRIC_SAMPLES: Mutex<Vec<(String, f64)>> = Mutex::new(Vec::new());
static SNAPSHOTTER: LazyLock<Snapshotter> = LazyLock::new(|| {
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.without_time().with_writer(|| LogWriter).init();
    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    snapshotter
});

/// Appends each formatted event to [`LOG_LINES`].
struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line).into_owned();
        LOG_LINES.lock().unwrap().push(text);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Installs the global tracing subscriber and metrics recorder, once per process.
fn install_collectors() {
    LazyLock::force(&SNAPSHOTTER);
}

/// Returns the distinct levels of the log lines that contain both `key` and `text`, sorted.
fn get_log_levels(key: &str, text: &str) -> Vec<String> {
    let log_lines = LOG_LINES.lock().unwrap();
    let mut levels: Vec<_> = log_lines
        .iter()
        .filter(|line| line.contains(key) && line.contains(text))
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    levels.sort_unstable();
    levels.dedup();
    levels.into_iter().map(String::from).collect()
}

/// Returns the values of every series in [`SAMPLES`] that contains `text`.
fn find_samples(text: &str) -> Vec<f64> {
    let mut samples = METRIC_SAMPLES.lock().unwrap();
    for (key, _, _, value) in SNAPSHOTTER.snapshot().into_vec() {
        let mut series = key.key().name().to_owned();
        for label in key.key().labels() {
            series += &format!(" {}={};", label.key(), label.value());
        }
        let values = match value {
            DebugValue::Counter(count) => vec![1.0; count as usize],
            DebugValue::Histogram(values) => values.into_iter().map(f64::from).collect(),
            DebugValue::Gauge(value) => vec![value.into()],
        };
        samples.extend(values.into_iter().map(|value| (series.clone(), value)));
    }
    let matching_samples = samples.iter().filter(|(series, _)| series.contains(text));
    matching_samples.map(|(_, value)| *value).collect()
}

/// Returns the values of the metric `redis_lock_{name}` whose `key` label is `key_label`.
fn get_metric_values(name: &str, key_label: &str) -> Vec<f64> {
    find_samples(&format!("redis_lock_{name} key={key_label};"))
}

#[tokio::test]
async fn contention_is_logged_at_debug_and_body_runs_in_span() {
    install_collectors();
    let fixture = Fixture::start();
    let key = "contended-key";
    let body = async {
        tracing::info!("body event");
        let contender = fixture.create_client().lock(key).retry(0).run(async {});
        assert!(contender.await.unwrap_err().is_busy());
        current().unwrap().fence()
    };
    let fence = fixture.client.lock(key).run(body).await.unwrap();
    assert_eq!(get_log_levels(key, "lock acquired"), ["DEBUG"]);
    let holder_pid = format!("pid: {}", std::process::id());
    assert_eq!(get_log_levels(key, &holder_pid), ["DEBUG"]);
    let span = format!("redis_lock{{key=\"{key}\" fence={fence}}}");
    assert_eq!(get_log_levels(&span, "body event"), ["INFO"]);
    assert_eq!(get_log_levels(key, ""), ["DEBUG", "INFO"]);
}

#[tokio::test]
async fn skipped_tick_is_logged_below_warn() {
    #[redis_lock(key = "skipped-call", once_per = "3650d", throw = false, client = client)]
    async fn run_tick(client: &Client) {}
    install_collectors();
    let fixture = Fixture::start();
    run_tick(&fixture.client).await;
    run_tick(&fixture.client).await;
    assert_eq!(
        get_log_levels("skipped-call", "tick already taken"),
        ["DEBUG"]
    );

    let jobs = [fixture.client.clone(), fixture.create_client()]
        .map(|client| client.job("skipped-job", "1s").unwrap().spawn(async |_| ()));
    wait_until("a skipped tick to be logged", || {
        get_log_levels("skipped-job", "tick not claimed") == ["DEBUG"]
    })
    .await;
    for job in jobs {
        job.shutdown().await;
    }
    let levels = get_log_levels("skipped-", "");
    assert!(
        levels
            .iter()
            .all(|level| level == "DEBUG" || level == "INFO")
    );
}

#[tokio::test]
async fn lost_lock_is_logged_at_warn_and_counted_once() {
    install_collectors();
    let fixture = Fixture::start();
    for (key, on_lost) in [
        ("lost-cancel", OnLost::Cancel),
        ("lost-continue", OnLost::Continue),
    ] {
        let lock = fixture.client.lock(key).label(key).lease(secs(3));
        let call = lock.on_lost(on_lost).run(async {
            fixture.client.inspect().force_release(key).await.unwrap();
            current().unwrap().lost().await;
        });
        let result = run_with_timeout("the lock to be lost", call).await;
        assert_eq!(result.is_ok(), on_lost == OnLost::Continue);
        assert_eq!(get_log_levels(key, "lock lost"), ["WARN"]);
        assert_eq!(get_metric_values("lost_total", key), [1.0]);
    }
    assert_eq!(
        get_log_levels("lost-continue", "released by force"),
        ["WARN"]
    );
}

#[tokio::test]
async fn outage_is_logged_at_warn_with_escaped_key_and_without_password() {
    install_collectors();
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["CONFIG", "SET", "requirepass", "hunter2"]);
    let url = fixture.proxy.get_url().replace("//", "//:hunter2@");
    let client = Client::builder(url).build().unwrap();
    fixture.proxy.close_connections();
    let lock = client.lock("outage\nforged").wait_forever();
    tokio::spawn(lock.run(pending::<()>()));
    wait_until("the outage to be logged", || {
        get_log_levels(r"outage\nforged", "cannot acquire") == ["WARN"]
    })
    .await;
    assert_eq!(get_log_levels("hunter2", ""), [""; 0]);
}

#[tokio::test]
async fn wait_hold_and_busy_metrics_are_labelled_by_key_template_without_arguments() {
    #[redis_lock(key = "order:{id}", retry = retry_count, client = client)]
    async fn pay_order(client: &Client, id: &str, retry_count: u32) -> Result<(), Error> {
        sleep(ms(50)).await;
        Ok(())
    }
    #[redis_lock(key = format!("computed:{id}"), client = client)]
    async fn lock_computed_key(client: &Client, id: &str) -> Result<(), Error> {
        Ok(())
    }
    #[redis_lock(key = ["from:{id}", "to:{id}"], client = client)]
    async fn lock_key_list(client: &Client, id: &str) -> Result<(), Error> {
        Ok(())
    }
    install_collectors();
    let fixture = Fixture::start();
    let client = &fixture.client;
    let guard = client.lock("order:private-1").acquire().await.unwrap();
    let error = pay_order(client, "private-1", 0).await.unwrap_err();
    assert!(error.is_busy());
    let delayed_release = async {
        sleep(ms(100)).await;
        guard.release().await
    };
    tokio::try_join!(biased; pay_order(client, "private-1", 100), delayed_release).unwrap();
    pay_order(client, "private-2", 0).await.unwrap();
    lock_computed_key(client, "private-3").await.unwrap();
    lock_key_list(client, "private-4").await.unwrap();

    assert_eq!(get_metric_values("busy_total", "order:{id}"), [1.0]);
    let wait_times = get_metric_values("wait_seconds", "order:{id}");
    let includes_delay = wait_times.iter().any(|time| (0.1..20.0).contains(time));
    assert!(wait_times.len() == 2 && includes_delay, "{wait_times:?}");
    let hold_times = get_metric_values("hold_seconds", "order:{id}");
    let includes_body = hold_times.iter().all(|time| (0.05..20.0).contains(time));
    assert!(hold_times.len() == 2 && includes_body, "{hold_times:?}");
    assert_eq!(
        get_metric_values("hold_seconds", "from:{id},to:{id}").len(),
        1
    );
    assert_eq!(find_samples("::lock_computed_key;").len(), 2);
    assert!(!get_metric_values("hold_seconds", "unlabelled").is_empty());
    assert_eq!(find_samples("private"), [0.0; 0]);
}

#[tokio::test]
async fn tick_lateness_is_recorded_and_failed_run_is_logged_at_error() {
    #[redis_lock(key = "digest:{user_id}", once_per = "1s", client = client)]
    async fn send_digest(client: &Client, user_id: u32) -> Result<(), Error> {
        Ok(())
    }
    install_collectors();
    let fixture = Fixture::start();
    send_digest(&fixture.client, 7).await.unwrap();
    let builder = fixture.client.job("failing-job", "1s").unwrap();
    let job = builder.spawn(async |_| Err::<(), _>("injected job error"));
    wait_until("the failed run to be logged", || {
        get_log_levels("failing-job", "job failed") == ["ERROR"]
    })
    .await;
    job.shutdown().await;
    for key_label in ["digest:{user_id}", "failing-job"] {
        let lateness = get_metric_values("tick_lateness_seconds", key_label);
        assert!((0.0..20.0).contains(&lateness[0]), "{lateness:?}");
    }
}

#[tokio::test]
async fn job_error_or_panic_is_logged_and_recorded_and_next_tick_runs() {
    type Handler = fn(&Tick) -> Result<(), &'static str>;
    const JOB_NAME: &str = "outcome-job";
    const ERROR_TEXT: &str = "outcome test error";
    const PANIC_TEXT: &str = "outcome test panic";
    install_collectors();
    let cases: [(Handler, _, _); _] = [
        (|_| Err(ERROR_TEXT), Outcome::Failed, ERROR_TEXT),
        (|_| panic!("{PANIC_TEXT}"), Outcome::Panicked, PANIC_TEXT),
    ];
    for (handler, expected_outcome, expected_text) in cases {
        let fixture = Fixture::start();
        let calls = CallRecorder::default();
        let builder = fixture.client.job(JOB_NAME, "200ms").unwrap();
        builder
            .rerun_unfinished()
            .spawn(calls.create_handler_returning(handler));
        let ticks = calls.wait_for_count(3).await;
        let are_ticks_increasing = ticks.is_sorted_by(|a, b| a.scheduled_at() < b.scheduled_at());
        assert!(are_ticks_increasing, "{ticks:?}");
        let inspector = fixture.create_client().inspect();
        wait_for_value(&format!("outcome {expected_outcome:?}"), async || {
            let status = inspector.job(JOB_NAME).await.unwrap();
            status.filter(|status| status.last_run.outcome == expected_outcome)
        })
        .await;
        let levels = get_log_levels(JOB_NAME, expected_text);
        assert!(levels.iter().any(|level| level == "ERROR"), "{levels:?}");
    }
}

#[tokio::test]
async fn timer_lateness_is_recorded_and_only_final_failure_is_logged_at_error() {
    install_collectors();
    let fixture = Fixture::start();
    let timers = fixture.client.timers("reminders").max_attempts(2).unwrap();
    let timers = timers.backoff(ms(1), ms(1)).unwrap();
    let due = SystemTime::now() - secs(100);
    timers.set("customer-7", due, "").await.unwrap();
    let worker = timers.spawn(async |_| Err::<(), _>("injected timer error"));
    wait_until("the final failure to be logged", || {
        get_log_levels("customer-7", "attempt=2") == ["ERROR"]
    })
    .await;
    worker.shutdown().await;
    assert_eq!(get_log_levels("customer-7", "attempt=1"), ["WARN"]);
    let lateness = get_metric_values("timer_lateness_seconds", "reminders");
    assert!(
        lateness.len() == 1 && (99.9..130.0).contains(&lateness[0]),
        "{lateness:?}"
    );
    assert_eq!(find_samples("customer"), [0.0; 0]);
}
