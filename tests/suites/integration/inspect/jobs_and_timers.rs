//! The status and listing of jobs and timers.

use std::time::SystemTime;

use redis_lock_runtime::{Outcome, TimerState};
use redis_lock_tests::{Fixture, Topology, ms, secs, test_on_topologies, wait_for_value};

use super::support::collect_sorted_names;

test_on_topologies! {
    servers: private,
    topologies: { standalone: Topology::Standalone, cluster: Topology::Cluster { replicas: 0 } },
    cases: [
        job_status_reports_last_run_and_next_tick,
        run_outcome_is_running_only_while_lock_is_held,
        jobs_are_listed_by_name,
        timers_are_discovered_counted_and_listed,
    ],
}

/// An interval so long that no test crosses a tick boundary.
const LONG_INTERVAL: &str = "3650d";

async fn job_status_reports_last_run_and_next_tick(fixture: Fixture) {
    let [client, operator] = fixture.create_clients();
    let inspector = operator.inspect();
    assert_eq!(inspector.job("sweep").await.unwrap(), None);

    let job = client.job("sweep", "* * * * * *").unwrap();
    let job_handle = job.timezone("Asia/Shanghai").unwrap().spawn(async |_| {
        tokio::time::sleep(ms(30)).await;
        Err::<(), _>("handler failed")
    });
    let status = wait_for_value("a failed run", async || {
        let status = inspector.job("sweep").await.unwrap();
        status.filter(|status| status.last_run.outcome == Outcome::Failed)
    })
    .await;
    job_handle.shutdown().await;

    assert_eq!(status.schedule, "* * * * * *");
    assert_eq!(status.timezone, "Asia/Shanghai");
    let (last_run, next_tick) = (status.last_run, status.next_tick.unwrap());
    assert_eq!(last_run.runner.pid, std::process::id());
    assert!(!last_run.rerun);
    assert!(last_run.duration.unwrap() >= ms(30));
    assert!(last_run.tick < next_tick && next_tick <= SystemTime::now() + secs(1));
}

async fn run_outcome_is_running_only_while_lock_is_held(fixture: Fixture) {
    let lock = fixture.client.lock("a").once_per(LONG_INTERVAL);
    let _guard = lock.acquire().await.unwrap();
    let primary = fixture.connect_to_primary("lock:a");
    for expected_outcome in [Outcome::Running, Outcome::Unfinished] {
        let status = fixture.client.inspect().job("a").await.unwrap().unwrap();
        assert_eq!(status.last_run.outcome, expected_outcome);
        assert_eq!(status.last_run.duration, None);
        primary.run_command(&["DEL", "lock:a"]);
    }
}

async fn jobs_are_listed_by_name(fixture: Fixture) {
    let client = &fixture.client;
    let names = ["a", "b", "digest:1", "digest:2", "tick:a", "{x}tick:y"];
    for name in names {
        let lock = client.lock(name).once_per(LONG_INTERVAL);
        lock.run(async {}).await.unwrap();
    }
    let _non_job_guard = client.lock("tick:b").shared(true).acquire().await.unwrap();

    let list_names = |pattern| collect_sorted_names(client.inspect().jobs(pattern), |job| job.name);
    assert_eq!(list_names("*").await, names);
    assert_eq!(list_names("a").await, ["a"]);
    assert_eq!(list_names("digest:*").await, names[2..4]);
}

async fn timers_are_discovered_counted_and_listed(fixture: Fixture) {
    let client = &fixture.client;
    let names = ["a}:data", "mail", "push", "{}"];
    for name in names {
        let timers = client.timers(name);
        timers.set_after("later", secs(600), name).await.unwrap();
    }
    let mail_timers = client.timers("mail").max_attempts(1).unwrap();
    mail_timers.set_after("now", secs(0), "").await.unwrap();
    let worker = mail_timers.spawn(async |_| Err::<(), _>("bounced"));
    let counts = wait_for_value("the timer to fail", async || {
        Some(mail_timers.counts().await.unwrap()).filter(|counts| counts.failed == 1)
    })
    .await;
    assert_eq!(counts.pending, 1);

    let listed_names = collect_sorted_names(client.inspect().timer_names(), |name| name).await;
    assert_eq!(listed_names, names);
    let list_timers = |state| {
        collect_sorted_names(mail_timers.list(state), |status| {
            format!("{} {:?}", status.timer.id(), status.last_error)
        })
    };
    assert_eq!(list_timers(TimerState::Pending).await, ["later None"]);
    assert_eq!(
        list_timers(TimerState::Failed).await,
        [r#"now Some("bounced")"#]
    );
    assert_eq!(client.inspect().locks("*").all().await.unwrap(), []);
    worker.shutdown().await;
}
