//! A primary and its replica without Sentinel or Cluster.

use std::os::unix::fs::symlink;

use futures_util::future::join_all;
use redis_lock_runtime::Client;
use redis_lock_runtime::testing::Server;
use redis_lock_tests::{
    Fixture, RawConnection, assert_unavailable, block_until, ms, pause_process, resume_process,
    secs, wait_for_value,
};

use super::support::{acquire_and_release, assert_contains, create_client_from_url};

/// Returns the fixture of a new primary, and its replica once that acknowledges writes.
fn start_primary_and_replica() -> (Fixture, Server) {
    let fixture = Fixture::from_server(Server::start());
    let primary = &fixture.redis;
    primary.run_command(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let primary_port = fixture.get_server().port().to_string();
    let replica = Server::with_args(["--replicaof", "127.0.0.1", &primary_port]);
    block_until("the replica to acknowledge a write", || {
        primary.run_command(&["INCR", "writes"]);
        primary.run_query::<u32>(&["WAIT", "1", "100"]) == 1
    });
    (fixture, replica)
}

/// Returns a client of `server` with `unavailable_after=2s` and the URL settings `extra_settings`.
fn create_fail_fast_client(server: &Server, extra_settings: &str) -> Client {
    let url = server.url();
    create_client_from_url(format!("{url}?unavailable_after=2s&{extra_settings}"))
}

#[tokio::test]
async fn locks_ticks_and_timers_require_replica_acknowledgement() {
    let (fixture, replica) = start_primary_and_replica();
    let client = create_fail_fast_client(fixture.get_server(), "");
    let timers = client.timers("reminders");
    timers.set_after("warm-up", secs(60), "").await.unwrap();

    pause_process(replica.pid());
    let (lock_result, tick_result, timer_result) = tokio::join!(
        acquire_and_release(&client),
        client.lock("digest").once_per("1d").run(async {}),
        timers.set_after("id", secs(60), ""),
    );
    for result in [lock_result, tick_result, timer_result] {
        assert_contains(&assert_unavailable(result), "only 0 of 1 replicas");
    }

    resume_process(replica.pid());
    wait_for_value("an acquire to succeed", async || {
        acquire_and_release(&client).await.ok()
    })
    .await;
}

#[tokio::test]
async fn min_replicas_prevents_grants_after_replica_detaches() {
    let (fixture, replica) = start_primary_and_replica();
    let client = create_fail_fast_client(fixture.get_server(), "min_replicas=1");
    acquire_and_release(&client).await.unwrap();
    RawConnection::from_server(&replica).run_command(&["REPLICAOF", "NO", "ONE"]);
    let message = assert_unavailable(acquire_and_release(&client).await);
    assert_contains(&message, "only 0 of 1 replicas");
}

#[tokio::test]
async fn calls_blocked_on_stopped_replica_do_not_prevent_replica_recount() {
    let (fixture, mut replica) = start_primary_and_replica();
    let timers = fixture.client.timers("reminders");
    timers.set_after("warm-up", secs(60), "").await.unwrap();
    replica.stop();
    // The calls start 5 ms apart, so that every new connection is soon blocked by a call that waits
    // for the replica's acknowledgement.
    let set_timer = async |index: u64| {
        tokio::time::sleep(ms(index * 5)).await;
        timers.set_after(index.to_string(), secs(60), "").await
    };
    for result in join_all((0..400).map(set_timer)).await {
        result.unwrap();
    }
    assert_eq!(fixture.client.ping().await.unwrap().replicas, 0);
}

#[tokio::test]
async fn client_resolves_address_again_after_primary_is_demoted() {
    for acl_rule in ["+info", "-info"] {
        let [old_primary, new_primary] = [(); 2].map(|()| {
            Fixture::from_server(Server::with_args(["--unixsocket", "{dir}/redis.sock"]))
        });
        // The symlink simulates a DNS name whose target changes.
        let link_path = old_primary.get_server().dir().join("current.sock");
        let set_link_target = |target: &Fixture| {
            target
                .redis
                .run_command(&["ACL", "SETUSER", "default", acl_rule]);
            let _ = std::fs::remove_file(&link_path);
            symlink(target.get_server().dir().join("redis.sock"), &link_path).unwrap();
        };
        set_link_target(&old_primary);
        let client =
            create_client_from_url(format!("unix://{}?restart_grace=0s", link_path.display()));
        acquire_and_release(&client).await.unwrap();

        set_link_target(&new_primary);
        let new_port = new_primary.get_server().port().to_string();
        old_primary
            .redis
            .run_command(&["REPLICAOF", "127.0.0.1", &new_port]);
        let _guard = client.lock("job").acquire().await.unwrap();
        assert!(new_primary.is_locked("job"), "acl_rule={acl_rule}");
    }
}

#[tokio::test]
async fn ping_reports_that_url_points_to_replica() {
    let (_fixture, replica) = start_primary_and_replica();
    let message = assert_unavailable(create_fail_fast_client(&replica, "").ping().await);
    assert_contains(&message, "is a replica");
}
