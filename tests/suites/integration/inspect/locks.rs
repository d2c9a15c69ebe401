//! The status and listing of locks, and the holder in `Error::Busy`.

use std::time::SystemTime;

use futures_util::future::try_join_all;
use redis_lock_runtime::{Error, Mode};
use redis_lock_tests::{
    Fixture, Topology, assert_unavailable, ms, secs, test_on_topologies, wait_for_value,
};

use super::support::collect_sorted_names;

test_on_topologies! {
    servers: private,
    topologies: { standalone: Topology::Standalone, cluster: Topology::Cluster { replicas: 0 } },
    cases: [
        lock_status_reports_holder_lease_and_waiter_count,
        lock_status_reports_every_reader_and_permit_holder,
        listing_includes_all_locks_under_prefix_and_no_auxiliary_keys,
        busy_error_contains_holder_but_does_not_display_it,
    ],
}

async fn lock_status_reports_holder_lease_and_waiter_count(fixture: Fixture) {
    let inspector = fixture.client.inspect();
    assert_eq!(inspector.lock("a").await.unwrap(), None);

    let before_acquire = SystemTime::now() - ms(1);
    let lock = fixture.create_client().lock("a").lease(secs(600));
    let _guard = lock.acquire().await.unwrap();
    let after_acquire = SystemTime::now();
    for _ in 0..2 {
        tokio::spawn(fixture.create_client().lock("a").wait_forever().acquire());
    }
    let status = wait_for_value("two waiters in the wait queue", async || {
        let status = inspector.lock("a").await.unwrap();
        status.filter(|status| status.waiters == 2)
    })
    .await;

    assert_eq!((&*status.key, status.mode), ("a", Some(Mode::Exclusive)));
    assert!((secs(500)..=secs(600)).contains(&status.lease_left.unwrap()));
    let [holder] = &status.holders[..] else {
        panic!("expected exactly one holder, got {status:?}");
    };
    assert_eq!(holder.pid, std::process::id());
    assert!(!holder.host.is_empty());
    assert!((before_acquire..=after_acquire).contains(&holder.since));
}

async fn lock_status_reports_every_reader_and_permit_holder(fixture: Fixture) {
    let client = &fixture.client;
    for (key, lock, expected_mode) in [
        ("r", client.lock("r").shared(true), Mode::Shared),
        ("p", client.lock("p").permits(5), Mode::Permits(5)),
    ] {
        let acquires = [(); 3].map(|()| lock.clone().acquire());
        let mut guards = try_join_all(acquires).await.unwrap();
        while let Some(guard) = guards.pop() {
            let status = client.inspect().lock(key).await.unwrap().unwrap();
            assert_eq!(status.mode, Some(expected_mode));
            assert_eq!(status.holders.len(), guards.len() + 1);
            guard.release().await.unwrap();
        }
    }
}

async fn listing_includes_all_locks_under_prefix_and_no_auxiliary_keys(fixture: Fixture) {
    // If the prefix of `client` were read as a glob, it would match the prefix of `other_client`.
    let [client, other_client] =
        ["[ab]*:", "a:"].map(|prefix| fixture.create_builder().prefix(prefix).build().unwrap());
    let _other_guard = other_client.lock("unrelated").acquire().await.unwrap();
    let mut keys: Vec<_> = (0..3500).map(|index| format!("order:{index}")).collect();
    keys.extend(["{}", "}{x}", "注文 \n"].map(String::from));
    keys.sort();
    let acquires = keys
        .iter()
        .map(|key| client.lock(key).shared(key.ends_with('7')).acquire());
    let _guards = try_join_all(acquires).await.unwrap();

    let list_keys =
        |pattern| collect_sorted_names(client.inspect().locks(pattern), |status| status.key);
    assert_eq!(list_keys("*").await, keys);
    assert_eq!(list_keys("order:[12]").await, ["order:1", "order:2"]);
}

async fn busy_error_contains_holder_but_does_not_display_it(fixture: Fixture) {
    let _guard = fixture.hold_lock("a").await;
    let lock = fixture.client.lock("a").retry(0);
    let error = lock.acquire().await.unwrap_err();
    let Error::Busy {
        holder: Some(holder),
        waited,
        ..
    } = &error
    else {
        panic!("expected Error::Busy with a holder, got {error:?}");
    };
    assert_eq!(holder.pid, std::process::id());
    let expected_message = format!("lock \"a\" is busy (waited {} ms)", waited.as_millis());
    assert_eq!(error.to_string(), expected_message);
    assert_eq!(std::io::Error::from(error).to_string(), expected_message);
}

#[tokio::test]
async fn listing_scans_incrementally_and_reports_outage() {
    let fixture = Fixture::start();
    let populate_script = "for i = 1, 20000 do redis.call('SET', 'lock:' .. i, 'x') end";
    fixture.redis.run_command(&["EVAL", populate_script, "0"]);
    let builder = fixture.create_proxied_builder().unavailable_after(secs(2));
    let mut listing = builder.build().unwrap().inspect().locks("*");

    listing.next().await.unwrap().unwrap();
    assert_eq!(fixture.proxy.get_command_count("SCAN"), 1);
    assert_eq!(fixture.proxy.get_command_count("KEYS"), 0);

    fixture.proxy.close_connections();
    assert_unavailable(listing.all().await);
}
