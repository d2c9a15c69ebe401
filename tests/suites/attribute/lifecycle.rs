//! When the body and its arguments are dropped, relative to the release of the lock.

use std::cell::Cell;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use redis_lock_runtime::{Client, redis_lock};
use redis_lock_tests::{Fixture, RawConnection, ms, wait_until};
use tokio::sync::oneshot;
use tokio::task::yield_now;

use crate::support::{
    DropCallback, EventLog, LockResult, assert_send, assert_under_lock, run_in_memory,
    run_with_client,
};

#[tokio::test]
async fn unpolled_future_has_no_effect() {
    #[redis_lock(client = client, key = { log.push("key"); "k" })]
    async fn run_job(client: &Client, log: &EventLog, argument: DropCallback) -> LockResult {
        argument.mark_used();
        Ok(())
    }

    let (fixture, log) = (Fixture::start(), EventLog::default());
    let client = fixture.create_client();
    let initial_connection_count = fixture.redis.get_info_field("total_connections_received");
    let call = run_job(&client, &log, log.log_on_drop("argument"));
    log.push("created");
    drop(call);
    assert_eq!(log.take_events(), ["created", "argument"]);
    assert_eq!(
        fixture.redis.get_info_field("total_connections_received"),
        initial_connection_count
    );
}

#[tokio::test]
async fn arguments_drop_as_they_do_without_the_attribute() {
    macro_rules! define_job {
        ($(#[$attribute:meta])? $name:ident) => {
            $(#[$attribute])?
            async fn $name(log: &EventLog, _unused: DropCallback, _: DropCallback, (a, _): (DropCallback, DropCallback), b: DropCallback, pair: (DropCallback, DropCallback)) -> LockResult {
                let _local = log.log_on_drop("local");
                b.mark_used();
                pair.1.mark_used();
                a.mark_used();
                yield_now().await;
                log.push("end");
                Ok(())
            }
        };
    }
    define_job!(run_plain);
    define_job!(
        #[redis_lock]
        run_locked
    );

    let log = EventLog::default();
    let create_argument = |name| log.log_on_drop(name);
    macro_rules! list_drop_order {
        ($name:ident) => {{
            let call = $name(
                &log,
                create_argument("unused"),
                create_argument("_"),
                (create_argument("a"), create_argument("rest")),
                create_argument("b"),
                (create_argument("0"), create_argument("1")),
            );
            run_in_memory(call).await.unwrap();
            log.take_events()
        }};
    }
    assert_eq!(list_drop_order!(run_locked), list_drop_order!(run_plain));
}

#[tokio::test]
async fn captured_arguments_drop_before_release_and_unused_ones_after() {
    #[redis_lock(key = "k")]
    async fn run_job(named: DropCallback, _other: DropCallback) -> LockResult {
        named.mark_used();
        Ok(())
    }

    let (fixture, log) = (Fixture::start(), EventLog::default());
    // Shared, so that the second probe does not spend time connecting.
    let connection = Arc::new(RawConnection::from_server(fixture.get_server()));
    let create_probe = |locked_event, free_event| {
        let (connection, log) = (Arc::clone(&connection), log.clone());
        DropCallback::new(move || {
            log.push(if connection.has_key("lock:k") {
                locked_event
            } else {
                free_event
            })
        })
    };
    let call = run_job(
        create_probe("named, locked", "named, free"),
        create_probe("other, locked", "other, free"),
    );
    run_with_client(&fixture.client, call).await.unwrap();
    assert_eq!(log.take_events(), ["named, locked", "other, free"]);
}

#[tokio::test]
async fn future_is_send_exactly_when_body_is() {
    #[redis_lock(key = "cell:{id}")]
    async fn hold_non_sync_value(id: u8, cell: Cell<u8>) -> LockResult<u8> {
        yield_now().await;
        assert_under_lock(cell.get())
    }
    #[redis_lock]
    async fn hold_non_send_value(shared: Rc<u8>) -> LockResult<u8> {
        yield_now().await;
        assert_under_lock(*shared)
    }

    assert_eq!(
        run_in_memory(assert_send(hold_non_sync_value(0, Cell::new(1))))
            .await
            .unwrap(),
        1
    );
    assert_eq!(
        run_in_memory(hold_non_send_value(Rc::new(2)))
            .await
            .unwrap(),
        2
    );
}

#[tokio::test]
async fn panic_releases_the_lock() {
    #[redis_lock(key = "k")]
    async fn run_job() -> LockResult {
        panic!("in the body")
    }

    let fixture = Fixture::start();
    AssertUnwindSafe(run_with_client(&fixture.client, run_job()))
        .catch_unwind()
        .await
        .unwrap_err();
    wait_until("the release", || !fixture.is_locked("k")).await;
}

#[tokio::test]
async fn cancellation_drops_body_before_releasing_lock() {
    #[redis_lock(key = "k")]
    async fn run_job(started_sender: oneshot::Sender<()>, local: DropCallback) -> LockResult {
        let _local = local;
        started_sender.send(()).unwrap();
        pending().await
    }
    let (fixture, log) = (Fixture::start(), EventLog::default());
    let (connection, drop_log) = (
        RawConnection::from_server(fixture.get_server()),
        log.clone(),
    );
    let local = DropCallback::new(move || {
        // If the release were sent before this drop, it would reach Redis during the sleep.
        std::thread::sleep(ms(100));
        drop_log.push(if connection.has_key("lock:k") {
            "locked"
        } else {
            "free"
        });
    });
    let (started_sender, started_receiver) = oneshot::channel();
    tokio::select! {
        result = run_with_client(&fixture.client, run_job(started_sender, local)) => panic!("{result:?}"),
        signal = started_receiver => signal.unwrap(),
    }
    assert_eq!(log.take_events(), ["locked"]);
    wait_until("the release", || !fixture.is_locked("k")).await;
}

#[tokio::test]
async fn recursion_on_one_key_reenters_without_waiting() {
    #[redis_lock(key = "k", retry = 0)]
    async fn count_depth(remaining_depth: u8) -> LockResult<u8> {
        match remaining_depth {
            0 => assert_under_lock(0),
            _ => Ok(Box::pin(count_depth(remaining_depth - 1)).await? + 1),
        }
    }
    let fixture = Fixture::start();
    assert_eq!(
        run_with_client(&fixture.client, assert_send(count_depth(3)))
            .await
            .unwrap(),
        3
    );
    assert!(!fixture.is_locked("k"));
}

#[test]
fn large_body_is_stored_once() {
    const BUFFER_SIZE: usize = 64 * 1024;
    #[redis_lock]
    async fn hold_large_buffer() -> LockResult<usize> {
        let buffer = [0u8; BUFFER_SIZE];
        yield_now().await;
        Ok(std::hint::black_box(&buffer).len())
    }
    let size = size_of_val(&hold_large_buffer());
    assert!(
        (BUFFER_SIZE..BUFFER_SIZE + 2048).contains(&size),
        "{size} bytes"
    );
}
