//! The attribute combined with other attributes, and inside `macro_rules!`.

use std::pin::Pin;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use redis_lock_runtime::{Client, redis_lock};
use redis_lock_tests::Fixture;
use tokio::task::yield_now;

use crate::support::{
    LockResult, assert_under_lock, get_held_key, run_in_memory, run_with_client, set_foreign_lock,
};

struct Shop {
    name: &'static str,
    sold_count: u8,
}

#[async_trait]
trait Checkout {
    async fn sell_item(&mut self, item: (u8, u8), note: String) -> LockResult<String>;

    #[redis_lock(key = "close", retry = 0, throw = false)]
    async fn close_checkout(&self, is_closed: &mut bool) {
        *is_closed = true;
    }
}

#[async_trait]
#[deny(non_snake_case)]
impl Checkout for Shop {
    /// Documented.
    #[allow(non_snake_case)]
    #[redis_lock(key = "{self.name}:{id}:{Note}")]
    async fn sell_item(&mut self, (id, mut count): (u8, u8), Note: String) -> LockResult<String> {
        yield_now().await;
        count += 1;
        self.sold_count += count;
        drop(Note);
        get_held_key()
    }
}

#[tokio::test]
async fn async_trait_keys_access_self_and_destructured_arguments() {
    let mut shop = Shop {
        name: "north",
        sold_count: 0,
    };
    let checkout: &mut (dyn Checkout + Sync) = &mut shop;
    assert_eq!(
        run_in_memory(checkout.sell_item((7, 2), "gift".into()))
            .await
            .unwrap(),
        "north:7:gift"
    );
    assert_eq!(shop.sold_count, 3);
}

#[tokio::test]
async fn async_trait_default_bodies_are_skipped_when_busy() {
    let (fixture, shop) = (
        Fixture::start(),
        Shop {
            name: "north",
            sold_count: 0,
        },
    );
    let (mut ran_when_free, mut ran_when_busy) = (false, false);
    run_with_client(&fixture.client, shop.close_checkout(&mut ran_when_free)).await;
    set_foreign_lock(&fixture, "close");
    run_with_client(&fixture.client, shop.close_checkout(&mut ran_when_busy)).await;
    assert!(ran_when_free && !ran_when_busy);
}

#[tokio::test]
async fn async_trait_without_send_is_locked() {
    #[async_trait(?Send)]
    trait Local {
        #[redis_lock(once_per = "1h")]
        async fn read_value(&self, shared: Rc<u8>) -> LockResult<u8> {
            yield_now().await;
            assert_under_lock(*shared)
        }
    }
    impl Local for () {}
    assert_eq!(run_in_memory(().read_value(Rc::new(3))).await.unwrap(), 3);
}

#[tokio::test]
async fn returned_async_block_runs_under_the_lock() {
    #[redis_lock(key = "boxed:{id}")]
    fn return_boxed_future(id: u8) -> Pin<Box<dyn Future<Output = LockResult<String>> + Send>> {
        Box::pin(async move { get_held_key() })
    }
    #[redis_lock(key = "aliased")]
    fn return_aliased_future() -> BoxFuture<'static, LockResult<String>> {
        Box::pin(async move { get_held_key() })
    }
    #[allow(clippy::manual_async_fn)]
    #[redis_lock(key = "opaque")]
    fn return_opaque_future() -> impl Future<Output = LockResult<String>> {
        async move { get_held_key() }
    }

    assert_eq!(
        run_in_memory(return_boxed_future(1)).await.unwrap(),
        "boxed:1"
    );
    assert_eq!(
        run_in_memory(return_aliased_future()).await.unwrap(),
        "aliased"
    );
    assert_eq!(
        run_in_memory(return_opaque_future()).await.unwrap(),
        "opaque"
    );
}

#[tokio::test]
async fn instrument_works_above_or_below_attribute() {
    #[tracing::instrument(err)]
    #[redis_lock(key = "above:{id}")]
    async fn instrument_above(id: u8) -> LockResult<String> {
        get_held_key()
    }
    #[redis_lock(key = "below:{id}")]
    #[tracing::instrument(err)]
    async fn instrument_below(id: u8) -> LockResult<String> {
        get_held_key()
    }

    assert_eq!(run_in_memory(instrument_above(1)).await.unwrap(), "above:1");
    assert_eq!(run_in_memory(instrument_below(2)).await.unwrap(), "below:2");
}

#[test]
fn attribute_works_above_tokio_main() {
    #[redis_lock(key = "main", client = Client::in_memory())]
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> LockResult<String> {
        get_held_key()
    }

    assert_eq!(main().unwrap(), "main");
}

#[redis_lock(key = "test", client = Client::in_memory())]
#[tokio::test]
async fn attribute_works_above_tokio_test() -> LockResult {
    assert_eq!(get_held_key()?, "test");
    Ok(())
}

#[tokio::test]
async fn macro_rules_may_supply_every_part() {
    macro_rules! define_job {
        ($name:ident($argument:ident) -> $output:ty, $key:expr, $lease:expr, $throw:expr, $body:block) => {
            #[redis_lock(key = $key, lease_ms = $lease * 2, throw = $throw)]
            async fn $name($argument: u8) -> $output $body
        };
    }
    // Without its invisible group, `30_000 - 15_000 * 2` would be too short a lease.
    define_job!(run_job(id) -> Option<String>, "job:{id}", 30_000 - 15_000, false, { Some(format!("{}/{id}", get_held_key().ok()?)) });

    assert_eq!(run_in_memory(run_job(4)).await.unwrap(), "job:4/4");
}

#[tokio::test]
async fn stacked_attributes_acquire_lower_lock_first() {
    #[redis_lock(key = "upper", retry = 0)]
    #[redis_lock(key = "lower", retry = 0)]
    async fn lock_both_keys(fixture: &Fixture) -> LockResult<bool> {
        assert_under_lock(fixture.is_locked("upper") && fixture.is_locked("lower"))
    }
    #[redis_lock(retry = 0)]
    #[redis_lock(retry = 0)]
    async fn lock_same_key_twice() -> LockResult<String> {
        get_held_key()
    }

    let fixture = Fixture::start();
    assert!(
        run_with_client(&fixture.client, lock_both_keys(&fixture))
            .await
            .unwrap()
    );
    assert!(
        run_with_client(&fixture.client, lock_same_key_twice())
            .await
            .unwrap()
            .ends_with("::lock_same_key_twice")
    );
    set_foreign_lock(&fixture, "upper");
    set_foreign_lock(&fixture, "lower");
    assert!(
        run_with_client(&fixture.client, lock_both_keys(&fixture))
            .await
            .unwrap_err()
            .to_string()
            .contains("lower")
    );
}
