//! Each option is applied to the lock, from a literal or from any expression.

use std::assert_matches;
use std::future::pending;
use std::io;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis_lock_runtime::{Client, Error, Outcome, current, redis_lock};
use redis_lock_tests::{Fixture, ms, secs};
use tokio::sync::Barrier;

use crate::support::{
    LockResult, assert_send, assert_under_lock, run_in_memory, run_with_client, set_foreign_lock,
};

#[track_caller]
fn assert_invalid_with_cause<T: std::fmt::Debug>(result: LockResult<T>, expected_cause: &str) {
    assert_matches!(&result, Err(Error::Invalid { reason }) if reason.contains(expected_cause));
}

#[tokio::test]
async fn retry_and_wait_ms_set_acquire_timeout() {
    // Longer than the default of 5 × 200 ms, and than either option combined with the
    // default of the other.
    #[redis_lock(key = "k", retry = 6, wait_ms = 250)]
    async fn run_job() -> LockResult {
        Ok(())
    }

    let fixture = Fixture::start();
    set_foreign_lock(&fixture, "k");
    let error = run_with_client(&fixture.client, run_job())
        .await
        .unwrap_err();
    assert_matches!(error, Error::Busy { waited, .. } if waited >= ms(1450));
}

#[tokio::test]
async fn lease_ms_overrides_client_lease() -> LockResult {
    #[redis_lock(key = "k")]
    async fn get_default_ttl(fixture: &Fixture) -> LockResult<i64> {
        Ok(fixture.redis.get_pttl("lock:k"))
    }
    #[redis_lock(key = "k", lease_ms = 20 * 60 * 1000)]
    async fn get_explicit_ttl(fixture: &Fixture) -> LockResult<i64> {
        Ok(fixture.redis.get_pttl("lock:k"))
    }

    let fixture = Fixture::start();
    let client = fixture.create_builder().lease(secs(600)).build()?;
    assert!(
        (500_000..=600_000).contains(&run_with_client(&client, get_default_ttl(&fixture)).await?)
    );
    assert!(
        (1_100_000..=1_200_000)
            .contains(&run_with_client(&client, get_explicit_ttl(&fixture)).await?)
    );
    Ok(())
}

#[tokio::test]
async fn arithmetic_on_literals_is_not_done_in_i32() {
    #[redis_lock(key = "k", min_hold_ms = 30 * 24 * 3600 * 1000)]
    async fn hold_for_30_days() -> LockResult {
        Ok(())
    }

    let fixture = Fixture::start();
    run_with_client(&fixture.client, hold_for_30_days())
        .await
        .unwrap();
    assert!((2_591_000_000..=2_592_001_000).contains(&fixture.redis.get_pttl("lock:k")));
}

#[tokio::test]
async fn numbers_may_have_any_integer_type() {
    #[redis_lock(retry = retry, wait_ms = wait, lease_ms = lease.as_millis(), permits = permits, max_hold_ms = hold_seconds * 1000)]
    async fn run_job(
        retry: i64,
        wait: &usize,
        lease: Duration,
        permits: NonZeroU16,
        hold_seconds: i32,
    ) -> LockResult {
        assert_under_lock(())
    }

    let call_with = |retry, lease, hold_seconds| {
        run_in_memory(run_job(retry, &10, lease, NonZeroU16::MIN, hold_seconds))
    };
    call_with(1, secs(30), 60).await.unwrap();
    assert_invalid_with_cause(
        call_with(-1, secs(30), 60).await,
        "`retry` is -1, which is negative",
    );
    assert_invalid_with_cause(
        call_with(1 << 32, secs(30), 60).await,
        "`retry` is 4294967296, which is too large",
    );
    assert_invalid_with_cause(call_with(1, Duration::MAX, 60).await, "`lease_ms`");
    assert_invalid_with_cause(call_with(1, Duration::ZERO, 60).await, "lease");
    assert_invalid_with_cause(call_with(1, secs(30), -1).await, "`max_hold_ms` is -1000");
}

