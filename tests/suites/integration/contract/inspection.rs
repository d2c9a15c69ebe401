//! Listings and forced release through `Inspector`.

use redis_lock_runtime::Outcome;
use redis_lock_tests::{Fixture, run_with_timeout, secs, test_on_topologies};

use super::support::{collect_sorted, generate_names};

test_on_topologies! {
    servers: shared,
    cases: [listings_cover_every_primary, force_release_notifies_holder],
}

async fn listings_cover_every_primary(fixture: Fixture) {
    let [client, operator] = fixture.create_clients();
    let keys = generate_names("key:");
    for key in &keys {
        client.lock(key).once_per("1d").run(async {}).await.unwrap();
        let timers = client.timers(key);
        timers.set_after("id", secs(600), "").await.unwrap();
    }
    let _guard = client.lock(keys.clone()).acquire().await.unwrap();
    let inspector = operator.inspect();

    let locks = inspector.locks("*").all().await.unwrap();
    for lock in &locks {
        assert_eq!(lock.holders[0].pid, std::process::id());
    }
    assert_eq!(collect_sorted(locks.into_iter().map(|lock| lock.key)), keys);

    let jobs = inspector.jobs("*").all().await.unwrap();
    for job in &jobs {
        assert_eq!(job.last_run.outcome, Outcome::Succeeded);
    }
    assert_eq!(collect_sorted(jobs.into_iter().map(|job| job.name)), keys);

    let timer_names = inspector.timer_names().all().await.unwrap();
    assert_eq!(collect_sorted(timer_names), keys);
}

async fn force_release_notifies_holder(fixture: Fixture) {
    let guard = fixture.hold_lock("job").await;
    assert!(fixture.client.inspect().force_release("job").await.unwrap());
    run_with_timeout("the lock to be lost", guard.lost()).await;
    assert!(!fixture.is_locked("job"));
}
