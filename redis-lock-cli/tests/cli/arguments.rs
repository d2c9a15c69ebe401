//! Connection settings, argument parsing and the errors for invalid arguments.

use redis_lock_runtime::testing::Server;
use redis_lock_tests::Fixture;

use crate::support::{
    CLI_PATH, build_cli_command, build_isolated_command, capture_output, query_json, run_cli,
    run_script,
};

#[test]
fn url_has_no_default() {
    for args in [&["locks"][..], &["run", "job", "--", "echo", "ran"]] {
        capture_output(build_isolated_command(CLI_PATH).args(args))
            .assert_failure(64, "pass --url, or set REDIS_LOCK_URL");
    }
}

#[tokio::test]
async fn options_override_environment_variables() {
    let fixture = Fixture::start();
    let other_fixture = Fixture::start();
    let client = other_fixture
        .create_builder()
        .prefix("shop:")
        .build()
        .unwrap();
    let _guard = client.lock("a").acquire().await.unwrap();
    let other_url = other_fixture.get_url();
    run_cli(&fixture, &["lock", "a", "--url", &other_url]).assert_failure(1, "not held");

    let args = ["--url", &other_url, "--prefix", "shop:", "lock", "a"];
    let mut command = build_cli_command(&fixture, &args);
    capture_output(command.env("REDIS_LOCK_PREFIX", "wrong:")).assert_success();

    let variables = [("REDIS_URL", &*other_url), ("REDIS_LOCK_PREFIX", "shop:")];
    let mut command = build_isolated_command(CLI_PATH);
    capture_output(command.envs(variables).args(["lock", "a"])).assert_success();
}

#[test]
fn ping_reports_enabled_safety_features() {
    let fixture = Fixture::start();
    let stdout = run_cli(&fixture, &["ping"]).assert_success();
    assert!(stdout.contains("eviction check on"));
    assert_eq!(query_json(&fixture, &["ping"])["notifications"], true);
}

#[test]
fn password_in_url_is_never_printed() {
    let fixture = Fixture::from_server(Server::with_args(["--requirepass", "right"]));
    let url = format!("redis://:hunter2@127.0.0.1:{}", fixture.get_server().port());
    let url_with_query = format!("{}?password=hunter2", fixture.get_url());
    let url_with_quote = url.replace("hunter2", "hunter2\"");
    let malformed_url = format!("{url}x");
    let flag_with_url = format!("--json={url}");
    for args in [
        &["--help"][..],
        &["run", "--help"],
        &["ping"],
        &["ping", "--url", &malformed_url],
        &["ping", &flag_with_url],
        &[&url],
        &[&url_with_query],
        &["locks", "*", &url],
        &["run", "job", "--wait", &url_with_quote, "--", "true"],
        &["run", "job", "--once-per", &url, "--", "true"],
    ] {
        let mut command = build_isolated_command(CLI_PATH);
        command.env("REDIS_LOCK_UNAVAILABLE_AFTER", "500ms");
        let output = capture_output(command.env("REDIS_LOCK_URL", &url).args(args));
        let text = output.stdout + &output.stderr;
        assert!(!text.is_empty() && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn secret_in_wrong_environment_variable_is_never_printed() {
    let fixture = Fixture::start();
    for (variable, value, expected_text) in [
        (
            "REDIS_LOCK_TLS_KEY",
            "LS0tLS1CRUdJTihunter2",
            "takes the path",
        ),
        (
            "REDIS_LOCK_LEASE",
            "30s REDIS_LOCK_PASSWORD=hunter2",
            "duration",
        ),
        (
            "REDIS_LOCK_DB",
            "0;password=hunter2",
            "non-negative integer",
        ),
    ] {
        let mut command = build_cli_command(&fixture, &["ping"]);
        let stderr = capture_output(command.env(variable, value)).assert_failure(64, expected_text);
        assert!(
            stderr.contains(variable) && !stderr.contains("hunter2"),
            "{stderr}"
        );
    }
}

#[test]
fn unreachable_redis_exits_with_69_without_running_program() {
    let fixture = Fixture::start();
    fixture.proxy.close_connections();
    let url = format!("{}?unavailable_after=300ms", fixture.proxy.get_url());
    run_cli(&fixture, &["locks", "--json", "--url", &url]).assert_failure(69, "unavailable");
    let options = ["--url", &url, "--busy-exit-code", "0"];
    run_script(&fixture, &options, "echo ran").assert_failure(69, "unavailable");
}

#[test]
fn wait_option_accepts_common_duration_formats() {
    let fixture = Fixture::start();
    for timeout in ["0", "500ms", " 2 Minutes ", "1h30m", "PT30S", "Forever"] {
        run_script(&fixture, &["--wait", timeout], "true").assert_success();
    }
}

#[test]
fn invalid_arguments_exit_with_64_and_report_cause() {
    let fixture = Fixture::start();
    for (options, expected_text) in [
        (&["--lease", "30"][..], "no unit"),
        (&["--lease", "1ms"], "lease is 1ms"),
        (&["--permits", "0"], "permits is 0"),
        (&["--permits", "2", "--shared"], "--shared"),
        (&["--timezone", "UTC"], "--once-per"),
        (&["--once-per", "0 0 30 2 *"], "never"),
        (&["--once-per", "1h", "--shared"], "one exclusive key"),
    ] {
        run_script(&fixture, options, "echo ran").assert_failure(64, expected_text);
    }
    run_cli(&fixture, &["run", "job", "echo", "ran"]).assert_failure(64, "-- <COMMAND>");
    run_cli(&fixture, &["lock", ""]).assert_failure(64, "empty");
    run_cli(&fixture, &["timers", "a", "--state", "done"])
        .assert_failure(64, "pending, running or failed");
}
