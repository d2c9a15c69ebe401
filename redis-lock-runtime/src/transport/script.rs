//! Lua scripts, and the commands that call them.

use std::sync::OnceLock;

use redis::{Arg, Cmd};

pub(crate) struct Script {
    source: &'static str,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Self {
        let hash = OnceLock::new();
        Self { source, hash }
    }

    /// Starts an `EVALSHA` command. The caller appends `key_count` keys and then the arguments.
    pub fn build_call(&'static self, key_count: usize) -> ScriptCall {
        let compute_hash = || redis::Script::new(self.source).get_hash().to_owned();
        let mut command = Cmd::with_capacity(8 + 2 * key_count, 128 + 64 * key_count);
        command
            .arg("EVALSHA")
            .arg(self.hash.get_or_init(compute_hash))
            .arg(key_count);
        ScriptCall {
            script: self,
            command,
        }
    }
}

#[derive(Clone)]
pub(crate) struct ScriptCall {
    script: &'static Script,
    pub command: Cmd,
}

impl ScriptCall {
    pub fn add_arg(mut self, arg: impl redis::ToRedisArgs) -> Self {
        self.command.arg(arg);
        self
    }

    /// Returns this call as `EVAL`, for a server that has not cached the script. `EVAL` caches it.
    pub(super) fn to_eval_command(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.script.source);
        // Skip `EVALSHA` and the hash.
        for arg in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = arg {
                command.arg(bytes);
            }
        }
        command
    }
}

/// Builds a [`Script`] by concatenating Lua files in the given order.
macro_rules! lua {
    ($($file:literal),+) => { $crate::transport::Script::new(concat!($(include_str!($file)),+)) };
}
pub(crate) use lua;
