//! The attribute does not change the meaning of a body or a return type.

use std::fmt::{Debug, Display};
use std::io;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use redis_lock_runtime::redis_lock;
use redis_lock_tests::Fixture;

use crate::support::{
    LockResult, assert_under_lock, run_in_memory, run_with_client, set_foreign_lock,
};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[tokio::test]
async fn empty_body_acquires_its_lock() {
    #[redis_lock(key = "implicit", min_hold_ms = 60_000, throw = false)]
    async fn return_implicit_unit() {}
    #[allow(clippy::unused_unit)]
    #[redis_lock(key = "explicit", min_hold_ms = 60_000, throw = false)]
    async fn return_explicit_unit() -> () {}

    let fixture = Fixture::start();
    run_with_client(&fixture.client, return_implicit_unit()).await;
    run_with_client(&fixture.client, return_explicit_unit()).await;
    assert!(fixture.is_locked("implicit") && fixture.is_locked("explicit"));
}

#[tokio::test]
async fn early_return_and_question_mark_release_the_lock() {
    #[redis_lock(key = "parse")]
    async fn parse_number(text: &str) -> Result<u8, AnyError> {
        if text.is_empty() {
            return Ok(0);
        }
        Ok(text.parse::<u8>()?)
    }
    let fixture = Fixture::start();
    for (text, expected) in [("", Some(0)), ("x", None), ("7", Some(7))] {
        assert_eq!(
            run_with_client(&fixture.client, parse_number(text))
                .await
                .ok(),
            expected
        );
        assert!(!fixture.is_locked("parse"));
    }
}

#[tokio::test]
async fn trait_objects_coerce_in_tails_and_early_returns() {
    #[redis_lock]
    async fn return_boxed(returns_early: bool) -> LockResult<Box<dyn Display>> {
        if returns_early {
            return Ok(Box::new(1));
        }
        Ok(Box::new("two"))
    }
    #[redis_lock(or_else = |_| &"busy")]
    async fn return_borrowed(number: &u8) -> &dyn Display {
        if *number == 0 {
            return &"none";
        }
        number
    }
    assert_eq!(
        run_in_memory(return_boxed(true)).await.unwrap().to_string(),
        "1"
    );
    assert_eq!(
        run_in_memory(return_boxed(false))
            .await
            .unwrap()
            .to_string(),
        "two"
    );
    assert_eq!(run_in_memory(return_borrowed(&0)).await.to_string(), "none");
    assert_eq!(run_in_memory(return_borrowed(&3)).await.to_string(), "3");
}

#[tokio::test]
async fn impl_trait_is_allowed_anywhere_in_return_type() {
    #[redis_lock(once_per = "1h")]
    async fn return_nested(step: u8) -> LockResult<(impl Fn(u8) -> u8, Vec<impl Debug>)> {
        assert_under_lock((move |number| number + step, vec![step]))
    }
    #[redis_lock(throw = false)]
    async fn return_optional() -> Option<impl Iterator<Item = impl Display>> {
        Some(1..3)
    }
    #[redis_lock(or_else = |_| 0, once_per = "1h")]
    async fn return_opaque() -> impl Display {
        5
    }

    let (add_step, list) = run_in_memory(return_nested(2)).await.unwrap();
    assert_eq!((add_step(1), format!("{list:?}")), (3, "[2]".into()));
    assert_eq!(run_in_memory(return_optional()).await.unwrap().count(), 2);
    assert_eq!(run_in_memory(return_opaque()).await.to_string(), "5");
}

#[tokio::test]
async fn returned_future_is_not_awaited() {
    #[redis_lock]
    async fn return_future() -> LockResult<impl Future<Output = bool>> {
        assert_under_lock(async { redis_lock_runtime::current().is_some() })
    }
    assert!(!run_in_memory(return_future()).await.unwrap().await);
}

