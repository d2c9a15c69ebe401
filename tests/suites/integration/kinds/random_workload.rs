//! A seeded random workload that combines every lock kind with timeouts and cancelled calls.

use fastrand::Rng;
use futures_util::future::join_all;
use redis_lock_runtime::{Client, Error, current};
use redis_lock_tests::{
    Fixture, OverlapChecker, Topology, ms, run_with_timeout, test_on_topologies, wait_until,
};
use tokio::time::{sleep, timeout};

use super::support::CLUSTER_WITHOUT_REPLICAS;

test_on_topologies! {
    servers: private,
    topologies: { standalone: Topology::Standalone, cluster: CLUSTER_WITHOUT_REPLICAS },
    cases: [random_calls_preserve_all_invariants],
}

/// Pairs of a permit count and its keys. All callers of a key must agree on the permit count, so
/// each set of keys has a fixed one. Readers use both sets.
const KEY_SETS: [(u32, [&str; 3]); 2] = [(1, ["a", "b", "c"]), (3, ["x", "y", "z"])];

/// `OverlapChecker` stores one number per entry. Readers record this marker, and other holders
/// record their fence.
const READER_MARKER: u64 = 0;

async fn run_random_call(client: &Client, checker: &OverlapChecker, rng: &mut Rng) {
    let (permit_count, key_set) = KEY_SETS[rng.usize(..2)];
    let key_count = rng.usize(1..=3);
    let mut keys: Vec<_> = (0..key_count).map(|_| key_set[rng.usize(..3)]).collect();
    let is_shared = rng.u8(..3) == 0;
    let lock = match is_shared {
        true => client.lock(&keys).shared(true),
        false => client.lock(&keys).permits(permit_count),
    };
    // A deadlock or a leaked permit makes the `wait_forever` calls exceed `TEST_TIMEOUT`.
    let (lock, cancel_after) = match rng.u8(..6) {
        0 => (lock.retry(0), None),
        1 => (lock.timeout(ms(rng.u64(..20))), None),
        2 => (lock.wait_forever(), Some(ms(rng.u64(..20)))),
        3 => (lock.wait_forever().min_hold(ms(3)), None),
        _ => (lock.wait_forever(), None),
    };
    keys.sort_unstable();
    keys.dedup();
    let hold_duration = ms(rng.u64(..4));
    let call = lock.run(async {
        let held_lock = current().unwrap();
        let enter_section = |key: &&str| match is_shared {
            true => checker.enter_section(key, READER_MARKER),
            false => checker.enter_section(key, held_lock.fence_of(key).unwrap()),
        };
        let _sections: Vec<_> = keys.iter().map(enter_section).collect();
        sleep(hold_duration).await;
    });
    let call = run_with_timeout("a random call to finish", call);
    match timeout(cancel_after.unwrap_or(ms(u32::MAX.into())), call).await {
        Ok(Ok(()) | Err(Error::Busy { .. })) | Err(_) => {}
        Ok(Err(error)) => panic!("expected success or Error::Busy, got {error:?}"),
    }
}

fn assert_key_invariants(checker: &OverlapChecker, key: &str, permit_count: u32) {
    let entries = checker.get_entries(key);
    let entry_count = entries.len();
    assert!(
        entry_count > 100,
        "key={key} has only {entry_count} entries"
    );

    // An entry that overlaps others must have the same mode as the previous entry. By induction,
    // all concurrent holders then have the same mode.
    for [previous_entry, entry] in entries.array_windows() {
        if entry.concurrent_count > 1 {
            let is_reader = entry.fence == READER_MARKER;
            assert_eq!(
                previous_entry.fence == READER_MARKER,
                is_reader,
                "modes overlap on key={key}: {previous_entry:?}, {entry:?}"
            );
            assert!(
                is_reader || entry.concurrent_count <= permit_count as usize,
                "key={key} exceeds permit_count={permit_count}: {previous_entry:?}, {entry:?}"
            );
        }
    }

    let fences = entries
        .iter()
        .map(|entry| entry.fence)
        .filter(|fence| *fence != READER_MARKER);
    assert!(
        permit_count > 1 || fences.is_sorted_by(|earlier, later| earlier < later),
        "the fences of key={key} are not strictly increasing"
    );
}

async fn random_calls_preserve_all_invariants(fixture: Fixture) {
    let seed = match fixture.deployment.get_topology() {
        Topology::Standalone => 100,
        _ => 200,
    };
    let checker = &*fixture.overlap_checker;
    let clients = &fixture.create_clients::<4>();
    let tasks = (0..16).map(|task_index| async move {
        let mut rng = Rng::with_seed(seed + task_index as u64);
        for _ in 0..100 {
            run_random_call(&clients[task_index % 4], checker, &mut rng).await;
        }
    });
    join_all(tasks).await;

    for (permit_count, keys) in KEY_SETS {
        assert!(keys.iter().any(|key| checker.get_max_concurrency(key) > 1));
        for key in keys {
            assert_key_invariants(checker, key, permit_count);
            wait_until("the key to be released", || !fixture.is_locked(key)).await;
        }
    }
}
