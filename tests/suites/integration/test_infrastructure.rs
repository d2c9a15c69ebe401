//! Tests of the test infrastructure: the public `testing::Server`, `Deployment` and
//! `OverlapChecker`.

use std::path::Path;
use std::process::Command;

use redis_lock_runtime::testing::Server;
use redis_lock_tests::{Deployment, OverlapChecker, Process, RawConnection, Topology, wait_until};

/// Returns a command for a worker that starts a server and prints its URL and directory.
fn create_server_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lock_worker"));
    command.arg("start-server");
    command
}

fn responds_to_ping(url: &str) -> bool {
    RawConnection::from_url(url)
        .try_run_query::<String>(&["PING"])
        .is_ok()
}

#[test]
fn concurrently_started_servers_listen_on_distinct_ports() {
    let threads: Vec<_> = (0..8).map(|_| std::thread::spawn(Server::start)).collect();
    for thread in threads {
        let server = thread.join().unwrap();
        let pid = RawConnection::from_server(&server).get_info_field("process_id");
        assert_eq!(pid, Some(server.pid().to_string()));
    }
}

#[test]
fn dropping_server_ends_process_and_removes_directory() {
    let server = Server::start();
    let pid = rustix::process::Pid::from_raw(server.pid() as i32).unwrap();
    let directory = server.dir().to_owned();
    drop(server);
    assert!(rustix::process::test_kill_process(pid).is_err());
    assert!(!directory.exists());
}

#[tokio::test]
async fn server_exits_when_parent_process_is_killed() {
    let mut parent = Process::spawn(&mut create_server_command());
    let url = parent.wait_for_line("url").await;
    let directory = parent.wait_for_line("directory").await;
    assert!(responds_to_ping(&url));
    parent.kill();
    wait_until("the server to exit and its directory to be removed", || {
        !responds_to_ping(&url) && !Path::new(&directory).exists()
    })
    .await;
}

#[test]
fn restart_keeps_port_and_only_saved_data() {
    let mut server = Server::start();
    let connection = RawConnection::from_server(&server);
    connection.run_command(&["SET", "saved", "1"]);
    connection.run_command(&["SAVE"]);
    connection.run_command(&["SET", "unsaved", "1"]);
    server.stop();
    assert!(!responds_to_ping(&server.url()));
    server.restart();
    assert_eq!(connection.list_keys("*"), ["saved"]);
}

#[test]
fn server_arguments_can_replace_tcp_port_with_unix_socket() {
    let server = Server::with_args(["--port", "0", "--unixsocket", "{dir}/redis.sock"]);
    let socket_url = format!("unix://{}/redis.sock", server.dir().display());
    assert!(responds_to_ping(&socket_url));
    assert!(!responds_to_ping(&server.url()));
}

#[test]
#[should_panic(expected = "no-such-option")]
fn invalid_server_argument_is_reported_in_panic_message() {
    Server::with_args(["--no-such-option", "1"]);
}

#[tokio::test]
async fn missing_server_program_error_contains_path_or_remedy() {
    let empty_directory = tempfile::tempdir().unwrap();
    let missing_program = empty_directory.path().join("missing");
    for (program, expected_fragment) in [
        (Path::new(""), "set REDIS_SERVER"),
        (&missing_program, "missing\", which"),
    ] {
        let stderr_file = tempfile::NamedTempFile::new().unwrap();
        let mut command = create_server_command();
        command
            .env("PATH", empty_directory.path())
            .env("REDIS_SERVER", program);
        let mut parent = Process::spawn(command.stderr(stderr_file.reopen().unwrap()));
        assert!(!parent.wait_for_exit().await.success());
        let message = std::fs::read_to_string(stderr_file.path()).unwrap();
        assert!(message.contains(expected_fragment), "{message}");
    }
}

#[test]
fn replicas_acknowledge_writes_when_deployment_has_started() {
    for (topology, primary_count, replica_count) in [
        (Topology::Standalone, 1, 0),
        (Topology::Sentinel { replicas: 2 }, 1, 2),
        (Topology::Cluster { replicas: 1 }, 3, 1),
    ] {
        let deployment = Deployment::start(topology);
        assert_eq!(deployment.list_primaries().len(), primary_count);
        for key in ["a", "b", "c"] {
            let primary = deployment.find_primary(key);
            assert_eq!(deployment.list_replicas(primary).len(), replica_count);
            let connection = RawConnection::from_server(primary);
            connection.run_command(&["SET", key, "1"]);
            let ack_count: usize =
                connection.run_query(&["WAIT", &replica_count.to_string(), "5000"]);
            assert_eq!(ack_count, replica_count, "{topology:?}");
        }
    }
}

#[test]
#[should_panic(expected = "overlap on")]
fn overlap_checker_detects_overlap() {
    let overlap_checker = OverlapChecker::create_log();
    drop([
        overlap_checker.enter_section("job", 1),
        overlap_checker.enter_section("job", 2),
    ]);
    overlap_checker.assert_exclusive("job");
}

#[test]
#[should_panic(expected = "did not increase")]
fn overlap_checker_detects_repeated_fence() {
    let overlap_checker = OverlapChecker::create_log();
    drop(overlap_checker.enter_section("job", 1));
    drop(overlap_checker.enter_section("job", 1));
    overlap_checker.assert_exclusive("job");
}
