//! Shared locks: concurrent readers, and fairness between readers and writers.

use futures_util::future::join_all;
use redis_lock_tests::{Fixture, ms, run_with_timeout, wait_until};

use super::support::{
    LOCK_APIS, acquire_lock, create_lock, is_busy, spawn_worker, wait_for_waiters,
};

#[tokio::test]
async fn continuous_readers_overlap_each_other_but_neither_overlap_nor_starve_writer() {
    for lock_api in LOCK_APIS {
        let fixture = Fixture::start();
        let checker = &fixture.overlap_checker;
        let _readers = [(); 3].map(|()| spawn_worker(&fixture, "read", lock_api, 4));
        wait_until("readers from two processes to overlap", || {
            checker.get_max_concurrency("catalogue") > 4
        })
        .await;
        for _ in 0..5 {
            let guard = acquire_lock(create_lock(&fixture, "catalogue").wait_forever()).await;
            let section = checker.enter_section("catalogue", guard.fence());
            tokio::time::sleep(ms(50)).await;
            let entries = checker.get_entries("catalogue");
            let last_entry = entries.last().unwrap();
            assert_eq!(last_entry.fence, guard.fence());
            assert_eq!(last_entry.concurrent_count, 1);
            drop((section, guard));
            wait_until("the readers to resume", || {
                checker.get_entries("catalogue").len() > entries.len() + 12
            })
            .await;
        }
    }
}

#[tokio::test]
async fn waiting_writer_blocks_later_readers_until_it_releases() {
    let fixture = Fixture::start();
    let create_read_lock = || create_lock(&fixture, "a").shared(true);
    let first_read_guard = acquire_lock(create_read_lock()).await;
    let writer_task = tokio::spawn(acquire_lock(create_lock(&fixture, "a").wait_forever()));
    wait_for_waiters(&fixture.create_client(), "a", 1).await;
    assert!(is_busy(create_read_lock()).await);
    let reader_task = tokio::spawn(acquire_lock(create_read_lock().wait_forever()));
    wait_for_waiters(&fixture.create_client(), "a", 2).await;

    first_read_guard.release().await.unwrap();
    let write_guard = writer_task.await.unwrap();
    assert!(!reader_task.is_finished());
    write_guard.release().await.unwrap();
    reader_task.await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn readers_queued_behind_writer_acquire_when_writer_is_cancelled() {
    let fixture = Fixture::start();
    let create_read_lock = || create_lock(&fixture, "a").shared(true);
    let _first_read_guard = acquire_lock(create_read_lock()).await;
    let writer_task = tokio::spawn(create_lock(&fixture, "a").wait_forever().acquire());
    wait_for_waiters(&fixture.create_client(), "a", 1).await;
    let reader_task = tokio::spawn(create_read_lock().wait_forever().acquire());
    wait_for_waiters(&fixture.create_client(), "a", 2).await;

    writer_task.abort();
    let reader_result = run_with_timeout("the queued reader to acquire", reader_task).await;
    assert!(reader_result.unwrap().is_ok());
}

#[tokio::test]
async fn queued_reader_does_not_block_other_readers() {
    let fixture = Fixture::start();
    let _first_read_guard = acquire_lock(create_lock(&fixture, "a").shared(true)).await;
    let [writer, new_reader] = fixture.create_clients();
    let writer_task = tokio::spawn(writer.lock("a").wait_forever().acquire());
    wait_for_waiters(&new_reader, "a", 1).await;
    let stalled_reader = fixture.create_proxied_builder().build().unwrap();
    let stalled_lock = stalled_reader.lock("a").shared(true).wait_forever();
    tokio::spawn(stalled_lock.acquire());
    wait_for_waiters(&new_reader, "a", 2).await;

    fixture.proxy.stall_traffic();
    writer_task.abort();
    assert!(writer_task.await.is_err());
    writer.shutdown().await;
    assert!(!is_busy(new_reader.lock("a").shared(true).retry(0)).await);
}

#[tokio::test]
async fn busy_result_for_writer_does_not_fail_readers_of_same_client() {
    let fixture = Fixture::start();
    let _first_read_guard = acquire_lock(create_lock(&fixture, "a").shared(true)).await;
    let lock = create_lock(&fixture, "a");
    for _ in 0..20 {
        let calls = [false, true, true].map(|is_shared| is_busy(lock.clone().shared(is_shared)));
        assert_eq!(join_all(calls).await, [true, false, false]);
    }
}