#[tokio::test]
async fn options_read_current_configuration_and_drop_its_guard() {
    struct Config {
        key: String,
        retry: i32,
        wait_ms: u64,
    }
    #[redis_lock(
        key = config.lock().unwrap().key,
        retry = config.lock().unwrap().retry,
        wait_ms = config.lock().unwrap().wait_ms,
        lease_ms = async { 30_000 }.await,
    )]
    async fn run_job(config: &Mutex<Config>) -> LockResult<bool> {
        assert_under_lock(config.try_lock().is_ok())
    }

    let config = Mutex::new(Config {
        key: "k".into(),
        retry: 1,
        wait_ms: 10,
    });
    assert!(run_in_memory(assert_send(run_job(&config))).await.unwrap());
    config.lock().unwrap().retry = -2;
    assert_invalid_with_cause(run_in_memory(run_job(&config)).await, "-2");
}

#[tokio::test]
async fn error_msg_replaces_display_text_of_busy() {
    #[redis_lock(key = "k", retry = 0, error_msg = "Try {again}")]
    async fn use_literal_message() -> LockResult {
        Ok(())
    }
    #[redis_lock(key = "k", retry = 0, error_msg = message)]
    async fn use_computed_message(message: String) -> LockResult<String> {
        Ok(message)
    }

    let fixture = Fixture::start();
    set_foreign_lock(&fixture, "k");
    assert_eq!(
        run_with_client(&fixture.client, use_literal_message())
            .await
            .unwrap_err()
            .to_string(),
        "Try {again}"
    );
    assert_eq!(
        run_with_client(&fixture.client, use_computed_message("Later".into()))
            .await
            .unwrap_err()
            .to_string(),
        "Later"
    );
}

#[tokio::test]
async fn on_lost_decides_whether_body_continues_after_max_hold() {
    #[redis_lock(max_hold_ms = 300)]
    async fn use_default_on_lost() -> LockResult {
        pending().await
    }
    #[redis_lock(max_hold_ms = 300, on_lost = "cancel")]
    async fn cancel_on_lost() -> LockResult {
        pending().await
    }
    #[redis_lock(max_hold_ms = 300, on_lost = " Continue ")]
    async fn continue_on_lost() -> LockResult<u8> {
        current().unwrap().lost().await;
        tokio::task::yield_now().await;
        Ok(1)
    }
    let calls = async { tokio::join!(use_default_on_lost(), cancel_on_lost(), continue_on_lost()) };
    let fixture = Fixture::start();
    let (default_result, cancel_result, continue_result) =
        run_with_client(&fixture.client, calls).await;
    assert_matches!(
        default_result,
        Err(Error::Lost {
            completed: false,
            ..
        })
    );
    assert_matches!(
        cancel_result,
        Err(Error::Lost {
            completed: false,
            ..
        })
    );
    assert_eq!(continue_result.unwrap(), 1);
}

#[tokio::test]
async fn permit_holders_and_readers_run_concurrently() {
    #[redis_lock(key = "k", permits = 2, retry = 0)]
    async fn hold_permit(barrier: &Barrier) -> LockResult {
        pass_barrier_twice(barrier).await
    }
    #[redis_lock(key = "k", shared = is_reader, retry = 0)]
    async fn hold_lock(barrier: &Barrier, is_reader: bool) -> LockResult {
        pass_barrier_twice(barrier).await
    }
    async fn pass_barrier_twice(barrier: &Barrier) -> LockResult {
        barrier.wait().await;
        barrier.wait().await;
        Ok(())
    }
    async fn assert_busy_while_held(
        barrier: &Barrier,
        call: impl Future<Output = LockResult>,
    ) -> LockResult {
        barrier.wait().await;
        assert!(call.await.unwrap_err().is_busy());
        barrier.wait().await;
        Ok(())
    }
    let (fixture, barrier) = (Fixture::start(), &Barrier::new(3));
    let permits = async {
        tokio::try_join!(
            hold_permit(barrier),
            hold_permit(barrier),
            assert_busy_while_held(barrier, hold_permit(barrier))
        )
    };
    run_with_client(&fixture.client, permits).await.unwrap();
    let readers = async {
        tokio::try_join!(
            hold_lock(barrier, true),
            hold_lock(barrier, true),
            assert_busy_while_held(barrier, hold_lock(barrier, false))
        )
    };
    run_with_client(&fixture.client, readers).await.unwrap();
}

#[tokio::test]
async fn once_per_runs_once_for_each_key() {
    #[redis_lock(key = "digest:{user}", once_per = "3650d", throw = false)]
    async fn send_digest(user: u8) -> Option<u8> {
        Some(user)
    }

    let calls = async {
        [
            send_digest(1).await,
            send_digest(2).await,
            send_digest(1).await,
        ]
    };
    let fixture = Fixture::start();
    assert_eq!(
        run_with_client(&fixture.client, calls).await,
        [Some(1), Some(2), None]
    );
}

