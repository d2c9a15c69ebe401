//! One client can be used from any number of tokio runtimes and threads.

use std::thread;

use futures_util::future::try_join_all;
use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{
    Client, ClientBuilder, Error, Guard, Held, Inspector, Job, Listener, Lock, Timers, Worker,
};
use redis_lock_tests::{Fixture, TEST_TIMEOUT, assert_busy, block_until, ms, secs};
use tokio::runtime::Builder;
use tokio::time::sleep;

use super::support::{
    JOB_REDIS_KEY, SHORT_LEASE, connect_without_retries, create_retrying_client,
    create_retrying_proxied_client, create_runtime, get_current_fence, run_locked, spawn_holder,
    spawn_worker,
};

#[test]
fn concurrent_short_lived_runtimes_share_one_client() {
    let fixture = Fixture::start();
    let client = create_retrying_client(&fixture);
    let run_on_new_runtime = || {
        create_runtime().block_on(run_locked(&client, async {
            let _section = fixture
                .overlap_checker
                .enter_section("job", get_current_fence().await);
            sleep(ms(1)).await;
        }))
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| run_on_new_runtime().unwrap()));
        }
    });
    assert_eq!(fixture.overlap_checker.assert_exclusive("job").len(), 40);
}

#[test]
fn guard_outlives_runtime_that_acquired_it() {
    let fixture = Fixture::start();
    let lock = fixture.create_client().lock("job").lease(SHORT_LEASE);
    let guard = create_runtime().block_on(lock.acquire()).unwrap();
    thread::sleep(SHORT_LEASE + ms(200));
    assert!(fixture.is_locked("job"));
    create_runtime().block_on(guard.release()).unwrap();
    assert!(!fixture.is_locked("job"));
}

#[test]
fn dropping_runtime_releases_locks_of_its_tasks() {
    let fixture = Fixture::start();
    let (client, runtime) = (fixture.create_client(), create_runtime());
    let _holder =
        runtime.block_on(async { spawn_holder(&fixture, &client).wait_for_entry().await });
    drop(runtime);
    block_until("the release", || !fixture.is_locked("job"));
}

#[test]
fn runtime_without_time_or_io_driver_can_acquire_and_wait() {
    let fixture = Fixture::start();
    let client = fixture.create_client();
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        run_locked(&client, async {}).await.unwrap();
        let _guard = fixture.hold_lock("job").await;
        assert_busy(client.lock("job").timeout(ms(50)).run(async {}).await);
    });
}

#[test]
fn concurrent_runtimes_each_receive_their_own_replies() {
    let fixture = Fixture::start();
    let client = create_runtime().block_on(connect_without_retries(&fixture));
    fixture.redis.run_command(&["SET", "lock:busy", "foreign"]);
    let run_calls = async || {
        for _ in 0..100 {
            assert_busy(client.lock("busy").run(async {}).await);
            let body = async {
                let fence = get_current_fence().await;
                drop(fixture.overlap_checker.enter_section("job", fence));
            };
            let lock = client.lock("job").timeout(TEST_TIMEOUT);
            lock.run(body).await.unwrap();
            // The sleep lets the driver become idle between calls.
            sleep(ms(1)).await;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| create_runtime().block_on(run_calls()));
        let multi_thread_runtime = Builder::new_multi_thread().enable_all().build().unwrap();
        multi_thread_runtime.block_on(run_calls());
    });
    assert_eq!(fixture.overlap_checker.assert_exclusive("job").len(), 200);
}

#[test]
fn calls_complete_on_undriven_runtime_and_on_runtime_without_io() {
    let runtime_without_io = Builder::new_current_thread().build().unwrap();
    let undriven_runtime = create_runtime();
    for handle in [runtime_without_io.handle(), undriven_runtime.handle()] {
        let fixture = Fixture::start();
        let client = create_runtime().block_on(connect_without_retries(&fixture));
        for _ in 0..50 {
            let call = run_locked(&client, async { fixture.is_locked("job") });
            assert!(handle.block_on(call).unwrap());
        }
        create_runtime()
            .block_on(run_locked(&client, async {}))
            .unwrap();
        assert!(!fixture.is_locked("job"));
    }
}

#[test]
fn calls_spawn_no_task_on_caller_runtime() {
    let fixture = Fixture::start();
    let client = create_runtime().block_on(connect_without_retries(&fixture));
    // Nothing drives this runtime, so a task that was spawned on it would stay alive.
    let undriven_runtime = create_runtime();
    for _ in 0..50 {
        let calls = (0..40).map(|index| client.lock(index.to_string()).run(async {}));
        undriven_runtime
            .handle()
            .block_on(try_join_all(calls))
            .unwrap();
    }
    assert_eq!(undriven_runtime.metrics().num_alive_tasks(), 0);
}

#[tokio::test]
async fn runtime_without_io_makes_300_calls_without_running_panic_hook() {
    let fixture = Fixture::start();
    let mut worker = spawn_worker(&fixture.get_url(), &["call-without-io", "300"]);
    assert_eq!(worker.wait_for_line("success-count").await, "300");
    assert_eq!(worker.wait_for_line("panic-count").await, "0");
    assert!(worker.wait_for_exit().await.success());
}

#[tokio::test(start_paused = true)]
async fn paused_time_does_not_expire_lease_or_time_out_call() {
    let fixture = Fixture::start();
    let client = create_retrying_proxied_client(&fixture);
    fixture.proxy.set_delay(ms(10));
    let body = async {
        sleep(secs(3600)).await;
        fixture.is_locked("job")
    };
    assert!(run_locked(&client, body).await.unwrap());
    assert!(!fixture.is_locked("job"));
}

#[tokio::test(start_paused = true)]
async fn wait_uses_real_time_under_paused_time() {
    let fixture = Fixture::start();
    fixture
        .redis
        .run_command(&["SET", JOB_REDIS_KEY, "foreign", "PX", "300"]);
    let client = fixture.create_builder().retry(25).build().unwrap();
    run_locked(&client, async {}).await.unwrap();
}

#[test]
fn public_types_are_send_and_sync_and_futures_are_send() {
    fn assert_send_sync<T: Send + Sync + 'static>() {}
    assert_send_sync::<(Client, ClientBuilder, Lock, Guard, Held, Error, Server)>();
    assert_send_sync::<(Job, Timers, Worker, Listener, Inspector)>();

    let fixture = Fixture::start();
    let client = fixture.create_client();
    let runtime = Builder::new_multi_thread().enable_all().build().unwrap();
    let task = runtime.spawn(async move {
        client.ping().await?;
        let guard = client.lock("job").acquire().await?;
        tokio::select! {
            () = guard.lost() => {}
            () = sleep(ms(1)) => {}
        }
        guard.release().await?;
        client.scope(run_locked(&client, async {})).await?;
        client.shutdown().await;
        Ok::<(), Error>(())
    });
    runtime.block_on(task).unwrap().unwrap();
}
