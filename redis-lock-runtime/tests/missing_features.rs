//! Tests the errors for disabled Cargo features.
//!
//! Run with `--no-default-features --features testing`.
#![cfg(all(
    feature = "testing",
    not(any(feature = "tls", feature = "sentinel", feature = "cluster"))
))]

use std::assert_matches;

use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Client, Error};

#[tokio::test]
async fn deployment_error_names_required_disabled_feature() {
    let get_build_error = |url| Client::builder(url).build().unwrap_err();
    let cluster_node = Server::with_args(["--cluster-enabled", "yes"]);
    for (error, expected_text) in [
        (get_build_error("rediss://127.0.0.1"), "`tls` feature"),
        (
            get_build_error("redis+sentinel://127.0.0.1/locks"),
            "`sentinel` feature",
        ),
        (
            cluster_node.client().ping().await.unwrap_err(),
            "`cluster` feature",
        ),
    ] {
        assert_matches!(&error, Error::Invalid { reason } if reason.contains(expected_text));
    }
}
