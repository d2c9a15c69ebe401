//! Several processes' queues contend for a few keys, in simulated time, over a bad network.

mod call;
mod model;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{AcquireError, Engine, ReleaseOutcome};
use crate::backend::{Mode, Notification, Operation, Outcome, Reply};
use crate::config::Settings;
use crate::transport::Failure;
use call::{Call, CallState};
use model::{KEYS, Key, compatible};

const SEEDS: u64 = 1500;
const PROCESSES: usize = 3;
const CALLS: usize = 24;
/// Even a call that would wait forever is cancelled by then.
const MAX_CALL_DURATION: Duration = Duration::from_secs(40);
const MAX_STEPS: usize = 200_000;

enum Event {
    Join(usize),
    Leave(usize),
    /// A stalled task runs again.
    Resume,
    /// A request reaches Redis. Its reply takes this long, if it is not lost.
    Request(usize, Rc<Operation>, Option<Duration>),
    Reply(usize, Rc<Operation>, Reply),
    Signal(usize, Notification<'static>),
}

struct Simulation {
    seed: u64,
    rng: Rng,
    settings: Settings,
    /// The longest that one leg of a round trip takes.
    latency: Duration,
    /// What every reply takes on top of that.
    lag: Duration,
    /// Choices for the longest that a body takes, in milliseconds.
    bodies: &'static [u64],
    /// Out of 100 requests.
    failures: u8,
    now: Instant,
    events: BTreeMap<(Instant, u64), Event>,
    queues: Vec<Engine>,
    calls: Vec<Call>,
    keys: BTreeMap<&'static str, Key>,
    entries: usize,
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let (mut rng, mut settings) = (Rng::with_seed(seed), Settings::default());
        let latency = ms(pick(&mut rng, &[1, 1, 20, 150, 700]));
        if latency <= ms(20) && rng.bool() {
            // Shorter than the time between two looks.
            settings.unavailable_after = ms(250);
        }
        let modes: [&[Mode]; 4] = [
            &[Mode::Exclusive],
            &[Mode::Exclusive],
            &[Mode::Exclusive, Mode::Shared],
            &[Mode::Permits(3)],
        ];
        let (modes, spread) = (pick(&mut rng, &modes), ms(pick(&mut rng, &[1, 300, 5000])));
        let keys = &KEYS[..pick(&mut rng, &[1, KEYS.len()])];
        let mut world = Self {
            seed,
            latency,
            lag: ms(pick(&mut rng, &[0, 0, 0, 0, 100])),
            bodies: pick(&mut rng, &[&[0, 1, 1, 50, 2500], &[20]]),
            failures: pick(&mut rng, &[0, 5, 40]),
            rng,
            now: Instant::now(),
            events: BTreeMap::new(),
            queues: (0..PROCESSES).map(|_| Engine::new(&settings)).collect(),
            settings,
            calls: Vec::new(),
            keys: keys.iter().map(|name| (*name, Key::named(name))).collect(),
            entries: 0,
        };
        for index in 0..CALLS {
            let arrives = world.up_to(spread);
            let (process, at) = (index % PROCESSES, world.now + arrives);
            let key = keys[index / PROCESSES % keys.len()];
            let call = Call::random(&mut world.rng, process, key, modes, at);
            world.calls.push(call);
            world.after(arrives, Event::Join(index));
            let cancelled = match world.rng.u8(..5) {
                0 => world.up_to(world.latency * 4),
                _ => MAX_CALL_DURATION,
            };
            world.after(arrives + cancelled + ms(1), Event::Leave(index));
        }
        world
    }

