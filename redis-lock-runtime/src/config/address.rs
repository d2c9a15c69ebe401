//! The network address of a server, and its parsing.

use std::fmt;
use std::net::Ipv6Addr;

use super::values::is_hostname_char;
use crate::error::{Error, Result};

/// The address that a server listens on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Address {
    /// A host and a port.
    Tcp(String, u16),
    /// The path of a Unix domain socket.
    Unix(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}

/// Parses a comma-separated list of `host[:port]`.
pub(super) fn parse_address_list(text: &str, default_port: u16) -> Result<Vec<Address>> {
    text.split(',')
        .map(|address| parse_address(address.trim(), default_port))
        .collect()
}

/// Parses `host[:port]`.
pub(super) fn parse_address(text: &str, default_port: u16) -> Result<Address> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
        None => (text, Some(default_port)),
    };
    let port = port
        .ok_or_else(|| Error::from_invalid_input("the port must be an integer from 1 to 65535"))?;
    match host.strip_circumfix('[', ']') {
        Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => Ok(Address::Tcp(ip.to_owned(), port)),
        None if !host.is_empty() && host.chars().all(is_hostname_char) => {
            Ok(Address::Tcp(host.to_ascii_lowercase(), port))
        }
        _ => Err(Error::from_invalid_input(
            "the host must be a hostname, an IPv4 address or an IPv6 address in brackets",
        )),
    }
}
