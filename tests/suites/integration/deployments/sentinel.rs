//! Redis Sentinel: URLs, authentication, discovery and replica counting.

use redis_lock_runtime::Client;
use redis_lock_runtime::testing::Server;
use redis_lock_tests::{
    FaultProxy, Fixture, RawConnection, SENTINEL_GROUP, Topology, assert_invalid,
    assert_unavailable, ms, wait_for_value, wait_until,
};

use super::support::{SENTINEL, acquire_and_release, assert_contains, create_client_from_url};

/// Starts one sentinel that monitors the server on `primary_port` with a quorum of 1.
fn start_sentinel(primary_port: u16, extra_config: &str) -> Server {
    let config =
        format!("sentinel monitor {SENTINEL_GROUP} 127.0.0.1 {primary_port} 1\n{extra_config}");
    Server::with_config(&config, ["--sentinel"])
}

/// Builds a `redis+sentinel://` URL. `path` is the group name, optionally followed by a database.
fn build_sentinel_url(sentinel_ports: &[u16], path: &str) -> String {
    let hosts: Vec<_> = sentinel_ports
        .iter()
        .map(|port| format!("127.0.0.1:{port}"))
        .collect();
    format!("redis+sentinel://{}/{path}", hosts.join(","))
}

#[tokio::test]
async fn sentinels_and_data_nodes_use_separate_credentials() {
    let fixture = Fixture::from_server(Server::with_args(["--requirepass", "data-secret"]));
    let config =
        format!("sentinel auth-pass {SENTINEL_GROUP} data-secret\nrequirepass watch-secret\n");
    let sentinel = start_sentinel(fixture.get_server().port(), &config);
    let url =
        build_sentinel_url(&[sentinel.port()], SENTINEL_GROUP).replace("://", "://:data-secret@");
    let create_client = |sentinel_password| {
        let builder = Client::builder(&url).sentinel_credentials(None, sentinel_password);
        builder.build().unwrap()
    };

    acquire_and_release(&create_client("watch-secret"))
        .await
        .unwrap();
    let url_with_password = format!("{url}?sentinel_password=watch-secret");
    acquire_and_release(&create_client_from_url(url_with_password))
        .await
        .unwrap();

    for unauthorized_client in [create_client("data-secret"), create_client_from_url(&url)] {
        let result = unauthorized_client.ping().await;
        assert!(
            !format!("{result:?}").contains("secret"),
            "the error contains a password: {result:?}"
        );
        assert_contains(&assert_unavailable(result), "sentinel: ");
    }
}

#[tokio::test]
async fn sentinel_username_without_password_does_not_fall_back_to_default_user() {
    let fixture = Fixture::start();
    let sentinel = start_sentinel(fixture.get_server().port(), "");
    let url = build_sentinel_url(&[sentinel.port()], SENTINEL_GROUP) + "?sentinel_username=nobody";
    let message = assert_unavailable(create_client_from_url(url).ping().await);
    assert_contains(&message, "WRONGPASS");
}

#[tokio::test]
async fn url_accepts_stopped_sentinel_database_number_and_scheme_alias() {
    let fixture = Fixture::start();
    let mut stopped_server = Server::start();
    stopped_server.stop();
    let sentinel = start_sentinel(fixture.get_server().port(), "");
    let url = build_sentinel_url(
        &[stopped_server.port(), sentinel.port()],
        &format!("{SENTINEL_GROUP}/3"),
    );
    let client = create_client_from_url(url.replace("redis+sentinel", "Valkey-Sentinel"));
    let _guard = client.lock("job").acquire().await.unwrap();
    let database = RawConnection::from_url(&format!("{}/3", fixture.get_url()));
    assert!(database.has_key("lock:job"));
}

#[tokio::test]
async fn url_that_does_not_match_deployment_is_invalid_with_explanation() {
    let fixture = Fixture::start();
    let primary_port = fixture.get_server().port();
    let sentinel = start_sentinel(primary_port, "");
    for (url, expected_fragment) in [
        (
            sentinel.url(),
            "is a sentinel: write the URL as redis+sentinel://",
        ),
        (
            build_sentinel_url(&[primary_port], SENTINEL_GROUP),
            "is not a sentinel",
        ),
        (
            build_sentinel_url(&[sentinel.port()], "typo"),
            "no primary is named \"typo\"",
        ),
        (
            format!("{},127.0.0.1:{primary_port}", fixture.get_url()),
            "only a cluster takes several",
        ),
    ] {
        let message = assert_invalid(create_client_from_url(url).ping().await);
        assert_contains(&message, expected_fragment);
    }
}

#[tokio::test]
async fn stalled_connection_to_one_sentinel_is_replaced() {
    let fixture = Fixture::start();
    let sentinels = [(); 2].map(|()| start_sentinel(fixture.get_server().port(), ""));
    let sentinel_proxy = FaultProxy::start(&sentinels[0]);
    let sentinel_ports = [sentinel_proxy.get_port(), sentinels[1].port()];
    let client = create_client_from_url(build_sentinel_url(&sentinel_ports, SENTINEL_GROUP));
    client.ping().await.unwrap();
    wait_until("a SENTINEL command to the proxied sentinel", || {
        sentinel_proxy.get_command_count("SENTINEL") > 0
    })
    .await;

    let initial_connection_count = sentinel_proxy.get_accepted_connection_count();
    sentinel_proxy.stall_traffic();
    acquire_and_release(&client).await.unwrap();
    wait_until("a new connection to the proxied sentinel", || {
        sentinel_proxy.get_accepted_connection_count() > initial_connection_count
    })
    .await;
}

