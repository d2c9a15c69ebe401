//! How an annotated function without a `client` option selects its client.

use std::sync::LazyLock;

use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{Fixture, Process, ms};

use super::support::{create_retrying_client, spawn_worker, spawn_worker_with_env};

/// The fixture of the global client. It is never dropped, and its server exits with this process.
static GLOBAL_FIXTURE: LazyLock<Fixture> = LazyLock::new(|| {
    let fixture = Fixture::start();
    create_retrying_client(&fixture).install().unwrap();
    fixture
});

#[redis_lock(key = "job")]
async fn run_on_global_client() -> Result<()> {
    let fence = current().unwrap().fence();
    let _section = GLOBAL_FIXTURE.overlap_checker.enter_section("job", fence);
    assert!(GLOBAL_FIXTURE.is_locked("job"));
    tokio::time::sleep(ms(2)).await;
    Ok(())
}

macro_rules! define_global_client_tests {
    ($($name:ident)*) => {$(
        #[tokio::test]
        async fn $name() {
            // The first access to the fixture installs the global client.
            let overlap_checker = &super::GLOBAL_FIXTURE.overlap_checker;
            super::run_on_global_client().await.unwrap();
            overlap_checker.assert_exclusive("job");
        }
    )*};
}

mod twenty_tests_share_global_client {
    define_global_client_tests! {
        case_01 case_02 case_03 case_04 case_05 case_06 case_07 case_08 case_09 case_10
        case_11 case_12 case_13 case_14 case_15 case_16 case_17 case_18 case_19 case_20
    }
}

#[tokio::test]
async fn scope_overrides_global_client_for_one_task() {
    #[redis_lock(key = "scoped")]
    async fn is_lock_stored_in(fixture: &Fixture) -> Result<bool> {
        Ok(fixture.is_locked("scoped"))
    }
    let global_fixture = &*GLOBAL_FIXTURE;
    let fixture = Fixture::start();
    let scoped_body = async {
        assert!(is_lock_stored_in(&fixture).await.unwrap());
        let nested_body = async { is_lock_stored_in(&fixture).await.unwrap() };
        assert!(!Client::in_memory().scope(nested_body).await);
        let spawned_task = tokio::spawn(is_lock_stored_in(global_fixture));
        assert!(spawned_task.await.unwrap().unwrap());
    };
    fixture.client.scope(scoped_body).await;
    assert!(is_lock_stored_in(global_fixture).await.unwrap());
}

/// Spawns a worker with `variables` in its environment, and waits until it holds `job`.
async fn start_holder_with_env(variables: &[(&str, &str)]) -> Process {
    let mut holder = spawn_worker_with_env(variables, &["hold", "1"]);
    holder.wait_for_line("acquired").await;
    holder
}

#[tokio::test]
async fn redis_lock_url_takes_precedence_over_redis_url() {
    let (fixture, fallback_fixture) = (Fixture::start(), Fixture::start());
    let lock_variable = ("REDIS_LOCK_URL", &*fixture.get_url());
    let fallback_variable = ("REDIS_URL", &*fallback_fixture.get_url());
    let _holder = start_holder_with_env(&[fallback_variable, lock_variable]).await;
    assert!(fixture.is_locked("job") && !fallback_fixture.is_locked("job"));
    let _fallback_holder = start_holder_with_env(&[fallback_variable]).await;
    assert!(fallback_fixture.is_locked("job"));
}

#[tokio::test]
async fn settings_are_read_from_environment() {
    let fixture = Fixture::start();
    let _holder = start_holder_with_env(&[
        ("REDIS_LOCK_URL", &format!(" {}\n", fixture.get_url())),
        ("REDIS_LOCK_PREFIX", "shop:"),
        ("REDIS_LOCK_LEASE", "10 Minutes"),
    ])
    .await;
    assert!((500_000..=600_000).contains(&fixture.redis.get_pttl("shop:job")));
}

#[tokio::test]
async fn error_identifies_missing_url_or_invalid_variable() {
    let fixture = Fixture::start();
    let invalid_variables = [
        ("REDIS_URL", &*fixture.get_url()),
        ("REDIS_LOCK_LEASE", "soon"),
    ];
    for (variables, expected_fragment) in
        [(&[][..], "REDIS_LOCK_URL"), (&invalid_variables, "soon")]
    {
        let mut worker = spawn_worker_with_env(variables, &["hold", "1"]);
        let result = worker.wait_for_line("result").await;
        assert!(
            result.starts_with("Err(Invalid") && result.contains(expected_fragment),
            "{result}"
        );
    }
}

#[tokio::test]
async fn installed_client_overrides_environment_and_cannot_be_replaced() {
    let (fixture, env_fixture) = (Fixture::start(), Fixture::start());
    let args = ["install-twice", &fixture.get_url()];
    let mut worker = spawn_worker(&env_fixture.get_url(), &args);
    assert_eq!(worker.wait_for_line("first-result").await, "Ok(())");
    let second_result = worker.wait_for_line("second-result").await;
    assert!(second_result.starts_with("Err(Invalid"), "{second_result}");
    worker.wait_for_line("acquired").await;
    assert!(fixture.is_locked("job") && !env_fixture.is_locked("job"));
}

#[tokio::test]
async fn install_fails_after_global_client_is_used() {
    let fixture = Fixture::start();
    let url = fixture.get_url();
    let mut worker = spawn_worker(&url, &["install-after-use", &url]);
    let result = worker.wait_for_line("result").await;
    assert!(result.starts_with("Err(Invalid"), "{result}");
}
