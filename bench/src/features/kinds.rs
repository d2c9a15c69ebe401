//! Each kind of lock through the attribute and through `Lock`, and each topology.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use redis_lock_runtime::{Client, redis_lock};
use redis_lock_tests::{Deployment, Topology};

use crate::load::run_load;
use crate::stats::{Samples, print_table_header};

#[derive(Clone, Copy)]
enum LockKind {
    Exclusive,
    OneKey,
    Readers,
    Permits,
    KeyList,
    Tick,
}

#[derive(Clone, Copy, PartialEq)]
enum Interface {
    Attribute,
    Lock,
}

const TASK_COUNTS: [usize; 3] = [1, 32, 320];

pub async fn run_suite() -> Result<()> {
    let (standalone, cluster) = (Topology::Standalone, Topology::Cluster { replicas: 0 });
    let sentinel_topology = Topology::Sentinel { replicas: 1 };
    print_table_header(&[
        "Calls per second",
        "Interface",
        "1 task",
        "32 tasks",
        "320 tasks",
    ]);
    for (name, kind, topology) in [
        ("Exclusive, distinct keys", LockKind::Exclusive, standalone),
        ("Exclusive, one key", LockKind::OneKey, standalone),
        ("Readers of one key", LockKind::Readers, standalone),
        ("16 permits of one key", LockKind::Permits, standalone),
        ("Lists of two keys", LockKind::KeyList, standalone),
        (
            "`once_per`, a new key each call",
            LockKind::Tick,
            standalone,
        ),
        (
            "Distinct keys, primary with a replica",
            LockKind::Exclusive,
            sentinel_topology,
        ),
        (
            "Distinct keys, cluster of three",
            LockKind::Exclusive,
            cluster,
        ),
    ] {
        let deployment = Deployment::start(topology);
        let client = deployment.create_client();
        for (interface_name, interface) in [
            ("attribute", Interface::Attribute),
            ("`Lock`", Interface::Lock),
        ] {
            print!("| {name} | {interface_name} |");
            for task_count in TASK_COUNTS {
                let mut rates = Samples::default();
                for _ in 0..3 {
                    let client = client.clone();
                    let run_cycle =
                        move |task_index, _| run_call(kind, interface, client.clone(), task_index);
                    rates.push(
                        run_load(task_count, Duration::from_millis(500), run_cycle)
                            .await?
                            .cycles_per_second,
                    );
                }
                print!(" {rates} |");
            }
            println!();
        }
    }
    Ok(())
}

async fn run_call(
    kind: LockKind,
    interface: Interface,
    client: Client,
    task_index: usize,
) -> Result<()> {
    static NEXT_USER_ID: AtomicU64 = AtomicU64::new(0);
    let create_user_id = || NEXT_USER_ID.fetch_add(1, Ordering::Relaxed);
    if interface == Interface::Attribute {
        return match kind {
            LockKind::Exclusive => run_exclusive(&client, task_index).await,
            LockKind::OneKey => run_exclusive(&client, 0).await,
            LockKind::Readers => run_as_reader(&client).await,
            LockKind::Permits => run_with_permit(&client).await,
            LockKind::KeyList => run_with_key_list(&client, task_index).await,
            LockKind::Tick => run_once_per_tick(&client, create_user_id()).await,
        };
    }
    let lock = match kind {
        LockKind::Exclusive => client.lock(format!("order:{task_index}")),
        LockKind::OneKey => client.lock("order:0"),
        LockKind::Readers => client.lock("catalogue").shared(true),
        LockKind::Permits => client.lock("exports").permits(16),
        LockKind::KeyList => {
            client.lock([format!("from:{task_index}"), format!("to:{task_index}")])
        }
        LockKind::Tick => client
            .lock(format!("digest:{}", create_user_id()))
            .once_per("0 * * * * ?"),
    };
    Ok(lock.run(async {}).await?)
}

#[redis_lock(key = "order:{id}", client = client)]
async fn run_exclusive(client: &Client, id: usize) -> Result<()> {
    Ok(())
}

#[redis_lock(key = "catalogue", shared = true, client = client)]
async fn run_as_reader(client: &Client) -> Result<()> {
    Ok(())
}

#[redis_lock(key = "exports", permits = 16, client = client)]
async fn run_with_permit(client: &Client) -> Result<()> {
    Ok(())
}

#[redis_lock(key = ["from:{id}", "to:{id}"], client = client)]
async fn run_with_key_list(client: &Client, id: usize) -> Result<()> {
    Ok(())
}

#[redis_lock(key = "digest:{user_id}", once_per = "0 * * * * ?", client = client)]
async fn run_once_per_tick(client: &Client, user_id: u64) -> Result<()> {
    Ok(())
}
