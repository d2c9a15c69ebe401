//! Selects a port for a server, and keeps it reserved across restarts.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The candidate ports, and the cluster bus port 10,000 above each, are below the operating
/// system's ephemeral port range. An outgoing connection could otherwise bind the port of a stopped
/// server.
const MIN_PORT: u16 = 12_000;
const PORT_COUNT: u16 = 10_000;

/// The offset from `MIN_PORT` of the next candidate, modulo `PORT_COUNT`.
///
/// Ports are tried sequentially from a random offset, so that a port is reused only after all the
/// others. A client can outlive its server, and would treat a new server on that port as a restart.
static NEXT_PORT_OFFSET: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(RandomState::new().hash_one(()) % u64::from(PORT_COUNT)));

/// A port that no other `Server` selects, in this process or any other.
#[derive(Debug)]
pub(super) struct ReservedPort {
    number: u16,
    /// Binding the UDP port reserves `number`, and leaves the TCP port available to Redis.
    _reservation: UdpSocket,
}

impl ReservedPort {
    pub(super) fn reserve() -> io::Result<Self> {
        for _ in 0..PORT_COUNT {
            let offset = NEXT_PORT_OFFSET.fetch_add(1, Ordering::Relaxed) % u64::from(PORT_COUNT);
            let number = MIN_PORT + offset as u16;
            match UdpSocket::bind((Ipv4Addr::LOCALHOST, number)) {
                Ok(_reservation) => {
                    return Ok(Self {
                        number,
                        _reservation,
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other(format!(
            "all {PORT_COUNT} loopback ports starting at {MIN_PORT} are in use"
        )))
    }

    pub(super) fn get_number(&self) -> u16 {
        self.number
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::ReservedPort;

    #[test]
    fn released_ports_are_not_reused_within_1000_reservations() {
        let port_numbers = (0..1000).map(|_| ReservedPort::reserve().unwrap().get_number());
        assert_eq!(port_numbers.collect::<HashSet<_>>().len(), 1000);
    }
}
