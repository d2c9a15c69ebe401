//! Runs worker processes against a fixture, injects faults and collects the violations.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use redis_lock_runtime::testing::Server;
use tempfile::NamedTempFile;

use super::checker::Violation;
use super::fault::Fault;
use super::history::{History, Timestamp, get_timestamp};
use super::workload::{JOB_NAME, LEASE, LOCK_KEYS, TIMERS_NAME};
use crate::deployment::Topology;
use crate::fixture::Fixture;
use crate::process::{Process, pause_process, resume_process};
use crate::raw_connection::RawConnection;
use crate::time::{ms, secs};
use crate::wait::TEST_TIMEOUT;

const WORKER_COUNT: usize = 3;
/// Clients update their replica count every two seconds. A fault before the next update would
/// overlap the previous fault, and the guarantees cover only one fault at a time.
const REPLICA_RECOUNT_DELAY: Duration = ms(2300);

pub struct FaultHarness {
    // Declared first, so that the workers are killed before their servers and file are removed.
    workers: Vec<Process>,
    pub fixture: Fixture,
    worker_program: PathBuf,
    history_file: NamedTempFile,
    history_reader: File,
    history: History,
    /// Every timer that was confirmed before this timestamp must have fired.
    timer_cutoff: Timestamp,
    stall_violations: Vec<Violation>,
    rng: Rng,
}

/// How many events the checker has examined.
pub struct EventCounts {
    pub hold_count: usize,
    pub tick_count: usize,
    pub timer_count: usize,
}

impl FaultHarness {
    /// Returns once the workload makes progress. `worker_program` is the `faults` binary.
    pub fn start(worker_program: impl Into<PathBuf>, fixture: Fixture, seed: u64) -> Self {
        fixture.deployment.shorten_sentinel_periods();
        let history_file = NamedTempFile::new().unwrap();
        let mut harness = Self {
            workers: Vec::new(),
            fixture,
            worker_program: worker_program.into(),
            history_reader: history_file.reopen().unwrap(),
            history_file,
            history: History::default(),
            timer_cutoff: 0,
            stall_violations: Vec::new(),
            rng: Rng::with_seed(seed),
        };
        harness.workers = (0..WORKER_COUNT).map(|_| harness.spawn_worker()).collect();
        harness.wait_for_progress();
        harness
    }

    /// Injects `fault`, restores the deployment, and waits until all work makes progress again.
    pub fn run_fault(&mut self, fault: Fault) {
        sleep(ms(self.rng.u64(0..200)));
        self.inject_fault(fault);
        self.fixture.get_deployment_mut().restore_all_servers();
        let restored_at = Instant::now();
        self.wait_for_progress();
        if fault.changes_replicas()
            && self.fixture.deployment.get_topology() != Topology::Standalone
        {
            sleep(REPLICA_RECOUNT_DELAY.saturating_sub(restored_at.elapsed()));
        }
    }

    /// Waits until every worker, key, job and timer has made progress. Records
    /// [`Violation::Stalled`] if that exceeds [`TEST_TIMEOUT`]. Returns how long it took until
    /// every worker had acquired a lock.
    pub fn wait_for_progress(&mut self) -> Duration {
        let (start_timestamp, started_at) = (get_timestamp(), Instant::now());
        let pids: Vec<_> = self.workers.iter().map(Process::get_pid).collect();
        self.history.recent_holds.clear();
        let stalled_work = loop {
            sleep(ms(200));
            let has_timed_out = started_at.elapsed() > TEST_TIMEOUT;
            self.history.read_new_events(&self.history_reader);
            let stalled_work = self.history.list_stalled_work(start_timestamp, &pids);
            let unfired_timers = self.history.list_unfired_timers(start_timestamp);
            if has_timed_out || (stalled_work.is_empty() && unfired_timers.is_empty()) {
                break stalled_work;
            }
        };
        self.timer_cutoff = start_timestamp;
        if !stalled_work.is_empty() {
            let errors: Vec<_> = self.history.errors.iter().rev().take(5).collect();
            let description = format!(
                "{stalled_work:?} made no progress within {TEST_TIMEOUT:?}; latest errors: {errors:?}"
            );
            self.stall_violations.push(Violation::Stalled(description));
        }
        let acquisition_times = pids.iter().map(|pid| {
            self.history
                .find_first_acquisition_time(*pid, start_timestamp)
        });
        let last_acquisition_time = acquisition_times
            .map(|time| time.unwrap_or_else(get_timestamp))
            .max();
        Duration::from_micros(last_acquisition_time.unwrap() - start_timestamp)
    }

    /// Returns every violation since the start.
    pub fn list_violations(&mut self) -> Vec<Violation> {
        self.history.read_new_events(&self.history_reader);
        let mut violations = self.history.find_lock_and_tick_violations();
        let lost_timers = self.history.list_unfired_timers(self.timer_cutoff);
        violations.extend(lost_timers.into_iter().map(Violation::LostTimer));
        violations.extend(self.stall_violations.iter().cloned());
        violations
    }

