//! Delays one request or reply until the test delivers or discards it.

use tokio::sync::oneshot;

use crate::wait::run_with_timeout;

/// One direction of a round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Request,
    Reply,
}

/// Delays one message, and the later messages in its direction on its connection, as TCP would.
#[must_use = "dropping an interceptor discards the intercepted message"]
pub struct Interceptor {
    match_receiver: oneshot::Receiver<Vec<u8>>,
    delivery_sender: oneshot::Sender<()>,
}

/// The proxy's end of an [`Interceptor`].
pub(super) struct InterceptRule {
    pub direction: Direction,
    pub substring: String,
    match_sender: oneshot::Sender<Vec<u8>>,
    delivery_receiver: oneshot::Receiver<()>,
}

pub(super) fn create_interceptor(
    direction: Direction,
    substring: &str,
) -> (Interceptor, InterceptRule) {
    let (match_sender, match_receiver) = oneshot::channel();
    let (delivery_sender, delivery_receiver) = oneshot::channel();
    let rule = InterceptRule {
        direction,
        substring: substring.to_owned(),
        match_sender,
        delivery_receiver,
    };
    (
        Interceptor {
            match_receiver,
            delivery_sender,
        },
        rule,
    )
}

impl Interceptor {
    /// Waits until a message is intercepted, and returns a copy of it. Call this at most once.
    pub async fn wait_for_match(&mut self) -> Vec<u8> {
        let message = run_with_timeout("an intercepted message", &mut self.match_receiver).await;
        message.expect("the connection closed before a message was intercepted")
    }

    /// Forwards the message. A request reaches Redis even if its sender has disconnected since.
    pub fn deliver_message(self) {
        let _ = self.delivery_sender.send(());
    }

    /// Discards the message and closes its connection.
    pub fn discard_message(self) {}
}

impl InterceptRule {
    /// Reports `message` to the test. Returns whether the test delivers it.
    pub async fn wait_for_decision(self, message: &[u8]) -> bool {
        let _ = self.match_sender.send(message.to_vec());
        self.delivery_receiver.await.is_ok()
    }
}
