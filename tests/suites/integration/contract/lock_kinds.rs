//! Shared locks, permits and key lists.

use futures_util::future::try_join_all;
use redis_lock_runtime::current;
use redis_lock_tests::{
    Fixture, TEST_TIMEOUT, assert_busy, assert_invalid, ms, test_on_topologies,
};
use tokio::time::sleep;

use super::support::{generate_names, query_key};

test_on_topologies! {
    servers: shared,
    cases: [
        readers_share_key_and_exclude_writers_and_foreign_clients,
        permits_limit_holder_count,
        reader_and_permit_leases_are_renewed,
        key_lists_in_opposite_orders_do_not_deadlock,
        failed_key_list_acquire_holds_no_key,
    ],
}

async fn readers_share_key_and_exclude_writers_and_foreign_clients(fixture: Fixture) {
    let [first_reader, second_reader, writer] = fixture.create_clients();
    let read_locks = [&first_reader, &second_reader].map(|client| client.lock("doc").shared(true));
    let read_acquires = read_locks.map(|lock| lock.acquire());
    let read_guards = try_join_all(read_acquires).await.unwrap();
    assert_busy(writer.lock("doc").retry(0).acquire().await);
    let redis_key = fixture.get_redis_key("doc");
    let set_reply: Option<String> = query_key(&fixture, "SET", &redis_key, &["x", "NX"]);
    assert_eq!(set_reply, None);

    let read_releases = try_join_all(read_guards.into_iter().map(|guard| guard.release()));
    let write_acquire = writer.lock("doc").timeout(TEST_TIMEOUT).acquire();
    let (_write_guard, _) = tokio::try_join!(write_acquire, read_releases).unwrap();
    let read_lock = first_reader.lock("doc").shared(true);
    assert_busy(read_lock.retry(0).acquire().await);
}

async fn permits_limit_holder_count(fixture: Fixture) {
    let clients = fixture.create_clients::<4>();
    let create_permit_lock = |client_index: usize| clients[client_index].lock("pool").permits(3);
    let acquires = (0..3).map(|client_index| create_permit_lock(client_index).acquire());
    let mut guards = try_join_all(acquires).await.unwrap();
    assert_busy(create_permit_lock(3).retry(0).acquire().await);
    assert_invalid(create_permit_lock(3).permits(4).acquire().await);

    let fourth_acquire = create_permit_lock(3).timeout(TEST_TIMEOUT).acquire();
    let (_fourth_guard, ()) = tokio::try_join!(fourth_acquire, guards.remove(0).release()).unwrap();
}

async fn reader_and_permit_leases_are_renewed(fixture: Fixture) {
    let locks = [
        fixture.client.lock("doc").shared(true),
        fixture.client.lock("pool").permits(2),
    ];
    let is_locked_after_lease = async || {
        sleep(ms(2500)).await;
        fixture.is_locked(current().unwrap().key())
    };
    let calls = locks.map(|lock| lock.lease(ms(1500)).run(is_locked_after_lease()));
    assert_eq!(try_join_all(calls).await.unwrap(), [true, true]);
}

async fn key_lists_in_opposite_orders_do_not_deadlock(fixture: Fixture) {
    let clients = fixture.create_clients::<2>();
    let checker = &fixture.overlap_checker;
    let run_transfer = async |keys: [&str; 2]| {
        let distinct_keys = &keys[usize::from(keys[0] == keys[1])..];
        let enter_section =
            |key: &&str| checker.enter_section(key, current().unwrap().fence_of(key).unwrap());
        let _sections: Vec<_> = distinct_keys.iter().map(enter_section).collect();
        sleep(ms(1)).await;
    };
    let key_lists = [["a", "b"], ["b", "a"], ["a", "a"]].into_iter().cycle();
    let calls = key_lists
        .take(30)
        .zip(clients.iter().cycle())
        .map(|(keys, client)| {
            let lock = client.lock(keys).timeout(TEST_TIMEOUT);
            lock.run(run_transfer(keys))
        });
    try_join_all(calls).await.unwrap();
    assert_eq!(checker.assert_exclusive("a").len(), 30);
    assert_eq!(checker.assert_exclusive("b").len(), 20);
}

async fn failed_key_list_acquire_holds_no_key(fixture: Fixture) {
    let keys = generate_names("account:");
    let (last_key, preceding_keys) = keys.split_last().unwrap();
    let _guard = fixture.hold_lock(last_key).await;
    assert_busy(fixture.client.lock(keys.clone()).retry(0).acquire().await);
    assert!(!preceding_keys.iter().any(|key| fixture.is_locked(key)));
}
