//! Makes the program's process group the foreground group of the controlling terminal.
//!
//! The transfer happens only after the program has been stopped by SIGTTIN or SIGTTOU. Until then,
//! this process's group stays in the foreground, because it may include a pager or the calling
//! script.

use std::fs::File;

use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// The controlling terminal. Dropping it returns this process's group to the foreground.
#[derive(Default)]
pub struct Terminal {
    device: Option<File>,
    is_foreground_requested: bool,
    /// The process group to which the foreground was transferred.
    foreground_group_id: Option<Pid>,
}

impl Terminal {
    pub fn request_foreground(&mut self) {
        self.device = File::open("/dev/tty").ok();
        self.is_foreground_requested = true;
    }

    pub fn is_foreground_transferred(&self) -> bool {
        self.foreground_group_id.is_some()
    }

    /// Returns whether this call moved `group_id` to the foreground. While this process's group is
    /// in the background, the request stays pending.
    pub fn transfer_foreground_if_requested(&mut self, group_id: Pid) -> bool {
        let is_transferred =
            self.is_foreground_requested && self.replace_foreground_group(getpgrp(), group_id);
        if is_transferred {
            self.is_foreground_requested = false;
            self.foreground_group_id = Some(group_id);
        }
        is_transferred
    }

    /// Sets the foreground group to `new_id` if it is `expected_id`. Returns whether it was set.
    fn replace_foreground_group(&self, expected_id: Pid, new_id: Pid) -> bool {
        self.device.as_ref().is_some_and(|device| {
            tcgetpgrp(device) == Ok(expected_id) && tcsetpgrp(device, new_id).is_ok()
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(group_id) = self.foreground_group_id {
            self.replace_foreground_group(group_id, getpgrp());
        }
    }
}
