//! A multiplexed connection that applies the request timeout and detects when it has closed.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, IntoConnectionInfo, Pipeline,
    ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo, RedisResult, Value,
};
use tokio_util::sync::CancellationToken;

use super::failure::Failure;
use crate::config::{Address, Credentials, Settings};
use crate::mutex::lock_mutex;

/// Published messages extend a request's timeout for at most this multiple of `request_timeout`.
const MAX_TIMEOUT_EXTENSION_FACTOR: u32 = 30;

/// Clones share one socket. A timeout or I/O error closes it and fails every request in flight.
#[derive(Clone)]
pub(crate) struct Connection {
    inner: MultiplexedConnection,
    address: Arc<Address>,
    close_token: CancellationToken,
    /// The failure that closed the connection. The other requests in flight report it too.
    close_cause: Arc<OnceLock<Failure>>,
    request_timeout: Duration,
    /// When the latest published message arrived.
    last_message_at: Arc<Mutex<Option<Instant>>>,
}

/// Receives the channel and the payload of each published message.
pub(crate) type MessageCallback = Box<dyn Fn(&[u8], &[u8]) + Send + Sync>;

impl Connection {
    /// Connects to `address`. Cancelling `close_token` closes the connection, and the connection
    /// cancels `close_token` when it fails.
    pub(super) async fn open(
        settings: &Settings,
        address: &Address,
        credentials: &Credentials,
        close_token: CancellationToken,
        on_message: Option<MessageCallback>,
    ) -> Result<Self, Failure> {
        let request_timeout = settings.get_request_timeout();
        let last_message_at = Arc::default();
        let connect_future = async {
            let connection_info = build_connection_info(address, credentials)?;
            let client = settings.tls.create_client(connection_info)?;
            let config = build_connection_config(
                close_token.clone(),
                Arc::clone(&last_message_at),
                on_message,
            );
            client
                .get_multiplexed_async_connection_with_config(&config)
                .await
        };
        let inner = tokio::time::timeout(request_timeout, connect_future)
            .await
            .unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()))
            .map_err(|error| {
                let failure = Failure::from(error);
                Failure::new(failure.kind, format!("{address}: {failure}"))
            })?;
        Ok(Self {
            inner,
            address: Arc::new(address.clone()),
            close_token,
            close_cause: Arc::default(),
            request_timeout,
            last_message_at,
        })
    }

    pub(super) fn get_address(&self) -> &Address {
        &self.address
    }

    /// Closes the connection, which fails every request in flight.
    pub fn close(&self) {
        self.close_token.cancel();
    }

    /// Closes the connection. Requests in flight fail as an outage with the message of `cause`.
    pub(super) fn close_with_cause(&self, cause: &Failure) {
        self.close_cause.get_or_init(|| Failure::from_outage(cause));
        self.close();
    }

    fn get_close_cause(&self) -> Failure {
        self.close_cause.get().cloned().unwrap_or_else(|| {
            Failure::from_outage(format!("the connection to {} closed", self.address))
        })
    }

    pub async fn wait_until_closed(&self) {
        self.close_token.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.close_token.is_cancelled()
    }

    /// Sends `command`. An error reply is returned as `Ok(Value::ServerError(_))`.
    pub async fn send_command(&self, command: &Cmd) -> Result<Value, Failure> {
        self.run_request(self.inner.clone().send_packed_command(command))
            .await
    }

    /// Sends `pipeline`. Each error reply is returned as a `Value::ServerError` element.
    pub async fn send_pipeline(&self, pipeline: &Pipeline) -> Result<Vec<Value>, Failure> {
        let mut inner = self.inner.clone();
        self.run_request(inner.send_packed_commands(pipeline, 0, pipeline.len()))
            .await
    }

    /// Sends `command` and decodes its reply. An error reply is returned as `Err`.
    pub async fn run_query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Failure> {
        decode_value(self.send_command(command).await?)
    }

    pub async fn subscribe(&self, channel: &str) -> Result<(), Failure> {
        self.run_request(self.inner.clone().subscribe(channel))
            .await
    }

    /// Runs `request` until it completes, it times out or the connection closes.
    ///
    /// If the connection is already closed, nothing is sent and the outcome is known. Any later
    /// failure has an unknown outcome, and closes the connection.
    async fn run_request<T>(
        &self,
        request: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Failure> {
        if self.is_closed() {
            return Err(self.get_close_cause());
        }
        let failure = tokio::select! {
            biased;
            result = request => match result {
                Ok(reply) => return Ok(reply),
                Err(error) => Failure::from(error),
            },
            () = self.wait_until_closed() => self.get_close_cause(),
            () = self.wait_for_request_timeout() => Failure::from_outage(format!(
                "no reply from {} within {:?} (request timeout, set by unavailable_after)",
                self.address, self.request_timeout
            )),
        };
        self.close_with_cause(&failure);
        Err(failure.with_outcome_unknown(true))
    }

    /// Waits for `request_timeout`, measured again from each published message that arrives.
    ///
    /// A reply queues behind the messages that were published before it. Closing the connection
    /// during such a burst would lose the messages that have not been read.
    async fn wait_for_request_timeout(&self) {
        let mut timeout_start = Instant::now();
        let extension_deadline =
            timeout_start + self.request_timeout * MAX_TIMEOUT_EXTENSION_FACTOR;
        loop {
            tokio::time::sleep_until((timeout_start + self.request_timeout).into()).await;
            match *lock_mutex(&self.last_message_at) {
                Some(message_at)
                    if timeout_start < message_at && message_at < extension_deadline =>
                {
                    timeout_start = message_at;
                }
                _ => return,
            }
        }
    }
}

