//! TLS settings, and the creation of a `redis::Client` that applies them.

use redis::{ConnectionInfo, RedisResult};

use super::features::build_missing_feature_error;
use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    /// Whether the URL has a TLS scheme.
    pub is_enabled: bool,
    /// The root certificates to trust instead of the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// The client's certificate chain.
    pub cert_pem: Option<Vec<u8>>,
    /// The client's private key.
    pub key_pem: Option<Vec<u8>>,
}

impl TlsSettings {
    pub(super) fn validate(&self) -> Result<()> {
        if self.cert_pem.is_some() != self.key_pem.is_some() {
            return Err(Error::from_invalid_input(
                "tls_cert and tls_key must be set together",
            ));
        }
        if !self.is_enabled {
            if self.ca_pem.is_some() || self.cert_pem.is_some() {
                return Err(Error::from_invalid_input(
                    "TLS certificates are set, but the URL does not enable TLS; start it with \
                     rediss://",
                ));
            }
            return Ok(());
        }
        if !cfg!(feature = "tls") {
            return Err(build_missing_feature_error("a TLS URL", "tls"));
        }
        for (name, pem) in [("tls_ca", &self.ca_pem), ("tls_cert", &self.cert_pem)] {
            let has_certificate = |pem| String::from_utf8_lossy(pem).contains("BEGIN CERTIFICATE");
            if pem.as_deref().is_some_and(|pem| !has_certificate(pem)) {
                return Err(Error::from_invalid_input(format!(
                    "{name} contains no PEM certificate"
                )));
            }
        }
        // Creating a client parses the certificates without opening a connection.
        redis::IntoConnectionInfo::into_connection_info(("localhost", 6379))
            .and_then(|connection_info| self.create_client(connection_info))
            .map(drop)
            .map_err(|error| {
                Error::from_invalid_input(format!("invalid TLS certificates: {error}"))
            })
    }

    pub fn create_client(&self, connection_info: ConnectionInfo) -> RedisResult<redis::Client> {
        #[cfg(feature = "tls")]
        if self.is_enabled
            && let redis::ConnectionAddr::Tcp(host, port) = connection_info.addr().clone()
        {
            // rustls panics if several crypto providers are compiled in and none is the default.
            // `install_default` does not replace a provider that is already installed.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let address = redis::ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            };
            let identity = self.cert_pem.clone().zip(self.key_pem.clone());
            let certificates = redis::TlsCertificates {
                client_tls: identity.map(|(client_cert, client_key)| redis::ClientTlsConfig {
                    client_cert,
                    client_key,
                }),
                root_cert: self.ca_pem.clone(),
            };
            return redis::Client::build_with_tls(connection_info.set_addr(address), certificates);
        }
        redis::Client::open(connection_info)
    }
}
