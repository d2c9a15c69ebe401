//! The table and JSON output for locks and jobs, and the `release` subcommand.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use redis_lock_tests::{Fixture, run_with_timeout};
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::support::{
    CommandOutput, LONG_INTERVAL, assert_no_control_characters, build_cli_command, query_json,
    run_cli, run_script,
};

#[tokio::test]
async fn locks_are_listed_in_aligned_columns() {
    let fixture = Fixture::start();
    let client = &fixture.client;
    // The key has double-width characters.
    let _exclusive_guard = fixture.hold_lock("注文:7").await;
    let _shared_guard = client.lock("b").shared(true).acquire().await.unwrap();
    let _permit_guard = client.lock("c").permits(3).acquire().await.unwrap();
    fixture
        .redis
        .run_command(&["SET", "lock:a-long-foreign-key", "x"]);

    let table = run_cli(&fixture, &["locks"]).assert_success();
    let expected_modes = ["MODE", "foreign  ", "shared", "permits 1/3", "exclusive"];
    assert_eq!(table.lines().count(), expected_modes.len(), "{table}");
    for (line, mode) in table.lines().zip(expected_modes) {
        let (key_cell, _) = line.split_once(mode).expect(&table);
        assert_eq!(key_cell.width(), "a-long-foreign-key  ".len(), "{table}");
    }
    let filtered_table = run_cli(&fixture, &["locks", "[bc]"]).assert_success();
    assert_eq!(filtered_table.lines().count(), 3);
}

#[tokio::test]
async fn lock_output_includes_holder() {
    let fixture = Fixture::start();
    assert_eq!(query_json(&fixture, &["locks"]), json!([]));
    run_cli(&fixture, &["lock", "a"]).assert_failure(1, "\"a\" is not held");

    let _guard = fixture.hold_lock("a").await;
    let pid = std::process::id();
    let details = run_cli(&fixture, &["lock", "a"]).assert_success();
    assert!(details.contains(&format!("HOLDERS     {pid}@")));
    for lock in [
        query_json(&fixture, &["lock", "a"]),
        query_json(&fixture, &["locks"])[0].take(),
    ] {
        assert_eq!(
            (&lock["key"], &lock["mode"]),
            (&json!("a"), &json!("exclusive"))
        );
        assert_eq!(lock["holders"][0]["pid"], pid);
        assert!((1..=30_000).contains(&lock["lease_left_ms"].as_u64().unwrap()));
    }
}

#[tokio::test]
async fn release_signals_loss_to_holder_and_rejects_foreign_keys() {
    let fixture = Fixture::start();
    let guard = fixture.hold_lock("a").await;
    let stdout = run_cli(&fixture, &["release", "a"]).assert_success();
    assert_eq!(stdout, "released\n");
    run_with_timeout("the guard to report the loss", guard.lost()).await;
    run_cli(&fixture, &["release", "a"]).assert_failure(1, "not held");

    fixture
        .redis
        .run_command(&["SET", "lock:b", "foreign-value"]);
    run_cli(&fixture, &["release", "b"]).assert_failure(64, "another client");
    assert!(fixture.is_locked("b"));
}

#[test]
fn not_held_error_includes_hint_if_key_starts_with_prefix() {
    let fixture = Fixture::start();
    for subcommand in ["lock", "release"] {
        run_cli(&fixture, &[subcommand, "lock:a"])
            .assert_failure(1, "without the prefix \"lock:\"");
        run_cli(&fixture, &[subcommand, "a"]).assert_failure(1, "not held\n");
        run_cli(&fixture, &[subcommand, "a", "--prefix", ""]).assert_failure(1, "not held\n");
    }
}

#[tokio::test]
async fn control_characters_in_keys_and_hosts_are_escaped() {
    let fixture = Fixture::start();
    let key = "a\n\u{1b}[2J\u{9b}\u{7f}\u{202e}\\n";
    let _guard = fixture.hold_lock(key).await;
    let lock_value = "rl1:ab:1:1;5 7@host\u{1b}[2J";
    fixture.redis.run_command(&["SET", "lock:job", lock_value]);

    let table = run_cli(&fixture, &["locks"]).assert_success();
    assert!(
        table.contains(r"a\n\u{1b}[2J\u{9b}\u{7f}\u{202e}\\n"),
        "{table}"
    );
    assert_no_control_characters(&table);
    assert_no_control_characters(&run_cli(&fixture, &["lock", key]).assert_success());
    assert_no_control_characters(&run_cli(&fixture, &["locks", "--json"]).assert_success());
    let stderr = run_script(&fixture, &["--wait", "0"], "true").assert_failure(75, r"7@host\u{1b}");
    assert_no_control_characters(&stderr);
    assert_eq!(query_json(&fixture, &["lock", key])["key"], key);
}

#[test]
fn multi_page_listing_is_complete_and_broken_pipe_is_not_an_error() {
    let fixture = Fixture::start();
    let create_keys_script = "for i = 1, 4500 do redis.call('SET', 'lock:order:' .. i, 'x') end";
    fixture
        .redis
        .run_command(&["EVAL", create_keys_script, "0"]);
    let table = run_cli(&fixture, &["locks"]).assert_success();
    assert_eq!(table.lines().count(), 4501);
    let locks = query_json(&fixture, &["locks"]);
    assert_eq!(locks.as_array().unwrap().len(), 4500);

    for args in [&["locks"][..], &["locks", "--json"]] {
        let mut command = build_cli_command(&fixture, args);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        // Dropping the reader closes the pipe.
        let first_line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        assert!(first_line.is_some());
        CommandOutput::from(child.wait_with_output().unwrap()).assert_silent_exit(0);
    }
}

#[test]
fn jobs_are_listed_with_last_run_and_next_tick() {
    let fixture = Fixture::start();
    run_cli(&fixture, &["job", "job"]).assert_failure(1, "no run");
    run_script(&fixture, &["--once-per", LONG_INTERVAL], "true").assert_success();
    let job = query_json(&fixture, &["job", "job"]);
    assert!(job["next_tick"].as_str() > job["last_run"]["tick"].as_str());
    assert_eq!(query_json(&fixture, &["jobs"]), json!([job]));
    assert_eq!(query_json(&fixture, &["jobs", "other*"]), json!([]));
    let table = run_cli(&fixture, &["jobs"]).assert_success();
    assert!(table.contains("  succeeded  "));
}