#[tokio::test]
async fn timezone_applies_to_cron_line() {
    #[redis_lock(once_per = cron_line, timezone = zone)]
    async fn run_daily(cron_line: &str, zone: String) -> LockResult {
        Ok(())
    }

    let shanghai_seconds = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        + 8 * 3600;
    let cron_line = format!(
        "{} {} {} * * ?",
        shanghai_seconds % 60,
        shanghai_seconds / 60 % 60,
        shanghai_seconds / 3600 % 24
    );
    let fixture = Fixture::start();
    let utc_result = run_with_client(&fixture.client, run_daily(&cron_line, "UTC".into())).await;
    assert_matches!(utc_result, Err(Error::OffSchedule { .. }));
    run_with_client(
        &fixture.client,
        run_daily(&cron_line, "Asia/Shanghai".into()),
    )
    .await
    .unwrap();
    assert_invalid_with_cause(
        run_with_client(
            &fixture.client,
            run_daily(&cron_line, "Asia/Shangai".into()),
        )
        .await,
        "Asia/Shangai",
    );
    assert_invalid_with_cause(
        run_with_client(&fixture.client, run_daily("0 0 0 30 2 ?", "UTC".into())).await,
        "never fires",
    );
}

#[tokio::test]
async fn client_may_be_value_reference_or_arc() -> LockResult {
    struct Service {
        locks: Client,
        shared: Arc<Client>,
        call_count: u8,
    }
    impl Service {
        #[redis_lock(key = "k", retry = 0, client = &self.locks)]
        async fn use_reference(&mut self) -> LockResult {
            self.call_count += 1;
            Ok(())
        }
        #[redis_lock(key = "k", retry = 0, client = self.locks)]
        async fn use_place_expression(&self) -> LockResult {
            Ok(())
        }
        #[redis_lock(key = "k", retry = 0, client = self.locks.clone())]
        async fn use_value(&self) -> LockResult {
            Ok(())
        }
        #[redis_lock(key = "k", retry = 0, client = self.shared)]
        async fn use_arc(&self) -> LockResult {
            Ok(())
        }
    }
    let fixture = Fixture::start();
    let mut service = Service {
        locks: fixture.client.clone(),
        shared: Arc::new(fixture.client.clone()),
        call_count: 0,
    };
    service.use_reference().await?;
    set_foreign_lock(&fixture, "k");
    // The scope's client would grant every lock, so `Busy` shows that `client` is used.
    let calls = async {
        [
            service.use_reference().await,
            service.use_place_expression().await,
            service.use_value().await,
            service.use_arc().await,
        ]
    };
    assert_eq!(
        run_in_memory(calls)
            .await
            .map(|result| result.unwrap_err().is_busy()),
        [true; 4]
    );
    assert_eq!(service.call_count, 1);
    Ok(())
}

#[tokio::test]
async fn tick_is_recorded_as_failed_when_body_returns_err() -> LockResult {
    #[redis_lock(key = name, once_per = "3650d")]
    async fn return_result(name: &str, result: io::Result<()>) -> io::Result<()> {
        result
    }
    #[redis_lock(key = "or_else", once_per = "3650d", or_else = |_| Ok(0))]
    async fn return_err_with_or_else() -> Result<u8, &'static str> {
        Err("failed")
    }
    #[redis_lock(key = "none", once_per = "3650d", throw = false)]
    async fn return_none() -> Option<u8> {
        None
    }

    let fixture = Fixture::start();
    run_with_client(&fixture.client, return_result("ok", Ok(())))
        .await
        .unwrap();
    run_with_client(
        &fixture.client,
        return_result("err", Err(io::Error::other("failed"))),
    )
    .await
    .unwrap_err();
    run_with_client(&fixture.client, return_err_with_or_else())
        .await
        .unwrap_err();
    run_with_client(&fixture.client, return_none()).await;
    for (name, expected_outcome) in [
        ("ok", Outcome::Succeeded),
        ("err", Outcome::Failed),
        ("or_else", Outcome::Failed),
        ("none", Outcome::Succeeded),
    ] {
        let status = fixture.client.inspect().job(name).await?.expect(name);
        assert_eq!(status.last_run.outcome, expected_outcome, "{name}");
    }
    Ok(())
}
