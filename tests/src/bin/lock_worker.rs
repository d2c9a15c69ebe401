//! The child process of the `locks` and `test_infrastructure` suites. The first argument selects a
//! scenario, and environment variables configure the global client.

use std::alloc::System;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cap::Cap;
use futures_util::future::try_join_all;
use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{OverlapChecker, exit_with_parent, ms};
use rustix::time::{ClockId, clock_gettime};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if args == ["wait-and-try"] {
        return wait_and_try_lock().await;
    }
    exit_with_parent();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["contend", checker_path, task_count, iteration_count] => {
            let overlap_checker = OverlapChecker::from_path(checker_path);
            let iteration_count = iteration_count.parse()?;
            let create_task = |_| contend_for_lock(overlap_checker.clone(), iteration_count);
            run_tasks(task_count.parse()?, create_task).await?;
        }
        ["hold", task_count] => {
            let result = run_tasks(task_count.parse()?, |_| hold_lock_forever()).await;
            println!("result {result:?}");
        }
        ["measure-wait"] => {
            Client::global()?.ping().await?;
            let (initial_cpu_time, started_at) = (get_cpu_time(), Instant::now());
            println!("result {:?}", lock_within_one_second().await);
            println!("elapsed-ms {}", started_at.elapsed().as_millis());
            let cpu_time = get_cpu_time() - initial_cpu_time;
            println!("cpu-time-ms {}", cpu_time.as_millis());
        }
        ["lock-distinct-keys", round_count, task_count, keys_per_task] => {
            for round in 0..round_count.parse()? {
                let keys_per_task = keys_per_task.parse()?;
                let create_task = |task_index| lock_distinct_keys(round, task_index, keys_per_task);
                run_tasks(task_count.parse()?, create_task).await?;
                println!("heap-bytes {}", ALLOCATOR.allocated());
            }
        }
        ["install-twice", url] => {
            let install_client = || Client::builder(url).build()?.install();
            println!("first-result {:?}", install_client());
            println!("second-result {:?}", install_client());
            hold_lock_forever().await?;
        }
        ["install-after-use", url] => {
            lock_within_one_second().await?;
            println!("result {:?}", Client::builder(url).build()?.install());
        }
        ["call-without-io", call_count] => {
            let call_count = call_count.parse()?;
            spawn_blocking(move || call_without_io(call_count)).await??;
        }
        ["start-server"] => {
            let server = Server::start();
            println!("url {}", server.url());
            println!("directory {}", server.dir().display());
            pending::<()>().await;
        }
        _ => anyhow::bail!("unknown arguments {args:?}"),
    }
    Ok(())
}

/// Waits for the lock `job` in a background task, and makes one more attempt with `retry(0)` for
/// each line of stdin. Returns when stdin is closed.
async fn wait_and_try_lock() -> anyhow::Result<()> {
    let client = Client::global()?;
    let waiter = client.lock("job").run(async {});
    tokio::spawn(async { println!("result {:?}", waiter.await) });
    for _ in std::io::stdin().lines().map_while(Result::ok) {
        let result = client.lock("job").retry(0).run(async {}).await;
        println!("try-result {result:?}");
    }
    Ok(())
}

/// Makes `call_count` calls on a runtime without an I/O driver, and prints how often the panic
/// hook ran. The hook is global, so this needs a process of its own.
fn call_without_io(call_count: usize) -> anyhow::Result<()> {
    static PANIC_COUNT: AtomicUsize = AtomicUsize::new(0);
    std::panic::set_hook(Box::new(|_| {
        PANIC_COUNT.fetch_add(1, Ordering::SeqCst);
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let results = (0..call_count).map(|_| runtime.block_on(lock_within_one_second()));
    println!("success-count {}", results.filter(Result::is_ok).count());
    println!("panic-count {}", PANIC_COUNT.load(Ordering::SeqCst));
    Ok(())
}

/// Spawns `create_task(index)` for each index below `task_count`, and waits for all the tasks.
/// Returns the error of the first task that failed, in index order.
async fn run_tasks<F>(task_count: usize, create_task: impl Fn(usize) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let tasks = (0..task_count).map(|index| tokio::spawn(create_task(index)));
    try_join_all(tasks).await.unwrap().into_iter().collect()
}

async fn contend_for_lock(overlap_checker: OverlapChecker, iteration_count: usize) -> Result<()> {
    for _ in 0..iteration_count {
        run_critical_section(&overlap_checker).await?;
    }
    Ok(())
}

#[redis_lock(key = "job", retry = 300)]
async fn run_critical_section(overlap_checker: &OverlapChecker) -> Result<()> {
    let _section = overlap_checker.enter_section("job", current().unwrap().fence());
    sleep(ms(1)).await;
    Ok(())
}

#[redis_lock(key = "job", retry = 300)]
async fn hold_lock_forever() -> Result<()> {
    println!("acquired {}", current().unwrap().fence());
    pending().await
}

#[redis_lock(key = "job", retry = 5, wait_ms = 200, throw = true)]
async fn lock_within_one_second() -> Result<()> {
    Ok(())
}

async fn lock_distinct_keys(round: usize, task_index: usize, key_count: usize) -> Result<()> {
    for id in 0..key_count {
        lock_order(round, task_index, id).await?;
    }
    Ok(())
}

#[redis_lock(key = "order:{round}:{task_index}:{id}")]
async fn lock_order(round: usize, task_index: usize, id: usize) -> Result<()> {
    Ok(())
}

fn get_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}
