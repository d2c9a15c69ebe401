//! TLS with a private certificate authority and client certificates.

use redis_lock_runtime::{Client, ClientBuilder};
use redis_lock_tests::{
    CertificateAuthority, Deployment, Fixture, Topology, assert_invalid, assert_unavailable,
};

use super::support::{
    CLUSTER, SENTINEL, acquire_and_release, assert_contains, assert_locks_and_jobs_work,
    assert_timers_work, create_client_from_url,
};

/// Starts `topology` with TLS on every node and sentinel. The fixture's own clients do not use TLS,
/// so build clients from [`get_tls_url`].
fn start_with_tls(topology: Topology, authority: &CertificateAuthority) -> Fixture {
    let config = authority.build_server_config();
    Fixture::from_deployment(Deployment::start_with_configs(topology, &config, &config))
}

fn get_tls_url(fixture: &Fixture) -> String {
    fixture.get_url().replacen("redis", "rediss", 1)
}

fn create_builder_with_ca(url: &str, authority: &CertificateAuthority) -> ClientBuilder {
    Client::builder(url).tls_ca(authority.read_file("ca.pem"))
}

fn add_client_identity(builder: ClientBuilder, authority: &CertificateAuthority) -> ClientBuilder {
    builder.tls_identity(
        authority.read_file("client.pem"),
        authority.read_file("client.key"),
    )
}

#[tokio::test]
async fn url_settings_configure_private_ca_and_client_certificate() {
    let authority = CertificateAuthority::generate_certificates();
    let fixture = start_with_tls(Topology::Standalone, &authority);
    let [ca_path, cert_path, key_path] = ["ca.pem", "client.pem", "client.key"]
        .map(|file_name| authority.get_path(file_name).display().to_string());
    let url = get_tls_url(&fixture).replace("rediss:", "valkeys:");
    let client = create_client_from_url(format!(
        "{url}?tls_ca={ca_path}&tls_cert={cert_path}&tls_key={key_path}"
    ));
    tokio::join!(
        assert_locks_and_jobs_work(&client),
        assert_timers_work(&client)
    );
}

async fn assert_locks_follow_failover_over_tls(topology: Topology) {
    let authority = CertificateAuthority::generate_certificates();
    let fixture = start_with_tls(topology, &authority);
    let builder = create_builder_with_ca(&get_tls_url(&fixture), &authority);
    let client = add_client_identity(builder, &authority).build().unwrap();
    assert_eq!(client.ping().await.unwrap().replicas, 1);
    let guard = client.lock("job").acquire().await.unwrap();

    let old_primary_port = fixture.deployment.find_primary("lock:job").port();
    let new_primary_port = fixture.deployment.fail_over(old_primary_port);
    guard.release().await.unwrap();
    let _guard = client.lock("job").wait_forever().acquire().await.unwrap();
    let new_primary = fixture.deployment.connect_to_node(new_primary_port);
    assert!(new_primary.has_key("lock:job"));
}

#[tokio::test]
async fn locks_follow_failover_over_tls_under_sentinel() {
    assert_locks_follow_failover_over_tls(SENTINEL).await;
}

#[tokio::test]
async fn locks_follow_failover_over_tls_in_cluster() {
    assert_locks_follow_failover_over_tls(CLUSTER).await;
}

#[tokio::test]
async fn certificate_verification_failure_is_reported_as_cause() {
    let authority = CertificateAuthority::generate_certificates();
    let unrelated_authority = CertificateAuthority::generate_certificates();
    let fixture = start_with_tls(Topology::Standalone, &authority);
    let url = get_tls_url(&fixture);
    let wrong_ca_builder = create_builder_with_ca(&url, &unrelated_authority);
    let wrong_host_builder =
        create_builder_with_ca(&url.replace("127.0.0.1", "localhost"), &authority);
    let no_identity_builder = create_builder_with_ca(&url, &authority);
    for builder in [
        add_client_identity(wrong_ca_builder, &authority),
        add_client_identity(wrong_host_builder, &authority),
        no_identity_builder,
    ] {
        let message = assert_unavailable(acquire_and_release(&builder.build().unwrap()).await);
        // The fragment matches both "certificate" and "Certificate".
        assert_contains(&message, "ertificate");
    }
}

#[test]
fn invalid_tls_settings_are_rejected_before_connecting() {
    let authority = CertificateAuthority::generate_certificates();
    let create_builder = |scheme| Client::builder(format!("{scheme}://127.0.0.1"));
    let missing_path = authority.get_path("missing");
    let missing_file_url = format!("rediss://127.0.0.1?tls_ca={}", missing_path.display());
    for (builder, expected_fragment) in [
        (
            create_builder("rediss").tls_identity(authority.read_file("client.pem"), ""),
            "invalid TLS certificates",
        ),
        (
            create_builder("rediss").tls_ca("ca.pem"),
            "tls_ca contains no PEM",
        ),
        (
            add_client_identity(create_builder("redis"), &authority),
            "start it with rediss://",
        ),
        (Client::builder(missing_file_url), "cannot read the file"),
    ] {
        assert_contains(&assert_invalid(builder.build()), expected_fragment);
    }
}