#[tokio::test]
async fn bodies_may_diverge() {
    #[redis_lock(or_else = |error| panic!("{error}"))]
    async fn return_never() -> ! {
        panic!("body")
    }
    #[redis_lock]
    async fn panic_in_body() -> LockResult<u8> {
        panic!("body")
    }
    #[redis_lock]
    async fn loop_forever() -> LockResult<u8> {
        loop {
            tokio::task::yield_now().await
        }
    }
    #[allow(clippy::needless_return)]
    #[redis_lock]
    async fn return_early() -> LockResult<u8> {
        return assert_under_lock(1);
    }

    let never_payload = AssertUnwindSafe(run_in_memory(return_never()))
        .catch_unwind()
        .await
        .unwrap_err();
    let panic_payload = AssertUnwindSafe(run_in_memory(panic_in_body()))
        .catch_unwind()
        .await
        .unwrap_err();
    assert_eq!(
        [never_payload.downcast_ref(), panic_payload.downcast_ref()],
        [Some(&"body"); 2]
    );
    let first_result = run_in_memory(async {
        tokio::select! { number = loop_forever() => number, number = return_early() => number }
    });
    assert_eq!(first_result.await.unwrap(), 1);
}

#[tokio::test]
async fn self_resolves_as_receiver_type_and_module() {
    mod inner {
        use super::*;

        pub struct Sum(pub u8);

        fn get_one() -> u8 {
            1
        }

        impl Sum {
            const TEN: u8 = 10;

            #[redis_lock]
            pub async fn compute_total(&self) -> LockResult<Self> {
                struct Nested(u8);
                impl Nested {
                    fn get_value(&self) -> u8 {
                        self.0
                    }
                }
                assert_eq!(self.0, 100);
                assert_under_lock(Self(
                    self.0 + Self::TEN + self::get_one() + Nested(2).get_value(),
                ))
            }
        }
    }
    assert_eq!(
        run_in_memory(inner::Sum(100).compute_total())
            .await
            .unwrap()
            .0,
        113
    );
}

#[tokio::test]
async fn inner_attributes_apply_to_the_function() {
    #[deny(non_snake_case)]
    #[redis_lock]
    async fn use_capitalised_name(Capitalised: u8) -> LockResult<u8> {
        #![allow(non_snake_case)]
        assert_under_lock(Capitalised)
    }
    assert_eq!(run_in_memory(use_capitalised_name(1)).await.unwrap(), 1);
}

#[tokio::test]
async fn import_in_body_does_not_shadow_return_type() {
    struct Reply(u8);
    enum Message {
        Reply,
    }
    #[redis_lock]
    async fn build_reply(convert_message: fn(Message) -> LockResult<Reply>) -> LockResult<Reply> {
        use Message::*;
        convert_message(Reply)
    }
    assert_eq!(
        run_in_memory(build_reply(|_| assert_under_lock(Reply(4))))
            .await
            .unwrap()
            .0,
        4
    );
}

#[tokio::test]
async fn every_result_alias_returns_the_error() {
    #[redis_lock(key = "k", retry = 0)]
    async fn return_io_result() -> io::Result<()> {
        Ok(())
    }
    #[redis_lock(key = "k", retry = 0)]
    async fn return_anyhow_result() -> anyhow::Result<()> {
        Ok(())
    }
    #[redis_lock(key = "k", retry = 0)]
    async fn return_boxed_error() -> Result<(), Box<dyn std::error::Error>> {
        Ok(())
    }

    let fixture = Fixture::start();
    set_foreign_lock(&fixture, "k");
    assert_eq!(
        run_with_client(&fixture.client, return_io_result())
            .await
            .unwrap_err()
            .kind(),
        io::ErrorKind::ResourceBusy
    );
    assert!(
        run_with_client(&fixture.client, return_anyhow_result())
            .await
            .unwrap_err()
            .is::<redis_lock_runtime::Error>()
    );
    assert!(
        run_with_client(&fixture.client, return_boxed_error())
            .await
            .unwrap_err()
            .is::<redis_lock_runtime::Error>()
    );
}