/// Converts a reply to `T`, and an error reply to `Err`.
pub(crate) fn decode_value<T: FromRedisValue>(value: Value) -> Result<T, Failure> {
    Ok(redis::from_redis_value(value.extract_error()?)?)
}

fn build_connection_config(
    close_token: CancellationToken,
    last_message_at: Arc<Mutex<Option<Instant>>>,
    on_message: Option<MessageCallback>,
) -> AsyncConnectionConfig {
    let handle_push = move |push: PushInfo| {
        match (push.kind, push.data.as_slice(), &on_message) {
            // With RESP3 the `redis` crate reports a disconnection even while the connection is
            // idle. The next request is then never written to it, so its outcome is known.
            (PushKind::Disconnection, ..) => close_token.cancel(),
            (
                PushKind::Message,
                [Value::BulkString(channel), Value::BulkString(payload)],
                Some(on_message),
            ) => {
                *lock_mutex(&last_message_at) = Some(Instant::now());
                on_message(channel, payload);
            }
            _ => {}
        }
        Ok::<(), ()>(())
    };
    AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None)
        .set_push_sender(handle_push)
}

fn build_connection_info(
    address: &Address,
    credentials: &Credentials,
) -> RedisResult<redis::ConnectionInfo> {
    let mut redis_settings = RedisConnectionInfo::default()
        .set_protocol(ProtocolVersion::RESP3)
        .set_skip_set_lib_name()
        .set_db(credentials.db.into());
    if let Some(username) = &credentials.username {
        // The `redis` crate authenticates only if a password is set. Without the empty password,
        // the connection would silently use the `default` user instead of `username`.
        redis_settings = redis_settings.set_username(username).set_password("");
    }
    if let Some(password) = &credentials.password {
        redis_settings = redis_settings.set_password(password);
    }
    let connection_address = match address {
        Address::Tcp(host, port) => ConnectionAddr::Tcp(host.clone(), *port),
        Address::Unix(path) => ConnectionAddr::Unix(path.into()),
    };
    Ok(connection_address
        .into_connection_info()?
        .set_redis_settings(redis_settings)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}
