//! Users with restricted ACLs. The rules are read from `docs/deployment.md`, so that the documented
//! rules are the tested ones.

use redis_lock_runtime::{Client, TimerState};
use redis_lock_tests::{
    Deployment, Fixture, RawConnection, TEST_TIMEOUT, Topology, assert_invalid, assert_unavailable,
    ms, secs,
};

use super::support::{
    CLUSTER, CLUSTER_WITHOUT_REPLICAS, SENTINEL, acquire_and_release, assert_contains,
    assert_locks_and_jobs_work, assert_timers_work, create_client_from_url, record_expired_keys,
};

const DEPLOYMENT_DOC: &str = include_str!("../../../../docs/deployment.md");

/// Returns the contents of the code block `acl-<block_name>` in [`DEPLOYMENT_DOC`].
fn get_documented_rules(block_name: &str) -> &'static str {
    let opening_line = format!("```acl-{block_name}\n");
    let (_, following_text) = DEPLOYMENT_DOC.split_once(&opening_line).unwrap();
    following_text.split_once("```").unwrap().0
}

/// Builds the command that creates `username` with the documented rules of `block_names`, followed
/// by `extra_rules`.
fn build_setuser_command<'a>(
    username: &'a str,
    block_names: &[&str],
    extra_rules: &'a str,
) -> Vec<&'a str> {
    let mut command = vec!["ACL", "SETUSER", username, "on", ">secret"];
    for block_name in block_names {
        command.extend(get_documented_rules(block_name).split_whitespace());
    }
    command.extend(extra_rules.split_whitespace());
    command
}

/// Starts `topology`, and returns a client whose user has the documented rules of `block_names`,
/// followed by `extra_rules`. The clients of the fixture use the unrestricted default user.
fn start_with_acl(
    topology: Topology,
    block_names: &[&str],
    extra_rules: &str,
) -> (Fixture, Client) {
    let deployment = Deployment::start_with_config(topology, "notify-keyspace-events Ex\n");
    deployment.run_on_all_nodes(&build_setuser_command("app", block_names, extra_rules));
    let sentinel_command = build_setuser_command("watcher", &["sentinel"], "");
    for sentinel in deployment.get_sentinels() {
        RawConnection::from_server(sentinel).run_command(&sentinel_command);
    }
    let url = deployment.get_url().replace("://", "://app:secret@");
    let client = create_client_from_url(format!(
        "{url}?sentinel_username=watcher&sentinel_password=secret"
    ));
    (Fixture::from_deployment(deployment), client)
}

/// Checks `ACL LOG` on every server, because some denied commands degrade the client without
/// causing an error.
fn assert_only_config_was_denied(fixture: &Fixture) {
    let nodes = fixture.deployment.get_nodes();
    for server in nodes.iter().chain(fixture.deployment.get_sentinels()) {
        let acl_log: Vec<redis::Value> =
            RawConnection::from_server(server).run_query(&["ACL", "LOG"]);
        for entry in acl_log {
            assert_contains(&format!("{entry:?}"), "config");
        }
    }
}

#[tokio::test]
async fn minimal_acl_supports_locks_ticks_and_jobs() {
    let (fixture, client) = start_with_acl(Topology::Standalone, &["locks"], "");
    let health = client.ping().await.unwrap();
    assert!(health.restart_detection && health.eviction_check && health.notifications);
    assert_locks_and_jobs_work(&client).await;
    assert_only_config_was_denied(&fixture);
}

async fn assert_acl_supports_all_features(topology: Topology, block_names: &[&str]) {
    let (fixture, client) = start_with_acl(topology, block_names, "");
    assert_eq!(client.ping().await.unwrap().replicas, 1);
    tokio::join!(
        assert_locks_and_jobs_work(&client),
        assert_timers_work(&client)
    );

    let expired_keys = record_expired_keys(&client).await;
    let primary = fixture.connect_to_primary("notify:1");
    primary.run_command(&["SET", "notify:1", "", "PX", "1"]);
    assert_eq!(expired_keys.wait_for_count(1).await[0], "notify:1");

    let timers = client.timers("later");
    timers.set_after("id", secs(600), "").await.unwrap();
    let pending_timers = timers.list(TimerState::Pending).all().await.unwrap();
    assert_eq!(pending_timers.len(), 1);
    assert_eq!(timers.list(TimerState::Running).all().await.unwrap(), []);
    assert_eq!(timers.counts().await.unwrap().pending, 1);

    let inspector = client.inspect();
    assert_eq!(inspector.jobs("*").all().await.unwrap().len(), 2);
    let _guard = client.lock("held").shared(true).acquire().await.unwrap();
    assert_eq!(inspector.locks("held").all().await.unwrap().len(), 1);
    assert!(inspector.force_release("held").await.unwrap());
    assert_only_config_was_denied(&fixture);
}

#[tokio::test]
async fn documented_acl_supports_all_features_under_sentinel() {
    assert_acl_supports_all_features(SENTINEL, &["locks", "others"]).await;
}

#[tokio::test]
async fn documented_acl_supports_all_features_in_cluster() {
    assert_acl_supports_all_features(CLUSTER, &["locks", "others", "cluster"]).await;
}

#[tokio::test]
async fn waiters_and_timer_workers_poll_without_channel_permission() {
    let (fixture, restricted_client) =
        start_with_acl(Topology::Standalone, &["locks", "others"], "resetchannels");
    assert!(!restricted_client.ping().await.unwrap().notifications);

    let restricted_guard = restricted_client.lock("job").acquire().await.unwrap();
    let delayed_release = async {
        tokio::time::sleep(ms(100)).await;
        restricted_guard.release().await
    };
    let unrestricted_acquire = fixture.client.lock("job").timeout(TEST_TIMEOUT).acquire();
    let (unrestricted_guard, ()) = tokio::try_join!(unrestricted_acquire, delayed_release).unwrap();

    let restricted_lock = restricted_client.lock("job").timeout(TEST_TIMEOUT);
    tokio::try_join!(restricted_lock.run(async {}), unrestricted_guard.release()).unwrap();
    assert_timers_work(&restricted_client).await;
}

#[tokio::test]
async fn locks_work_without_info_permission_and_ping_reports_disabled_checks() {
    for (topology, topology_name) in [
        (Topology::Standalone, "standalone"),
        (CLUSTER_WITHOUT_REPLICAS, "Cluster"),
    ] {
        let (_fixture, client) = start_with_acl(topology, &["locks", "cluster"], "-info");
        acquire_and_release(&client).await.unwrap();
        let health_text = client.ping().await.unwrap().to_string();
        assert!(health_text.starts_with(topology_name), "{health_text}");
        assert_contains(&health_text, "restart detection off; eviction check off");
    }
}

#[tokio::test]
async fn ping_fails_without_permission_for_key_prefix() {
    let (_fixture, client) = start_with_acl(Topology::Standalone, &["locks"], "resetkeys ~other:*");
    assert_contains(&assert_unavailable(client.ping().await), "NOPERM");
}

#[test]
fn deployment_doc_lists_every_setting() {
    let message = assert_invalid(Client::builder("redis://127.0.0.1?x=1").build());
    let (_, setting_names) = message.split_once("the valid settings are ").unwrap();
    for name in setting_names.split(", ") {
        let expected_row = format!("| `{name}` | `REDIS_LOCK_{}` |", name.to_uppercase());
        assert!(
            DEPLOYMENT_DOC.contains(&expected_row),
            "docs/deployment.md has no row {expected_row:?}"
        );
    }
}
