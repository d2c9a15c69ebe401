//! What a call returns, for each return type and each kind of failure.

use redis_lock_runtime::{Error, redis_lock};
use redis_lock_tests::{Fixture, ms};

use crate::support::{LockResult, run_with_client, set_foreign_lock};

/// Long enough that no test spans two ticks.
const TEN_YEAR_INTERVAL: &str = "3650d";

#[derive(Debug, PartialEq)]
enum Failure {
    Busy,
    TickTaken,
    Unavailable,
    Invalid,
    Other,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Busy { .. } => Self::Busy,
            Error::TickTaken { .. } => Self::TickTaken,
            Error::Unavailable { .. } => Self::Unavailable,
            Error::Invalid { .. } => Self::Invalid,
            _ => Self::Other,
        }
    }
}

/// What each row of the table returned, and how many of the bodies ran.
#[derive(Debug, PartialEq)]
struct ResultTable {
    default: Result<u8, Failure>,
    thrown: Result<u8, Failure>,
    unit_result: Result<(), Failure>,
    option_result: Result<Option<u8>, Failure>,
    option: Option<u8>,
    or_else: String,
    run_count: u8,
}

/// Defines a function that calls every row, each with `$options`.
macro_rules! define_table {
    ($name:ident, $key:ident, $($options:tt)*) => {
        async fn $name($key: &str) -> ResultTable {
            #[redis_lock($($options)*)]
            async fn return_result($key: &str, run_count: &mut u8) -> Result<u8, Failure> { Ok(count_run(run_count)) }
            #[redis_lock(throw = true, $($options)*)]
            async fn throw_error($key: &str, run_count: &mut u8) -> Result<u8, Failure> { Ok(count_run(run_count)) }
            #[redis_lock(throw = false, $($options)*)]
            async fn return_unit_result($key: &str, run_count: &mut u8) -> Result<(), Failure> { count_run(run_count); Ok(()) }
            #[redis_lock(throw = false, $($options)*)]
            async fn return_option_result($key: &str, run_count: &mut u8) -> Result<Option<u8>, Failure> { Ok(Some(count_run(run_count))) }
            #[redis_lock(throw = false, $($options)*)]
            async fn return_unit($key: &str, run_count: &mut u8) { count_run(run_count); }
            #[redis_lock(throw = false, $($options)*)]
            async fn return_option($key: &str, run_count: &mut u8) -> Option<u8> { Some(count_run(run_count)) }
            #[redis_lock(or_else = describe_error, $($options)*)]
            async fn use_or_else($key: &str, run_count: &mut u8) -> String { count_run(run_count).to_string() }

            let mut run_count = 0;
            return_unit($key, &mut run_count).await;
            ResultTable {
                default: return_result($key, &mut run_count).await,
                thrown: throw_error($key, &mut run_count).await,
                unit_result: return_unit_result($key, &mut run_count).await,
                option_result: return_option_result($key, &mut run_count).await,
                option: return_option($key, &mut run_count).await,
                or_else: use_or_else($key, &mut run_count).await,
                run_count,
            }
        }
    };
}

define_table!(call_with_locks, key, key = key, retry = 0);
define_table!(
    call_with_ticks,
    key,
    key = key,
    once_per = TEN_YEAR_INTERVAL
);

fn count_run(run_count: &mut u8) -> u8 {
    *run_count += 1;
    7
}

fn describe_error(error: Error) -> String {
    format!("{:?}", Failure::from(error))
}

fn build_skipped_table(create_failure: fn() -> Failure) -> ResultTable {
    ResultTable {
        unit_result: Ok(()),
        option_result: Ok(None),
        ..build_failed_table(create_failure)
    }
}

fn build_failed_table(create_failure: fn() -> Failure) -> ResultTable {
    ResultTable {
        default: Err(create_failure()),
        thrown: Err(create_failure()),
        unit_result: Err(create_failure()),
        option_result: Err(create_failure()),
        option: None,
        or_else: format!("{:?}", create_failure()),
        run_count: 0,
    }
}

#[tokio::test]
async fn free_lock_returns_value_of_body() {
    let expected = ResultTable {
        default: Ok(7),
        thrown: Ok(7),
        unit_result: Ok(()),
        option_result: Ok(Some(7)),
        option: Some(7),
        or_else: "7".into(),
        run_count: 7,
    };
    let fixture = Fixture::start();
    assert_eq!(
        run_with_client(&fixture.client, call_with_locks("k")).await,
        expected
    );
}

#[tokio::test]
async fn busy_lock_is_skipped_or_returned_as_error() {
    let fixture = Fixture::start();
    set_foreign_lock(&fixture, "k");
    assert_eq!(
        run_with_client(&fixture.client, call_with_locks("k")).await,
        build_skipped_table(|| Failure::Busy)
    );
}

#[tokio::test]
async fn taken_tick_is_skipped_or_returned_as_error() {
    let fixture = Fixture::start();
    fixture
        .client
        .lock("k")
        .once_per(TEN_YEAR_INTERVAL)
        .run(async {})
        .await
        .unwrap();
    assert_eq!(
        run_with_client(&fixture.client, call_with_ticks("k")).await,
        build_skipped_table(|| Failure::TickTaken)
    );
}

#[tokio::test]
async fn invalid_key_is_error_for_every_result_type() {
    let fixture = Fixture::start();
    assert_eq!(
        run_with_client(&fixture.client, call_with_locks("")).await,
        build_failed_table(|| Failure::Invalid)
    );
}

#[tokio::test]
async fn outage_is_error_for_every_result_type() -> LockResult {
    let mut fixture = Fixture::start();
    let client = fixture
        .create_builder()
        .unavailable_after(ms(200))
        .build()?;
    fixture.get_server_mut().stop();
    assert_eq!(
        run_with_client(&client, call_with_locks("k")).await,
        build_failed_table(|| Failure::Unavailable)
    );
    Ok(())
}

#[tokio::test]
async fn or_else_may_own_an_argument_or_call_a_method() {
    struct Cache(&'static str);
    impl Cache {
        #[redis_lock(key = "k", retry = 0, or_else = |error| format!("{}:{}", self.0, error.is_busy()))]
        async fn refresh_value(&self) -> String {
            self.0.to_uppercase()
        }
    }
    #[redis_lock(key = "k", retry = 0, or_else = |_| stale_value)]
    async fn refresh_value(stale_value: String) -> String {
        "fresh".into()
    }

    let fixture = Fixture::start();
    set_foreign_lock(&fixture, "k");
    assert_eq!(
        run_with_client(&fixture.client, Cache("old").refresh_value()).await,
        "old:true"
    );
    assert_eq!(
        run_with_client(&fixture.client, refresh_value("stale".into())).await,
        "stale"
    );
}
