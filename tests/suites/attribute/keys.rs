//! Keys written as templates, expressions and lists.

use std::borrow::Cow;
use std::sync::Arc;

use redis_lock_runtime::redis_lock;
use redis_lock_tests::{Fixture, assert_invalid};

use crate::support::{
    EventLog, LockResult, assert_send, get_held_key, run_in_memory, run_with_client,
    set_foreign_lock,
};

struct Order {
    id: u32,
    customer: (String,),
}

impl Order {
    const REGION: &str = "eu";

    #[redis_lock(key = "{Self::REGION}:{self.customer.0}:{ self.id :04}:{self.customer.0.len()}")]
    async fn ship_order(self) -> LockResult<String> {
        drop(self);
        get_held_key()
    }
}

#[tokio::test]
async fn templates_access_arguments_fields_and_self() {
    #[redis_lock(key = "order:{order.id}:{r#type:?}")]
    async fn pay_order(order: &Order, r#type: Option<u8>) -> LockResult<String> {
        get_held_key()
    }

    let order = Order {
        id: 7,
        customer: ("ann".into(),),
    };
    assert_eq!(
        run_in_memory(pay_order(&order, Some(1))).await.unwrap(),
        "order:7:Some(1)"
    );
    assert_eq!(
        run_in_memory(order.ship_order()).await.unwrap(),
        "eu:ann:0007:3"
    );
}

#[tokio::test]
async fn doubled_braces_and_braces_in_values_are_text() {
    #[redis_lock(key = "{{{tag}}}:é")]
    async fn lock_with_hash_tag(tag: &str) -> LockResult<String> {
        get_held_key()
    }
    #[redis_lock(key = "{{fixed}}")]
    async fn lock_with_literal_braces() -> LockResult<String> {
        get_held_key()
    }

    assert_eq!(
        run_in_memory(lock_with_hash_tag("{x}")).await.unwrap(),
        "{{x}}:é"
    );
    assert_eq!(
        run_in_memory(lock_with_literal_braces()).await.unwrap(),
        "{fixed}"
    );
}

#[tokio::test]
async fn template_is_valid_up_to_max_key_length() {
    #[redis_lock(key = "k:{id}")]
    async fn run_job(id: &str) -> LockResult<String> {
        get_held_key()
    }

    for length in [0, 253, 254, 255, 1022] {
        let id = "x".repeat(length);
        assert_eq!(
            run_in_memory(run_job(&id)).await.unwrap(),
            format!("k:{id}")
        );
    }
    assert_invalid(run_in_memory(run_job(&"x".repeat(1023))).await);
}

#[tokio::test]
async fn expression_is_used_as_key_without_formatting() {
    const KEY_WITH_BRACES: &str = "a:{id}";
    #[redis_lock(key = KEY_WITH_BRACES)]
    async fn lock_constant() -> LockResult<String> {
        get_held_key()
    }
    #[redis_lock(key = name)]
    async fn lock_arc(name: Arc<str>) -> LockResult<String> {
        get_held_key()
    }
    #[redis_lock(key = name)]
    async fn lock_cow(name: Cow<'_, str>) -> LockResult<String> {
        get_held_key()
    }
    #[redis_lock(key = name[1..])]
    async fn lock_slice(name: &str) -> LockResult<String> {
        get_held_key()
    }

    assert_eq!(
        run_in_memory(lock_constant()).await.unwrap(),
        KEY_WITH_BRACES
    );
    assert_eq!(run_in_memory(lock_arc("b".into())).await.unwrap(), "b");
    assert_eq!(run_in_memory(lock_cow("c".into())).await.unwrap(), "c");
    assert_eq!(run_in_memory(lock_slice("cd")).await.unwrap(), "d");
}

#[tokio::test]
async fn options_are_evaluated_once_before_arguments_move_into_body() {
    #[redis_lock(
        key = { log.push("key"); &name },
        retry = { log.push("retry"); 1 },
        or_else = { log.push("or_else"); |_| String::new() },
    )]
    async fn run_job(log: &EventLog, name: String) -> String {
        log.push("body");
        name
    }

    let log = EventLog::default();
    assert_eq!(run_in_memory(run_job(&log, "a".into())).await, "a");
    assert_eq!(log.take_events(), ["key", "retry", "or_else", "body"]);
}

#[tokio::test]
async fn key_list_holds_every_key_or_none() {
    #[redis_lock(key = ["account:{from}", "account:{to}", ledger], retry = 0)]
    async fn transfer_funds(
        fixture: &Fixture,
        from: u8,
        to: u8,
        ledger: String,
    ) -> LockResult<Vec<String>> {
        Ok(fixture.redis.list_keys("lock:[al]*"))
    }
    let fixture = Fixture::start();
    let run_transfer = |from, to| {
        run_with_client(
            &fixture.client,
            assert_send(transfer_funds(&fixture, from, to, "ledger".into())),
        )
    };
    assert_eq!(
        run_transfer(2, 1).await.unwrap(),
        ["lock:account:1", "lock:account:2", "lock:ledger"]
    );
    assert_eq!(
        run_transfer(1, 1).await.unwrap(),
        ["lock:account:1", "lock:ledger"]
    );
    set_foreign_lock(&fixture, "ledger");
    assert!(run_transfer(1, 2).await.unwrap_err().is_busy());
    assert_eq!(fixture.redis.list_keys("lock:account*"), [""; 0]);
}

#[tokio::test]
async fn key_list_may_be_computed() {
    #[redis_lock(key = names)]
    async fn are_all_locked(fixture: &Fixture, names: Vec<String>) -> LockResult<bool> {
        Ok(names.into_iter().all(|name| fixture.is_locked(&name)))
    }
    let fixture = Fixture::start();
    assert!(
        run_with_client(
            &fixture.client,
            are_all_locked(&fixture, vec!["a".into(), "b".into()])
        )
        .await
        .unwrap()
    );
    assert_invalid(run_with_client(&fixture.client, are_all_locked(&fixture, vec![])).await);
}