    #[track_caller]
    pub fn assert_no_violations(&mut self) {
        let topology = self.fixture.deployment.get_topology();
        assert_eq!(self.list_violations(), [], "on {topology}");
    }

    /// Returns the `Debug` form of every error except `Busy` that a worker has received.
    pub fn get_errors(&self) -> &[String] {
        &self.history.errors
    }

    pub fn get_event_counts(&self) -> EventCounts {
        EventCounts {
            hold_count: self.history.holds.len(),
            tick_count: self.history.ticks.len(),
            timer_count: self.history.fired_timer_ids.len(),
        }
    }

    fn spawn_worker(&self) -> Process {
        let mut command = Command::new(&self.worker_program);
        command.arg("work").arg(self.fixture.get_url());
        Process::spawn(command.arg(self.history_file.path()))
    }

    /// Returns a Redis key in the slot of one of the workload's locks, its job or its timers.
    fn choose_redis_key(&mut self) -> String {
        let timers_hash_tag = format!("{{t:{TIMERS_NAME}}}");
        let key = self
            .rng
            .choice([&LOCK_KEYS[..], &[JOB_NAME, &timers_hash_tag]].concat());
        self.fixture.get_redis_key(key.unwrap())
    }

    fn inject_fault(&mut self, fault: Fault) {
        let redis_key = self.choose_redis_key();
        let worker_index = self.rng.usize(..WORKER_COUNT);
        let deployment = self.fixture.get_deployment_mut();
        let primary = deployment.find_primary(&redis_key);
        let (primary_port, primary_pid) = (primary.port(), primary.pid());
        let redis = RawConnection::from_server(primary);
        let replica_ports = deployment.list_replica_ports(primary_port);
        match fault {
            Fault::ScriptFlush => redis.run_command(&["SCRIPT", "FLUSH"]),
            Fault::ClientKill => {
                redis.run_command(&["CLIENT", "KILL", "TYPE", "normal"]);
                redis.run_command(&["CLIENT", "KILL", "TYPE", "pubsub"]);
            }
            Fault::OutOfMemory => {
                redis.run_command(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(secs(1));
                redis.run_command(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Fault::KillWorker => {
                self.workers[worker_index].kill();
                self.workers[worker_index] = self.spawn_worker();
            }
            Fault::PauseWorker => {
                let worker_pid = self.workers[worker_index].get_pid();
                run_while_paused(worker_pid, || sleep(LEASE + ms(400)));
            }
            Fault::PausePrimaryBriefly => run_while_paused(primary_pid, || sleep(ms(500))),
            Fault::RestartWithoutData => {
                deployment.restart_without_data(primary_port);
                let data_loss_interval = self.timer_cutoff..=get_timestamp();
                self.history.data_loss_intervals.push(data_loss_interval);
            }
            Fault::RestartFromSnapshot => {
                let saved_at = get_timestamp();
                redis.run_command(&["SAVE"]);
                sleep(ms(400));
                deployment.get_server_mut(primary_port).restart();
                let data_loss_interval = saved_at..=get_timestamp();
                self.history.data_loss_intervals.push(data_loss_interval);
            }
            Fault::Failover => {
                deployment.fail_over(primary_port);
                // Under Sentinel, the old and the new primary both accept writes during this time.
                sleep(secs(1));
            }
            Fault::KillPrimary => {
                deployment.kill_primary_with_unreplicated_writes(primary_port);
            }
            Fault::PausePrimaryUntilFailover => {
                run_while_paused(primary_pid, || {
                    deployment.wait_for_promotion(&replica_ports)
                });
                sleep(ms(500));
            }
            Fault::KillReplica => self.stop_random_server(&replica_ports),
            Fault::KillSentinel => {
                let sentinel_ports: Vec<_> = deployment
                    .get_sentinels()
                    .iter()
                    .map(Server::port)
                    .collect();
                self.stop_random_server(&sentinel_ports);
            }
            Fault::MigrateSlot => {
                let ports = deployment.list_primaries().into_iter().map(Server::port);
                let other_ports: Vec<_> = ports.filter(|port| *port != primary_port).collect();
                deployment.migrate_slot(&redis_key, self.rng.choice(other_ports).unwrap(), || {});
            }
        }
    }

    /// Stops the server on one of `ports`, and calls `wait_for_progress` while it is stopped.
    fn stop_random_server(&mut self, ports: &[u16]) {
        let port = *self.rng.choice(ports).unwrap();
        self.fixture
            .get_deployment_mut()
            .get_server_mut(port)
            .stop();
        self.wait_for_progress();
    }
}

fn run_while_paused<T>(pid: u32, action: impl FnOnce() -> T) {
    pause_process(pid);
    action();
    resume_process(pid);
}
