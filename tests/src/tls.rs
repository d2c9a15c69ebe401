//! A private certificate authority, created for one test.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis_lock_runtime::testing::Server;
use tempfile::TempDir;

/// A directory with `ca.pem`, and `server` and `client` certificates as `NAME.pem` and `NAME.key`.
pub struct CertificateAuthority(TempDir);

impl CertificateAuthority {
    /// The server's certificate is for `127.0.0.1` and no other name.
    pub fn generate_certificates() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        let write_file =
            |name: &str, pem: String| fs::write(authority.get_path(name), pem).unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write_file("ca.pem", ca.pem());
        for (name, subject) in [("server", "127.0.0.1"), ("client", "client.test")] {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new([subject.to_owned()]).unwrap();
            write_file(
                &format!("{name}.pem"),
                params.signed_by(&key, &ca).unwrap().pem(),
            );
            write_file(&format!("{name}.key"), key.serialize_pem());
        }
        authority
    }

    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.0.path().join(file_name)
    }

    pub fn read_file(&self, file_name: &str) -> Vec<u8> {
        fs::read(self.get_path(file_name)).unwrap()
    }

    /// Returns the configuration that makes a node or a sentinel accept only TLS connections with
    /// a client certificate.
    pub fn build_server_config(&self) -> String {
        let [ca, cert, key] =
            ["ca.pem", "server.pem", "server.key"].map(|file| self.get_path(file));
        format!(
            "port 0\ntls-port {{port}}\ntls-replication yes\ntls-cluster yes\n\
             tls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n"
        )
    }
}

/// If `server` uses TLS, returns a client that presents the server's certificate, as its peers do.
pub(crate) fn create_peer_client(server: &Server) -> Option<redis::Client> {
    let config = fs::read_to_string(server.dir().join("server.conf")).ok()?;
    let read_setting_file = |setting: &str| {
        let path = config.lines().find_map(|line| line.strip_prefix(setting))?;
        fs::read(path.trim().trim_matches('"')).ok()
    };
    let certificates = redis::TlsCertificates {
        root_cert: Some(read_setting_file("tls-ca-cert-file")?),
        client_tls: Some(redis::ClientTlsConfig {
            client_cert: read_setting_file("tls-cert-file")?,
            client_key: read_setting_file("tls-key-file")?,
        }),
    };
    let url = format!("rediss://127.0.0.1:{}", server.port());
    Some(redis::Client::build_with_tls(url, certificates).unwrap())
}
