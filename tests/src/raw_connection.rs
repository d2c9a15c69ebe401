//! Reads and changes the state of Redis without the library.

use std::sync::Mutex;

use redis::{Connection, FromRedisValue, RedisResult};
use redis_lock_runtime::testing::Server;

use crate::wait::TEST_TIMEOUT;

/// A synchronous connection to one node. It connects on first use, and again after a failure.
pub struct RawConnection {
    client: redis::Client,
    connection: Mutex<Option<Connection>>,
}

impl RawConnection {
    pub fn from_url(url: &str) -> Self {
        Self {
            client: redis::Client::open(url).expect("url is a valid Redis URL"),
            connection: Mutex::default(),
        }
    }

    pub fn from_server(server: &Server) -> Self {
        #[cfg(feature = "tls")]
        if let Some(client) = crate::tls::create_peer_client(server) {
            let connection = Mutex::default();
            return Self { client, connection };
        }
        Self::from_url(&server.url())
    }

    /// Sends a command such as `&["GET", "lock:a"]`, and returns its reply.
    #[track_caller]
    pub fn run_query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_run_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Sends a command and discards its reply.
    #[track_caller]
    pub fn run_command(&self, command: &[&str]) {
        self.run_query::<redis::Value>(command);
    }

    pub fn try_run_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        self.send_command(redis::Cmd::new().arg(command))
    }

    /// Sends a command that has arguments other than text.
    pub fn send_command<T: FromRedisValue>(&self, command: &redis::Cmd) -> RedisResult<T> {
        let mut cached_connection = self.connection.lock().unwrap();
        if let Some(connection) = cached_connection.as_mut() {
            match command.query(connection) {
                // The server has closed the connection since the last command, so reconnect.
                Err(error) if error.is_connection_dropped() => {}
                Err(error) if error.is_io_error() => {
                    *cached_connection = None;
                    return Err(error);
                }
                result => return result,
            }
        }
        let connection = self.client.get_connection_with_timeout(TEST_TIMEOUT)?;
        connection.set_read_timeout(Some(TEST_TIMEOUT))?;
        command.query(cached_connection.insert(connection))
    }

    #[track_caller]
    pub fn get_string(&self, key: &str) -> Option<String> {
        self.run_query(&["GET", key])
    }

    #[track_caller]
    pub fn has_key(&self, key: &str) -> bool {
        self.run_query(&["EXISTS", key])
    }

    /// Returns the TTL in milliseconds: -1 if `key` has none, and -2 if it does not exist.
    #[track_caller]
    pub fn get_pttl(&self, key: &str) -> i64 {
        self.run_query(&["PTTL", key])
    }

    /// Returns the keys that match `pattern`, sorted.
    #[track_caller]
    pub fn list_keys(&self, pattern: &str) -> Vec<String> {
        let mut keys: Vec<String> = self.run_query(&["KEYS", pattern]);
        keys.sort();
        keys
    }

    /// Returns one field of `INFO`, or `None` if it is absent or the node does not reply.
    pub fn get_info_field(&self, field_name: &str) -> Option<String> {
        self.get_reply_field(&["INFO"], field_name)
    }

    /// Returns one field of a reply that consists of `name:value` lines.
    pub fn get_reply_field(&self, command: &[&str], field_name: &str) -> Option<String> {
        let text: String = self.try_run_query(command).ok()?;
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        let (_, value) = pairs.find(|(name, _)| *name == field_name)?;
        Some(value.to_owned())
    }
}
