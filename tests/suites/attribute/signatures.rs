//! The attribute preserves the signature of a function.

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;

use redis_lock_runtime::redis_lock;

use crate::support::{LockResult, assert_under_lock, get_held_key, run_in_memory};

struct Counter(u32);

impl Counter {
    #[redis_lock]
    async fn new(start: u32) -> LockResult<Self> {
        assert_under_lock(Self(start))
    }

    #[redis_lock]
    async fn take_value(self) -> LockResult<u32> {
        assert_under_lock(self.0)
    }

    #[redis_lock]
    async fn take_mut_value(mut self) -> LockResult<Self> {
        self.0 += 1;
        assert_under_lock(self)
    }

    #[redis_lock]
    async fn take_ref(&self) -> LockResult<&u32> {
        assert_under_lock(&self.0)
    }

    #[redis_lock]
    async fn take_mut_ref(&mut self) -> LockResult<&mut u32> {
        assert_under_lock(&mut self.0)
    }

    #[redis_lock]
    async fn take_arc(self: Arc<Self>) -> LockResult<u32> {
        assert_under_lock(self.0)
    }

    #[redis_lock]
    async fn take_box(self: Box<Self>) -> LockResult<u32> {
        assert_under_lock(self.0)
    }

    #[redis_lock]
    async fn take_pin(mut self: Pin<&mut Self>) -> LockResult<u32> {
        self.0 += 1;
        assert_under_lock(self.0)
    }

    #[redis_lock]
    async fn get_max_value<'a>(mut self: &'a Self, other: &'a Self) -> LockResult<u32> {
        if other.0 > self.0 {
            self = other;
        }
        assert_under_lock(self.0)
    }
}

#[tokio::test]
async fn every_receiver_is_usable_as_written() -> LockResult {
    run_in_memory(async {
        let mut counter = Counter::new(1).await?.take_mut_value().await?;
        *counter.take_mut_ref().await? += 1;
        assert_eq!(counter.take_ref().await?, &3);
        assert_eq!(Pin::new(&mut counter).take_pin().await?, 4);
        assert_eq!(counter.get_max_value(&Counter(9)).await?, 9);
        assert_eq!(counter.take_value().await?, 4);
        assert_eq!(Arc::new(Counter(5)).take_arc().await?, 5);
        assert_eq!(Box::new(Counter(6)).take_box().await?, 6);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn generics_of_the_function_and_its_impl_are_kept() {
    struct Prefix<P>(P);
    impl<P: Display> Prefix<P> {
        #[redis_lock]
        async fn repeat<T, const N: usize>(&self, text: &T) -> LockResult<String>
        where
            T: ToString + ?Sized,
        {
            assert_under_lock(format!("{}{}", self.0, T::to_string(text).repeat(N)))
        }
    }
    assert_eq!(
        run_in_memory(Prefix(1).repeat::<str, 2>("a"))
            .await
            .unwrap(),
        "1aa"
    );
}

#[tokio::test]
async fn arguments_and_returns_may_borrow() {
    #[redis_lock]
    async fn use_elided_lifetime(text: &str) -> LockResult<std::str::Chars<'_>> {
        assert_under_lock(text.chars())
    }
    #[redis_lock]
    async fn use_named_lifetime<'a>(text: &'a str, prefix: &str) -> LockResult<&'a str> {
        assert_under_lock(text.trim_start_matches(prefix))
    }

    let text = String::from("abc");
    assert_eq!(
        run_in_memory(use_elided_lifetime(&text))
            .await
            .unwrap()
            .count(),
        3
    );
    assert_eq!(
        run_in_memory(use_named_lifetime(&text, &String::from("a")))
            .await
            .unwrap(),
        "bc"
    );
}

#[tokio::test]
async fn impl_trait_and_mutable_arguments_work() {
    #[redis_lock]
    async fn append_values(
        mut count: u8,
        a: impl Display,
        b: &(impl Display + ?Sized),
        output: &mut String,
    ) -> LockResult {
        count += 1;
        output.push_str(&format!("{count}{a}{b}"));
        assert_under_lock(())
    }
    let mut output = String::new();
    run_in_memory(append_values(0, 2, "3", &mut output))
        .await
        .unwrap();
    assert_eq!(output, "123");
}

#[tokio::test]
async fn argument_patterns_bind_their_variables() {
    struct Point {
        x: u8,
        _y: u8,
    }
    #[redis_lock(key = "{a}:{x}")]
    async fn sum_patterns(
        (a, ref b, ref mut c): (u8, u8, u8),
        Point { x, .. }: Point,
        [first, ..]: [u8; 3],
        &copied: &u8,
        _: String,
    ) -> LockResult<(String, u8)> {
        *c += 1;
        Ok((get_held_key()?, a + b + *c + x + first + copied))
    }
    let call = sum_patterns(
        (1, 2, 3),
        Point { x: 4, _y: 0 },
        [5, 0, 0],
        &6,
        String::new(),
    );
    assert_eq!(run_in_memory(call).await.unwrap(), ("1:4".into(), 22));
}

#[tokio::test]
async fn cfg_disabled_parameters_are_omitted() {
    #[redis_lock]
    async fn return_enabled_parameter<#[cfg(not(test))] T>(
        #[cfg(not(test))] absent: T,
        #[cfg(test)] present: u8,
    ) -> LockResult<u8> {
        #[cfg(not(test))]
        drop(absent);
        assert_under_lock(present)
    }
    assert_eq!(run_in_memory(return_enabled_parameter(7)).await.unwrap(), 7);
}

#[tokio::test]
async fn visibility_and_other_attributes_are_kept() {
    #[deny(non_snake_case)]
    mod inner {
        use super::*;

        /// Documented.
        #[warn(non_snake_case)]
        #[redis_lock]
        #[allow(non_snake_case)]
        pub(super) async fn CapitalisedName() -> LockResult<u8> {
            assert_under_lock(1)
        }
    }
    assert_eq!(run_in_memory(inner::CapitalisedName()).await.unwrap(), 1);
}

#[tokio::test]
async fn native_async_trait_methods_are_locked() {
    trait Job {
        #[redis_lock]
        async fn run_provided_method(&self) -> LockResult<u8> {
            assert_under_lock(1)
        }
        async fn run_required_method(&self) -> LockResult<u8>;
    }
    impl Job for () {
        #[redis_lock]
        async fn run_required_method(&self) -> LockResult<u8> {
            assert_under_lock(2)
        }
    }
    assert_eq!(run_in_memory(().run_provided_method()).await.unwrap(), 1);
    assert_eq!(run_in_memory(().run_required_method()).await.unwrap(), 2);
}
