//! Generated code neither uses nor shadows the names in the scope around it.

use crate::support::{LockResult, get_held_key, run_in_memory};

#[no_implicit_prelude]
#[allow(dead_code, unused_macros)]
mod shadowing {
    mod core {}
    mod std {}
    mod redis_lock_runtime {}
    struct Ok;
    struct Err;
    struct Some;
    struct Option;
    struct Result;
    struct Box;
    macro_rules! format_args {
        () => {};
    }
    macro_rules! concat {
        () => {};
    }
    macro_rules! pin {
        () => {};
    }

    #[::redis_lock_runtime::redis_lock(
        once_per = "1h",
        error_msg = "busy",
        on_lost = "continue",
        throw = false
    )]
    pub async fn lock_default_key() -> ::core::option::Option<u8> {
        ::core::option::Option::Some(1)
    }

    #[::redis_lock_runtime::redis_lock(key = ["a:{id}", name], retry = id, error_msg = name, or_else = |_| 0)]
    pub async fn lock_key_list(id: u8, name: &str) -> u8 {
        id
    }
}

#[tokio::test]
async fn expansion_compiles_with_shadowed_names_and_no_prelude() {
    assert_eq!(run_in_memory(shadowing::lock_default_key()).await, Some(1));
    assert_eq!(run_in_memory(shadowing::lock_key_list(2, "b")).await, 2);
}

#[tokio::test]
async fn user_names_may_equal_generated_names() {
    #[redis_lock_runtime::redis_lock(key = "{call}{body}", retry = call, or_else = move |_| Ok(fallback.to_string()))]
    async fn use_same_local_names(
        call: u8,
        body: u8,
        value: u8,
        error: u8,
        fallback: u8,
    ) -> LockResult<String> {
        Ok(format!(
            "{} {call}{body}{value}{error}{fallback}",
            get_held_key()?
        ))
    }
    struct __RedisLockMarker(u8);
    static __REDIS_LOCK_KEY: u8 = 6;
    #[redis_lock_runtime::redis_lock]
    async fn use_same_item_names() -> LockResult<__RedisLockMarker> {
        Ok(__RedisLockMarker(__REDIS_LOCK_KEY))
    }

    assert_eq!(
        run_in_memory(use_same_local_names(1, 2, 3, 4, 5))
            .await
            .unwrap(),
        "12 12345"
    );
    assert_eq!(run_in_memory(use_same_item_names()).await.unwrap().0, 6);
}

#[tokio::test]
async fn function_names_may_equal_generated_variables() {
    #[allow(dead_code)]
    fn call() {}
    fn body() -> u8 {
        3
    }
    #[redis_lock_runtime::redis_lock(throw = false)]
    async fn run_job() -> Option<u8> {
        Some(body())
    }

    assert_eq!(run_in_memory(run_job()).await, Some(3));
}

/// `forbid` also proves that generated code allows none of these.
#[forbid(dead_code, unreachable_code, unused_braces, unused_parens, unused_qualifications, unused_mut)]
#[forbid(unused_variables, unused_results, let_underscore_drop, unknown_lints)]
#[deny(warnings, clippy::pedantic, clippy::nursery)]
#[rustfmt::skip]
mod strict {
    use redis_lock_runtime::{Client, Error, redis_lock};

    #[redis_lock(throw = false)]
    pub async fn run_one_line_body(id: u8) -> Option<u8> { Some(id) }

    #[redis_lock(client = client, key = name, lease_ms = 30 * 1000, retry = id, once_per = "1h", timezone = "UTC", error_msg = "busy")]
    pub async fn run_with_many_options(client: &Client, name: String, id: u8) -> Result<usize, Error> {
        const EXTRA: usize = 1;
        Ok(name.len() + EXTRA)
    }

    #[redis_lock(key = ["a:{id}", "b"], shared = true, or_else = drop)]
    pub async fn return_unit(id: u8, output: &mut u8) { *output = id; }
}

#[tokio::test]
async fn expansion_triggers_no_strict_lint() {
    let (client, mut output) = (redis_lock_runtime::Client::in_memory(), 0);
    assert_eq!(run_in_memory(strict::run_one_line_body(1)).await, Some(1));
    assert_eq!(
        strict::run_with_many_options(&client, "ab".into(), 0)
            .await
            .unwrap(),
        3
    );
    run_in_memory(strict::return_unit(4, &mut output)).await;
    assert_eq!(output, 4);
}
