//! A lock has at most one holder at a time, and each holder receives a higher fencing token.

use std::collections::HashSet;

use redis_lock_runtime::{Client, Result, current, redis_lock};
use redis_lock_tests::{Fixture, ms, run_with_timeout};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use super::support::{
    create_retrying_builder, create_retrying_proxied_client, get_current_fence, run_locked,
    spawn_worker,
};

#[tokio::test]
async fn four_processes_with_eight_tasks_each_never_overlap() {
    let fixture = Fixture::start();
    let checker_path = fixture.overlap_checker.get_path().to_str().unwrap();
    let args = ["contend", checker_path, "8", "20"];
    let guard = fixture.hold_lock("job").await;
    let workers = [(); 4].map(|()| spawn_worker(&fixture.get_url(), &args));
    guard.release().await.unwrap();
    for mut worker in workers {
        assert!(worker.wait_for_exit().await.success());
    }
    let entries = fixture.overlap_checker.assert_exclusive("job");
    assert_eq!(entries.len(), 4 * 8 * 20);
    let pids: HashSet<_> = entries.iter().map(|entry| entry.pid).collect();
    assert_eq!(pids.len(), 4);
    let handoff_count = entries
        .windows(2)
        .filter(|pair| pair[0].pid != pair[1].pid)
        .count();
    assert!(
        handoff_count > 20,
        "expected more than 20 handoffs between processes, got {handoff_count}"
    );
}

#[tokio::test]
async fn handoffs_of_many_keys_between_clients_cause_no_overlap_or_loss() {
    const KEY_COUNT: u64 = 100;
    const ROUND_COUNT: u64 = 10;
    let fixture = Fixture::start();
    // The delay keeps renewals in flight during the handoffs of other keys.
    fixture.proxy.set_delay(ms(2));
    let clients = [(); 3].map(|()| create_retrying_proxied_client(&fixture));
    for round in 0..ROUND_COUNT {
        let mut calls = JoinSet::new();
        for client in &clients {
            for id in 0..KEY_COUNT {
                let key = id.to_string();
                let overlap_checker = fixture.overlap_checker.clone();
                calls.spawn(client.lock(&key).run(async move {
                    let _section = overlap_checker.enter_section(&key, get_current_fence().await);
                    tokio::time::sleep(ms((id + round) % 12)).await;
                }));
            }
        }
        for result in run_with_timeout("every call to return", calls.join_all()).await {
            result.unwrap();
        }
    }
    for id in 0..KEY_COUNT {
        let entries = fixture.overlap_checker.assert_exclusive(&id.to_string());
        assert_eq!(entries.len(), clients.len() * ROUND_COUNT as usize);
    }
}

#[tokio::test]
async fn calls_with_different_key_arguments_run_concurrently() {
    #[redis_lock(key = "order:{id}", client = client)]
    async fn pay_order(client: &Client, id: u32, barrier: &Barrier) -> Result<String> {
        barrier.wait().await;
        Ok(current().unwrap().key().to_string())
    }
    let fixture = Fixture::start();
    let barrier = Barrier::new(2);
    let calls = async {
        tokio::try_join!(
            pay_order(&fixture.client, 1, &barrier),
            pay_order(&fixture.client, 2, &barrier)
        )
    };
    let keys = run_with_timeout("both calls to return", calls)
        .await
        .unwrap();
    assert_eq!(keys, ("order:1".into(), "order:2".into()));
    assert!(current().is_none());
}

#[tokio::test]
async fn clients_with_different_prefixes_do_not_exclude_each_other() {
    let fixture = Fixture::start();
    let _guard = fixture.hold_lock("job").await;
    let builder = fixture.create_builder().prefix("shop:").retry(0);
    let shop_client = builder.build().unwrap();
    let body = async { fixture.redis.has_key("shop:job") };
    assert!(run_locked(&shop_client, body).await.unwrap());
}

#[tokio::test]
async fn fences_increase_across_data_loss() {
    let mut fixture = Fixture::start();
    let initial_fence = run_locked(&fixture.create_client(), get_current_fence())
        .await
        .unwrap();
    fixture.redis.run_command(&["FLUSHALL"]);
    let fence_after_flush = run_locked(&fixture.create_client(), get_current_fence())
        .await
        .unwrap();
    fixture.get_server_mut().restart();
    let builder = create_retrying_builder(&fixture).restart_grace(ms(100));
    let client = builder.build().unwrap();
    let call = client.lock("job").wait_forever().run(get_current_fence());
    let fence_after_restart = run_with_timeout("a grant after the restart", call)
        .await
        .unwrap();
    assert!(
        initial_fence < fence_after_flush && fence_after_flush < fence_after_restart,
        "{initial_fence}, {fence_after_flush}, {fence_after_restart}"
    );
}
