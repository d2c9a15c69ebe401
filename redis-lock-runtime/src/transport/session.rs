//! Runs script calls on a primary, and waits for its replicas to acknowledge them.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, Value};

use super::connection::{Connection, decode_value};
use super::failure::{Failure, FailureKind};
use super::node_info::NodeInfo;
use super::script::ScriptCall;
use crate::clock::{to_millis, to_unix_millis};

/// The upper limit on the timeout argument of `WAIT`.
const MAX_REPLICA_ACK_TIMEOUT: Duration = Duration::from_millis(500);

/// A connection to a primary, with a snapshot of that primary's [`NodeInfo`].
pub(crate) struct Session {
    pub connection: Connection,
    pub node_info: Arc<NodeInfo>,
    request_timeout: Duration,
}

/// The result of one script call.
pub(crate) struct CallReply {
    /// The script's value or error reply. `Err` if no reply arrived.
    pub value: Result<Value, Failure>,
    pub replica_ack: ReplicaAck,
}

/// Whether a call's writes would survive a failover.
#[derive(Clone)]
pub(crate) enum ReplicaAck {
    /// `required_ack_count` is 0.
    NotNeeded,
    /// At least `required_ack_count` replicas have the writes.
    Acknowledged,
    /// The primary ran the call, but `WAIT` failed or reported too few replicas.
    Missing(Failure),
}

/// Whether `ASKING` precedes each call. A cluster node requires it for a slot that it is importing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SendAsking {
    Yes,
    No,
}

impl Session {
    pub(super) fn new(
        connection: Connection,
        node_info: Arc<NodeInfo>,
        request_timeout: Duration,
    ) -> Self {
        Self {
            connection,
            node_info,
            request_timeout,
        }
    }

    /// Returns when a request sent now times out, in Unix milliseconds on Redis's clock. Scripts
    /// reject a request that arrives after this deadline.
    pub fn get_deadline_ms(&self) -> u64 {
        to_unix_millis(self.node_info.clock.get_time() + self.request_timeout)
    }

    /// Fails if the server must not store any new lock or timer.
    pub fn check_configuration(&self) -> Result<(), Failure> {
        self.node_info.misconfiguration.clone().map_or(Ok(()), Err)
    }

    /// Closes the connection if `failure` shows that the server has become a replica, because its
    /// address may already resolve to the new primary.
    pub fn close_if_demoted(&self, failure: &Failure) {
        if failure.is_from_replica() {
            self.connection.close_with_cause(failure);
        }
    }

    /// Sends `calls` as `EVALSHA`, then repeats those that fail with `NOSCRIPT` as `EVAL`.
    pub(super) async fn run_calls(
        &self,
        calls: &[ScriptCall],
        send_asking: SendAsking,
    ) -> Result<Vec<CallReply>, Failure> {
        let commands: Vec<_> = calls.iter().map(|call| &call.command).collect();
        let mut replies = self.send_commands(&commands, send_asking).await?;
        if replies.iter().any(CallReply::is_script_missing) {
            let eval_commands: Vec<_> = calls
                .iter()
                .zip(&replies)
                .filter(|(_, reply)| reply.is_script_missing())
                .map(|(call, _)| call.to_eval_command())
                .collect();
            let eval_commands: Vec<_> = eval_commands.iter().collect();
            // Even if this round trip is never sent, other calls may have run in the first.
            let eval_replies = self
                .send_commands(&eval_commands, send_asking)
                .await
                .map_err(|failure| failure.with_outcome_unknown(true))?;
            let failed_replies = replies.iter_mut().filter(|reply| reply.is_script_missing());
            for (reply, eval_reply) in failed_replies.zip(eval_replies) {
                *reply = eval_reply;
            }
        }
        Ok(replies)
    }

    /// Sends `commands` in one round trip. If replicas must acknowledge them, `WAIT` follows in the
    /// same pipeline, because it covers only the earlier writes of its own connection.
    async fn send_commands(
        &self,
        commands: &[&Cmd],
        send_asking: SendAsking,
    ) -> Result<Vec<CallReply>, Failure> {
        let required_ack_count = self.node_info.required_ack_count;
        if let ([command], 0, SendAsking::No) = (commands, required_ack_count, send_asking) {
            return Ok(vec![CallReply {
                value: Ok(self.connection.send_command(command).await?),
                replica_ack: ReplicaAck::NotNeeded,
            }]);
        }

        let mut pipeline = redis::pipe();
        for &command in commands {
            if send_asking == SendAsking::Yes {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(command.clone());
        }
        if required_ack_count > 0 {
            let timeout_ms = self.get_replica_ack_timeout_ms();
            pipeline.cmd("WAIT").arg(required_ack_count).arg(timeout_ms);
        }
        let mut values = self.connection.send_pipeline(&pipeline).await?;
        let replica_ack = match values.pop_if(|_| required_ack_count > 0) {
            Some(wait_reply) => self.handle_wait_reply(wait_reply),
            None => ReplicaAck::NotNeeded,
        };
        // Skip the reply to the `ASKING` before each command.
        let skip_count = usize::from(send_asking == SendAsking::Yes);
        let values = values.into_iter().skip(skip_count).step_by(skip_count + 1);
        let build_reply = |value| CallReply {
            value: Ok(value),
            replica_ack: replica_ack.clone(),
        };
        Ok(values.map(build_reply).collect())
    }

    /// Returns the timeout of `WAIT`, which must end well before the request times out.
    fn get_replica_ack_timeout_ms(&self) -> u64 {
        to_millis(MAX_REPLICA_ACK_TIMEOUT.min(self.request_timeout / 2))
    }

    /// Decodes the reply to `WAIT`, and closes the connection if an acknowledgement is missing.
    fn handle_wait_reply(&self, wait_reply: Value) -> ReplicaAck {
        let required_count = self.node_info.required_ack_count;
        let failure = match decode_value::<u32>(wait_reply) {
            Ok(ack_count) if ack_count >= required_count => return ReplicaAck::Acknowledged,
            Ok(ack_count) => Failure::from_outage(format!(
                "only {ack_count} of {required_count} replicas of {} acknowledged the write \
                 within {} ms",
                self.connection.get_address(),
                self.get_replica_ack_timeout_ms()
            )),
            Err(failure) if failure.kind == FailureKind::Denied => failure,
            Err(failure) => Failure::from_outage(failure),
        };
        // Fail the requests queued on this connection now: each would otherwise block until its own
        // `WAIT` timed out, one after another.
        self.connection.close_with_cause(&failure);
        ReplicaAck::Missing(failure.with_outcome_unknown(true))
    }
}

impl CallReply {
    fn is_script_missing(&self) -> bool {
        matches!(&self.value, Ok(Value::ServerError(error)) if error.code() == "NOSCRIPT")
    }

    /// Decodes the script's value. Fails if a required replica did not acknowledge the call.
    pub fn decode_acknowledged<T: redis::FromRedisValue>(self) -> Result<T, Failure> {
        match (decode_value(self.value?)?, self.replica_ack) {
            (_, ReplicaAck::Missing(failure)) => Err(failure),
            (value, _) => Ok(value),
        }
    }
}
