//! Killed processes, cancelled runs, lost replies and Redis outages.

use redis_lock_runtime::Outcome;
use redis_lock_tests::{
    CallRecorder, Direction, FaultProxy, Fixture, Process, assert_unavailable, ms, secs,
};
use tokio::time::sleep;

use super::support::{
    DAY_MS, TEN_YEAR_SCHEDULE, assert_ticks_increase, build_job, build_single_tick_job,
    create_clock_shift, get_now_ms, get_scheduled_times_ms, wait_for_outcome,
};
use crate::occurrence_worker::spawn_worker_process;

/// Spawns a process that hangs in the handler of the job's only tick. Returns the process and the
/// tick's scheduled time in Unix milliseconds, once the handler has started.
async fn spawn_hanging_runner(fixture: &Fixture) -> (Process, i64) {
    let mut runner = spawn_worker_process(fixture, &["hang-in-job", TEN_YEAR_SCHEDULE]);
    let tick_ms = runner.wait_for_line("running").await.parse().unwrap();
    (runner, tick_ms)
}

#[tokio::test]
async fn tick_of_killed_runner_is_recorded_as_unfinished_and_not_rerun_by_default() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let (mut runner, _) = spawn_hanging_runner(&fixture).await;
    runner.kill();
    let run = wait_for_outcome(&fixture, Outcome::Unfinished).await;
    assert_eq!((run.runner.pid, run.duration), (runner.get_pid(), None));
    build_single_tick_job(&fixture.client).spawn(calls.create_handler());
    sleep(secs(1)).await;
    assert_eq!(calls.get_calls(), []);
}

#[tokio::test]
async fn tick_of_killed_runner_is_rerun_by_one_instance_with_rerun_unfinished() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let (mut runner, tick_ms) = spawn_hanging_runner(&fixture).await;
    for _ in 0..3 {
        build_job(&fixture.create_client(), TEN_YEAR_SCHEDULE)
            .rerun_unfinished()
            .spawn(calls.create_handler());
    }
    sleep(ms(1500)).await;
    assert_eq!(calls.get_calls(), []);
    runner.kill();
    assert!(wait_for_outcome(&fixture, Outcome::Succeeded).await.rerun);
    sleep(ms(700)).await;
    assert_eq!(get_scheduled_times_ms(&calls.get_calls()), [tick_ms]);
    assert!(calls.get_calls()[0].is_rerun());
}

#[tokio::test]
async fn killed_rerun_is_not_rerun_again() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    for _ in 0..2 {
        let (mut runner, _) = spawn_hanging_runner(&fixture).await;
        runner.kill();
    }
    assert!(wait_for_outcome(&fixture, Outcome::Unfinished).await.rerun);
    build_single_tick_job(&fixture.client)
        .rerun_unfinished()
        .spawn(calls.create_handler());
    sleep(secs(1)).await;
    assert_eq!(calls.get_calls(), []);
}

#[tokio::test]
async fn run_exceeding_max_hold_is_cancelled_and_schedule_continues() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    build_job(&fixture.client, "500ms")
        .max_hold(ms(200))
        .unwrap()
        .spawn(calls.create_blocked_handler());
    assert_ticks_increase(&calls.wait_for_count(3).await);
    wait_for_outcome(&fixture, Outcome::Unfinished).await;
}

#[tokio::test]
async fn job_runs_no_tick_during_outage_and_resumes_afterwards() {
    for inject_fault in [FaultProxy::close_connections, FaultProxy::stall_traffic] {
        let fixture = Fixture::start();
        let calls = CallRecorder::default();
        let client = fixture.create_proxied_builder().build().unwrap();
        build_job(&client, "300ms").spawn(calls.create_handler());
        calls.wait_for_count(2).await;
        inject_fault(&fixture.proxy);
        let outage_start_ms = get_now_ms();
        sleep(secs(2)).await;
        let initial_call_count = calls.get_call_count();
        let last_tick_ms = get_scheduled_times_ms(&calls.get_calls())[initial_call_count - 1];
        assert!(last_tick_ms <= outage_start_ms);

        let outage_end_ms = get_now_ms();
        fixture.proxy.restore_traffic();
        let ticks = calls.wait_for_count(initial_call_count + 3).await;
        assert_ticks_increase(&ticks);
        assert!(
            get_scheduled_times_ms(&ticks)[initial_call_count] > outage_end_ms - 600,
            "a stale tick ran: outage_end_ms={outage_end_ms}, ticks={ticks:?}"
        );
    }
}

#[tokio::test]
async fn job_spawned_while_redis_is_down_starts_after_restart() {
    let mut fixture = Fixture::start();
    let calls = CallRecorder::default();
    fixture.get_server_mut().stop();
    build_job(&fixture.client, "200ms").spawn(calls.create_handler());
    sleep(ms(500)).await;
    assert_eq!(calls.get_calls(), []);
    fixture.get_server_mut().restart();
    assert_ticks_increase(&calls.wait_for_count(2).await);
}

#[tokio::test]
async fn tick_due_during_restart_grace_runs_after_grace_ends() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let midnight_ms = get_now_ms() / DAY_MS * DAY_MS;
    fixture
        .redis
        .run_command(&["SET", "lock:~rl:grace", "1", "PX", "2500"]);
    build_job(&fixture.client, "@daily")
        .clock_shift(create_clock_shift(midnight_ms - 1000))
        .spawn(calls.create_handler());
    let ticks = calls.wait_for_count(1).await;
    assert_eq!(get_scheduled_times_ms(&ticks), [midnight_ms]);
    assert!(!fixture.redis.has_key("lock:~rl:grace"));
}

#[tokio::test]
async fn tick_runs_once_after_lost_claim_reply() {
    let fixture = Fixture::start();
    let calls = CallRecorder::default();
    let client = fixture.create_proxied_builder().build().unwrap();
    client.lock("warm-up").run(async {}).await.unwrap();
    let mut claim_reply = fixture
        .proxy
        .intercept_script_call(Direction::Reply, "tick:job");
    build_single_tick_job(&client).spawn(calls.create_handler());
    claim_reply.wait_for_match().await;
    claim_reply.discard_message();
    wait_for_outcome(&fixture, Outcome::Succeeded).await;
    assert_eq!(calls.get_call_count(), 1);
}

#[tokio::test]
async fn tick_whose_grant_was_lost_in_outage_runs_on_next_claim() {
    // The 3 s extension outlasts the lease and the deadline of any delayed request.
    for outage_extension in [ms(0), secs(3)] {
        let fixture = Fixture::start();
        let proxy = &fixture.proxy;
        let builder = fixture.create_proxied_builder().unavailable_after(secs(3));
        let client = builder.build().unwrap();
        fixture.client.lock("warm-up").run(async {}).await.unwrap();
        let build_lock = || client.lock("job").once_per(TEN_YEAR_SCHEDULE).retry(0);

        let mut grant_reply = proxy.intercept_script_call(Direction::Reply, "tick:job");
        let acquire_task = tokio::spawn(build_lock().lease(secs(1)).acquire());
        grant_reply.wait_for_match().await;
        proxy.close_connections();
        assert_unavailable(acquire_task.await.unwrap());
        sleep(outage_extension).await;

        // The next claim is sent between two attempts to release the unstarted tick.
        let mut release_request = proxy.intercept_script_call(Direction::Request, "unstarted");
        proxy.restore_traffic();
        release_request.wait_for_match().await;
        release_request.discard_message();
        build_lock().run(async {}).await.unwrap();
    }
}