    fn is_healthy(&self) -> bool {
        self.failures == 0 && self.latency + self.lag <= ms(20)
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64())
    }

    fn after(&mut self, delay: Duration, event: Event) {
        let order = self.rng.u64(..);
        self.events.insert((self.now + delay, order), event);
    }

    /// Goes on to the next event or alarm. False once there is none.
    fn step(&mut self) -> bool {
        let event = self.events.first_key_value().map(|((at, _), _)| *at);
        let alarms = self.queues.iter().filter_map(Engine::get_next_deadline);
        let Some(next) = alarms.chain(event).min() else {
            return false;
        };
        self.now = self.now.max(next);
        self.queues.iter_mut().for_each(|q| q.now = self.now);
        match self.events.first_entry().filter(|_| event == Some(next)) {
            Some(entry) => {
                let event = entry.remove();
                self.handle(event);
            }
            None => self.queues.iter_mut().for_each(Engine::handle_deadlines),
        }
        (0..CALLS).for_each(|index| self.run_task(index));
        (0..PROCESSES).for_each(|process| self.send_due(process));
        self.check_holders();
        true
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Join(index) => self.join(index),
            Event::Leave(index) => {
                let call = &mut self.calls[index];
                if matches!(call.stage, CallState::Waiting { .. } | CallState::Inside(_)) {
                    let tickets = [Arc::clone(&call.ticket)];
                    self.queues[call.process].release(&tickets, Outcome::Succeeded);
                    call.stage = CallState::Leaving { since: self.now };
                }
            }
            Event::Resume => {}
            Event::Request(process, op, way_back) => {
                let key = self.keys.get_mut(&*op.key).unwrap();
                let reply = key.run(process, &op, self.now);
                let published = std::mem::take(&mut key.published);
                if let Some(delay) = way_back {
                    self.after(delay, Event::Reply(process, op, reply));
                }
                for (process, signal) in published {
                    let longest = pick(&mut self.rng, &[self.latency, self.latency, ms(600)]);
                    let delay = self.up_to(longest);
                    if self.rng.u8(..100) >= self.failures {
                        self.after(delay, Event::Signal(process, signal));
                    }
                }
            }
            Event::Reply(process, op, reply) => self.queues[process].handle_reply(&op, reply),
            Event::Signal(process, signal) => self.queues[process].handle_notification(&signal),
        }
    }

    fn join(&mut self, index: usize) {
        let call = &mut self.calls[index];
        self.queues[call.process].enqueue_waiter(&call.ticket);
        call.stage = CallState::Waiting { since: self.now };
        if self.rng.u8(..12) == 0 {
            call.stalled_until = self.now + ms(1500);
            self.after(ms(1500), Event::Resume);
        }
    }

    fn run_task(&mut self, index: usize) {
        let (limit, healthy) = (self.settings.unavailable_after, self.is_healthy());
        let (call, now, seed) = (&mut self.calls[index], self.now, self.seed);
        let may_lose = !healthy || call.ticket.request.max_hold.is_some();
        match call.stage {
            _ if now < call.stalled_until => {}
            CallState::Waiting { since } => match call.poll_entry() {
                Poll::Ready(Ok(entry)) => {
                    call.stage = CallState::Inside(entry);
                    if call.mode() == Mode::Exclusive && call.holding(now).is_some() {
                        let key = self.keys.get_mut(call.key()).unwrap();
                        assert!(entry.fence > key.entered, "seed {seed}: a fence fell");
                        key.entered = entry.fence;
                    }
                    self.entries += 1;
                    let longest = ms(pick(&mut self.rng, self.bodies));
                    let body = self.up_to(longest);
                    self.after(body, Event::Leave(index));
                }
                Poll::Ready(Err(AcquireError::GrantExpired)) => self.join(index),
                Poll::Ready(Err(AcquireError::Failed(failure))) if healthy => {
                    panic!("seed {seed}: call {index} failed without a fault: {failure}")
                }
                Poll::Ready(Err(_)) => call.stage = CallState::Over,
                Poll::Pending => {
                    // An answer that is too old to go by may come just before the limit.
                    let deadline = call.ticket.request.deadline;
                    let in_time = deadline.is_none_or(|at| now <= at.max(since) + 3 * limit);
                    assert!(in_time, "seed {seed}: call {index} got no answer");
                }
            },
            CallState::Inside(_) => {
                let kept = may_lose || call.holding(now).is_some();
                assert!(kept, "seed {seed}: call {index} lost without a fault");
            }
            CallState::Leaving { since } => match call.poll_ending() {
                Poll::Ready(ending) => {
                    let kept = may_lose || matches!(ending, ReleaseOutcome::Released);
                    assert!(
                        kept,
                        "seed {seed}: call {index} ended badly without a fault"
                    );
                    call.stage = CallState::Over;
                }
                Poll::Pending => {
                    assert!(now <= since + limit, "seed {seed}: call {index} never left");
                }
            },
            CallState::Unborn | CallState::Over => {}
        }
    }

    fn send_due(&mut self, process: usize) {
        let mut ops = Vec::new();
        self.queues[process].take_due(&mut ops);
        for op in ops.into_iter().map(Rc::new) {
            let (out, back) = (self.up_to(self.latency), self.up_to(self.latency));
            if self.rng.u8(..100) >= self.failures {
                self.after(out, Event::Request(process, op, Some(back + self.lag)));
                continue;
            }
            let in_doubt = self.rng.u8(..4) > 0;
            // Redis may run it before or after we hear of the failure, until it is too late.
            if in_doubt && self.rng.u8(..4) > 0 {
                let longest = pick(
                    &mut self.rng,
                    &[out, ms(500), self.settings.get_request_timeout()],
                );
                let late = self.up_to(longest.min(self.settings.get_request_timeout()));
                self.after(late, Event::Request(process, Rc::clone(&op), None));
            }
            let failure = Failure::from_outage("simulated").with_outcome_unknown(in_doubt);
            self.after(back, Event::Reply(process, op, Reply::Failed(failure)));
        }
    }

    fn check_holders(&self) {
        let (seed, now) = (self.seed, self.now);
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        for call in &self.calls {
            if let Some((entry, believed)) = call.holding(now) {
                let token = (call.process, entry.owner);
                let left = self.keys[call.key()].time_left(token, entry.permit_index, now);
                assert!(
                    believed <= left,
                    "seed {seed}: a holder counts on {believed:?}, but Redis gives it {left:?}"
                );
                holders.entry(call.key()).or_default().push(call.mode());
            }
        }
        for (key, modes) in holders {
            let apart = compatible(modes.iter().copied());
            assert!(apart, "seed {seed}: {modes:?} hold {key:?} together");
        }
    }

    fn check_end(&self) {
        let seed = self.seed;
        for Call { stage, .. } in &self.calls {
            assert!(matches!(stage, CallState::Over), "seed {seed}: {stage:?}");
        }
        for queue in &self.queues {
            let lines = queue.lines.len() + queue.line_named.len();
            let tables = (lines, queue.holds.len(), queue.releases.len());
            assert_eq!(tables, (0, 0, 0), "seed {seed}: lines, holds and releases");
        }
        let free = self.keys.values().all(|key| key.is_free(self.now));
        assert!(free, "seed {seed}: an orphan");
    }
}

#[test]
fn holders_exclude_each_other_calls_end_in_time_and_nothing_is_left() {
    let mut entries = 0;
    for seed in 0..SEEDS {
        let mut world = Simulation::new(seed);
        let settled = (0..MAX_STEPS).any(|_| !world.step());
        assert!(settled, "seed {seed}: it never comes to rest");
        world.check_end();
        entries += world.entries;
    }
    let calls = SEEDS as usize * CALLS;
    assert!(entries > calls / 4, "only {entries} of {calls} entered");
}
