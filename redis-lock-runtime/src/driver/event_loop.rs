//! The driver's loop: operations out, replies and notifications in, alarms on time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use super::batcher::Batcher;
use super::shared::DriverShared;
use crate::backend::Notification;
use crate::safety::run_health_checks;
use crate::transport::SubscriptionEvent;

pub(super) async fn run_driver(shared: Arc<DriverShared>, stop: CancellationToken) {
    let backend = Arc::clone(&shared.backend);
    tokio::spawn(async move { run_health_checks(&backend.transport).await });
    tokio::spawn(receive_notifications(Arc::clone(&shared)));
    tokio::spawn(run_event_loop(Arc::clone(&shared)));
    stop.cancelled().await;
    shared.flush().await;
}

async fn run_event_loop(shared: Arc<DriverShared>) -> ! {
    let mut outboxes = Batcher::default();
    let mut in_flight = FuturesUnordered::new();
    let (mut ops, mut answered) = (Vec::new(), Vec::new());
    let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
    let mut armed = None;
    loop {
        let wakes_at = shared.with_state(|state| {
            for (op, reply) in answered.drain(..) {
                state.queue.handle_reply(&op, reply);
            }
            state.queue.handle_deadlines();
            state.answer_from_memory();
            state.queue.take_due(&mut ops);
            // Most alarms are cancelled. Waking once for nothing is cheaper than being told each time.
            let still_set = armed.filter(|at| *at > state.queue.now);
            state.wakes_at = still_set
                .into_iter()
                .chain(state.queue.get_next_deadline())
                .min();
            state.woken = false;
            state.wakes_at
        });
        shared.progress.notify_waiters();
        if let Some(at) = wakes_at.filter(|_| wakes_at != armed) {
            alarm.as_mut().reset(at.into());
        }
        armed = wakes_at;

        let map = shared.backend.transport.get_cached_slot_map();
        for op in ops.drain(..) {
            outboxes.post(&shared, map.as_deref(), op);
        }
        while let Some(batch) = outboxes.next_batch() {
            in_flight.push(batch.send(&shared));
        }

        tokio::select! {
            biased;
            Some(landed) = in_flight.next() => {
                outboxes.land(landed, &mut answered, &mut ops);
                while let Some(Some(landed)) = in_flight.next().now_or_never() {
                    outboxes.land(landed, &mut answered, &mut ops);
                }
            }
            () = shared.work.notified() => {}
            () = &mut alarm, if armed.is_some() => {}
        }
        // However busy the queue keeps us, the connections get their turn.
        tokio::task::coop::consume_budget().await;
    }
}

async fn receive_notifications(shared: Arc<DriverShared>) -> ! {
    let (backend, channel) = (Arc::clone(&shared.backend), shared.identity.get_channel());
    backend.transport.wait_until_connected().await;
    let resubscribing = AtomicBool::new(false);
    let on_notice = move |notice: SubscriptionEvent<'_>| match notice {
        SubscriptionEvent::Subscribed => shared.act(|queue| {
            queue.retry_all_acquires();
            // Redis may have restarted, or a forced release gone unheard.
            if resubscribing.swap(true, Ordering::Relaxed) {
                queue.verify_held_locks(None);
            }
        }),
        SubscriptionEvent::Message(message) => {
            if let Some(signal) = Notification::parse(message, shared.backend.layout.get_prefix()) {
                shared.act(|queue| queue.handle_notification(&signal));
            }
        }
        SubscriptionEvent::Unsubscribed => {}
    };
    backend.transport.run_subscription(channel, on_notice).await
}