#[tokio::test]
async fn client_follows_failover_after_only_sentinel_in_url_stops() {
    let mut fixture = Fixture::start_with_topology(SENTINEL);
    let seed_port = fixture.deployment.get_sentinels()[2].port();
    let client = create_client_from_url(build_sentinel_url(&[seed_port], SENTINEL_GROUP));
    acquire_and_release(&client).await.unwrap();

    fixture
        .get_deployment_mut()
        .get_server_mut(seed_port)
        .stop();
    let new_primary_port = fixture.deployment.fail_over(fixture.get_server().port());
    let _guard = client.lock("job").acquire().await.unwrap();
    let new_primary = fixture.deployment.connect_to_node(new_primary_port);
    assert!(new_primary.has_key("lock:job"));
}

#[tokio::test]
async fn concurrently_opened_connections_share_one_initial_health_check() {
    let fixture = Fixture::start();
    let sentinel = start_sentinel(fixture.proxy.get_port(), "");
    fixture.proxy.set_delay(ms(50));
    let client = create_client_from_url(build_sentinel_url(&[sentinel.port()], SENTINEL_GROUP));
    let timers = client.timers("reminders");
    tokio::try_join!(acquire_and_release(&client), timers.counts()).unwrap();
    // A health check begins with `TIME`. One connection runs the initial check, and any number of
    // periodic checks share one dedicated connection.
    let connection_count = fixture.proxy.count_connections_with_command("TIME");
    assert!(
        (1..=2).contains(&connection_count),
        "{connection_count} connections sent TIME"
    );
}

#[tokio::test]
async fn running_replica_is_still_counted_in_first_second_after_replication_link_breaks() {
    let mut fixture = Fixture::start_with_topology(SENTINEL);
    let builder = fixture.create_builder().unavailable_after(ms(2000));
    let client = builder.build().unwrap();
    let replica = RawConnection::from_server(&fixture.deployment.get_nodes()[1]);
    // The sentinels observe that first second only if they poll the replica during it, so the
    // scenario is repeated.
    for _ in 0..4 {
        fixture.get_deployment_mut().restore_all_servers();
        assert_eq!(client.ping().await.unwrap().replicas, 1);
        replica.run_command(&["CONFIG", "SET", "masterauth", "wrong"]);
        fixture
            .redis
            .run_command(&["CLIENT", "KILL", "TYPE", "replica"]);
        for _ in 0..25 {
            // Each failed attempt makes the client recount the replicas.
            let result = tokio::time::timeout(ms(60), acquire_and_release(&client)).await;
            assert!(
                !matches!(result, Ok(Ok(()))),
                "the lock was granted without the replica's acknowledgement"
            );
        }
        replica.run_command(&["CONFIG", "SET", "masterauth", ""]);
    }
}

#[tokio::test]
async fn new_primary_grants_no_lock_until_remaining_replica_follows_it() {
    let fixture = Fixture::start_with_topology(Topology::Sentinel { replicas: 2 });
    let deployment = &fixture.deployment;
    // The sentinels could promote this replica in a later failover. In this one, its priority keeps
    // them from choosing it, and the ACL keeps them from pointing it at the new primary.
    let remaining_replica = RawConnection::from_server(&deployment.get_nodes()[2]);
    remaining_replica.run_command(&["CONFIG", "SET", "replica-priority", "1000"]);
    remaining_replica.run_command(&["ACL", "SETUSER", "default", "-slaveof"]);
    let leader = RawConnection::from_server(&deployment.get_sentinels()[0]);
    leader.run_command(&[
        "SENTINEL",
        "SET",
        SENTINEL_GROUP,
        "failover-timeout",
        "600000",
    ]);
    wait_until("the leader sentinel to report slave-priority=1000", || {
        let replicas: Vec<Vec<String>> =
            leader.run_query(&["SENTINEL", "REPLICAS", SENTINEL_GROUP]);
        replicas
            .concat()
            .windows(2)
            .any(|pair| pair == ["slave-priority", "1000"])
    })
    .await;
    let new_primary_port = deployment.fail_over(fixture.get_server().port());

    let builder = fixture.create_builder().unavailable_after(ms(2000));
    let client = builder.build().unwrap();
    wait_for_value("an error that reports the missing replica", async || {
        let error = acquire_and_release(&client).await.unwrap_err();
        error.to_string().contains("0 of 1 replicas").then_some(())
    })
    .await;

    remaining_replica.run_command(&["REPLICAOF", "127.0.0.1", &new_primary_port.to_string()]);
    wait_for_value("an acquire to succeed", async || {
        client.lock("next").run(async {}).await.ok()
    })
    .await;
}
