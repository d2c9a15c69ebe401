//! The exact default keys. If one changed, old and new instances would hold different locks.

use async_trait::async_trait;
use redis_lock_runtime::redis_lock;
use redis_lock_tests::Fixture;

use crate::support::{LockResult, get_held_key, run_in_memory, run_with_client};

/// Asserts the key of `call`, with `~` for this module's path.
async fn assert_key(call: impl Future<Output = LockResult<String>>, expected: &str) {
    assert_eq!(
        run_in_memory(call).await.unwrap(),
        expected.replace('~', "attribute::default_keys")
    );
}

/// Defines a method or function named `run` that returns its default key.
macro_rules! define_run {
    ($visibility:vis ($($receiver:tt)*)) => {
        #[redis_lock]
        $visibility async fn run($($receiver)*) -> LockResult<String> { get_held_key() }
    };
}

struct A;
struct B;
struct Job<R>(R);
struct Generic<'a, T, const N: usize>(#[allow(dead_code)] &'a T);
struct Borrowing<'a>(#[allow(dead_code)] &'a str);

define_run!(());
impl A {
    define_run!((&self));
}
impl B {
    define_run!(());
}
impl Job<A> {
    define_run!((self));
}
impl Job<B> {
    define_run!((self));
}
impl<T, const N: usize> Generic<'_, T, N> {
    define_run!((self));
}
impl Borrowing<'_> {
    define_run!((self));
}

trait First {
    define_run!(());
}
trait Second {
    define_run!(());
}
impl First for A {
    define_run!(());
}
impl Second for A {
    define_run!(());
}
impl First for B {}
impl First for u8 {}
impl Second for B {}

#[tokio::test]
async fn redis_key_is_prefix_and_function_path() {
    #[redis_lock]
    async fn list_lock_keys(fixture: &Fixture) -> LockResult<Vec<String>> {
        Ok(fixture.redis.list_keys("lock:attribute*"))
    }

    let fixture = Fixture::start();
    let expected =
        "lock:attribute::default_keys::redis_key_is_prefix_and_function_path::list_lock_keys";
    assert_eq!(
        run_with_client(&fixture.client, list_lock_keys(&fixture))
            .await
            .unwrap(),
        [expected]
    );
}

#[tokio::test]
async fn types_in_one_module_have_distinct_keys() {
    assert_key(run(), "~::run").await;
    assert_key(A.run(), "~::A::run").await;
    assert_key(B::run(), "~::B::run").await;
    assert_key(Job(A).run(), "~::Job<~::A>::run").await;
    assert_key(Job(B).run(), "~::Job<~::B>::run").await;
}

#[tokio::test]
async fn two_traits_on_one_type_have_distinct_keys() {
    assert_key(<A as First>::run(), "<~::A as ~::First>::run").await;
    assert_key(<A as Second>::run(), "<~::A as ~::Second>::run").await;
}

#[tokio::test]
async fn default_method_has_one_key_for_all_implementors() {
    assert_key(<B as First>::run(), "~::First::run").await;
    assert_key(<u8 as First>::run(), "~::First::run").await;
    assert_key(<B as Second>::run(), "~::Second::run").await;
}

#[redis_lock]
async fn accept_generic<T>(_value: T) -> LockResult<String> {
    get_held_key()
}

#[tokio::test]
async fn generics_and_lifetimes_do_not_affect_key() {
    assert_key(accept_generic(1), "~::accept_generic").await;
    assert_key(accept_generic("a"), "~::accept_generic").await;
    assert_key(Generic::<_, 1>(&1).run(), "~::Generic::run").await;
    assert_key(Generic::<_, 2>(&"a").run(), "~::Generic::run").await;
    assert_key(Borrowing("a").run(), "~::Borrowing::run").await;
}

fn call_in_sync_parent() -> impl Future<Output = LockResult<String>> {
    define_run!(());
    run()
}

async fn call_in_async_parent() -> LockResult<String> {
    define_run!(());
    run().await
}

#[tokio::test]
async fn nested_functions_are_named_after_their_parents() {
    assert_key(call_in_sync_parent(), "~::call_in_sync_parent::run").await;
    assert_key(call_in_async_parent(), "~::call_in_async_parent::run").await;
}

#[redis_lock]
async fn r#match() -> LockResult<String> {
    get_held_key()
}

#[tokio::test]
async fn raw_identifier_prefix_is_not_in_key() {
    assert_key(r#match(), "~::match").await;
}

#[tracing::instrument]
#[redis_lock]
async fn instrument_above() -> LockResult<String> {
    get_held_key()
}

#[redis_lock]
#[tracing::instrument]
async fn instrument_below() -> LockResult<String> {
    get_held_key()
}

#[async_trait]
trait Boxed {
    async fn run_boxed(&self) -> LockResult<String>;
}

#[async_trait]
impl Boxed for A {
    #[tracing::instrument(skip(self))]
    #[redis_lock]
    async fn run_boxed(&self) -> LockResult<String> {
        get_held_key()
    }
}

#[tokio::test]
async fn other_attributes_do_not_affect_key() {
    assert_key(instrument_above(), "~::instrument_above").await;
    assert_key(instrument_below(), "~::instrument_below").await;
    assert_key(A.run_boxed(), "<~::A as ~::Boxed>::run_boxed").await;
}

mod moved {
    use super::*;

    define_run!(pub(super) ());
}

#[tokio::test]
async fn moving_a_function_changes_its_key() {
    assert_key(moved::run(), "~::moved::run").await;
}
