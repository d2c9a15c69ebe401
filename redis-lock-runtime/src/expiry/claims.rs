//! Decides in Redis which listener handles an event.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;

use super::backlog::Event;
use super::event_source::EventSource;
use crate::backend::{AuxiliaryKey, Backend};
use crate::clock::to_millis;
use crate::transport::{Failure, FailureKind, Script, lua};

static CLAIM: Script = lua!("../backend/lua/common.lua", "claim.lua");

/// How long claims are kept, and so how far a listener may fall behind.
const CLAIM_TTL: Duration = Duration::from_secs(600);
const MAX_EVENTS_PER_CLAIM: usize = 512;
/// Events that it has no room for are sent again, so long keys make for short calls.
const MAX_KEY_BYTES_PER_CLAIM: usize = 64 * 1024;

impl EventSource {
    /// Claims up to `want` of the oldest events, and gives their keys.
    pub async fn claim(&self, backend: &Backend, mut want: usize) -> Vec<Vec<u8>> {
        let Some(map) = backend.transport.get_cached_slot_map() else {
            return Vec::new();
        };
        // Besides those that we want, enough to pass over what others have probably taken.
        let spare = 16 + 2 * self.passed_over.swap(0, Ordering::Relaxed);
        let mut claims = Vec::new();
        while want > 0
            && let Some(first) = self.backlog.pop_if(|_| true)
        {
            let (marker, slot) = (Arc::clone(&first.marker), map.get_slot(|| &first.key));
            let alike =
                |e: &Event| Arc::ptr_eq(&e.marker, &marker) && map.get_slot(|| &e.key) == slot;
            let mut bytes = first.key.len();
            let mut fits = |event: &Event| {
                bytes += event.key.len();
                bytes <= MAX_KEY_BYTES_PER_CLAIM
            };
            let more = std::iter::from_fn(|| self.backlog.pop_if(|e| alike(e) && fits(e)));
            let events: Vec<_> = std::iter::once(first)
                .chain(more.take(MAX_EVENTS_PER_CLAIM.min(2 * want + spare)))
                .collect();
            let share = want.min(events.len());
            want -= share;
            claims.push(self.claim_some(backend, events, share));
        }
        join_all(claims).await.concat()
    }

    /// `events` have one marker and one slot.
    async fn claim_some(
        &self,
        backend: &Backend,
        mut events: Vec<Event>,
        want: usize,
    ) -> Vec<Vec<u8>> {
        let marker = &events[0].marker;
        let name = |event: &Event| [format!("{} ", event.nth).as_bytes(), &event.key].concat();
        let claim = backend
            .transport
            .call_with_retry(&events[0].key, |_, slot| {
                if !marker.is_current() {
                    return Err(Failure::new(
                        FailureKind::Refused,
                        "their node has restarted or failed over",
                    ));
                }
                let claims = format!("{}:{}", self.name, marker.text);
                let call = CLAIM.build_call(1).add_arg(
                    backend
                        .layout
                        .get_auxiliary_key(slot, AuxiliaryKey::Events(&claims)),
                );
                let expires = marker.at.saturating_add(to_millis(CLAIM_TTL));
                let call = call.add_arg(&self.id).add_arg(want).add_arg(expires);
                Ok(events
                    .iter()
                    .map(name)
                    .fold(call, |call, event| call.add_arg(event)))
            });
        let claimed: Result<Option<(usize, Vec<usize>)>, _> = claim.await;
        let too_old = || {
            Failure::new(
                FailureKind::Refused,
                "the listener has fallen too far behind",
            )
        };
        match claimed.and_then(|claimed| claimed.ok_or_else(too_old)) {
            Ok((seen, won)) => {
                let taken = seen.saturating_sub(won.len());
                self.passed_over.fetch_max(taken, Ordering::Relaxed);
                self.backlog
                    .put_back(events.split_off(seen.min(events.len())));
                let key = |place| Some(std::mem::take(&mut events.get_mut::<usize>(place)?.key));
                won.into_iter().filter_map(key).collect()
            }
            // They may be ours in Redis already, so they are tried again for as long as that can help.
            Err(failure) if failure.kind == FailureKind::Outage && !self.stop.is_cancelled() => {
                self.backlog.put_back(events);
                Vec::new()
            }
            Err(failure) => {
                tracing::debug!(listener = ?self.name, %failure, "cannot claim events");
                // At shutdown, the rest would each take as long to fail.
                let hopeless = |_: &Event| failure.kind == FailureKind::Outage;
                let rest = std::iter::from_fn(|| self.backlog.pop_if(hopeless)).count();
                self.backlog.note_dropped(events.len() + rest);
                Vec::new()
            }
        }
    }
}
