//! The expansion refers to only the runtime crate, at the path in the `crate` option.

extern crate redis_lock_runtime as locks;

// Shadow these crates, as if the user did not depend on them under these names.
extern crate core as redis;
extern crate core as redis_lock_runtime;
extern crate core as tokio;
extern crate core as tracing;
extern crate tokio as executor;

mod framework {
    pub(crate) use locks as reexported;
}

#[locks::redis_lock(crate = "::locks", on_lost = "continue", throw = false)]
async fn use_renamed_crate() -> Option<String> {
    locks::current().map(|held| held.key().to_owned())
}

#[locks::redis_lock(crate = framework::reexported, key = "job:{id}", throw = false)]
async fn use_reexported_crate(id: u8) -> Option<String> {
    locks::current().map(|held| held.key().to_owned())
}

#[executor::test(crate = "executor")]
async fn expansion_needs_only_renamed_or_reexported_runtime() {
    let calls = async { [use_renamed_crate().await, use_reexported_crate(1).await] };
    let keys = locks::Client::in_memory().scope(calls).await;
    assert_eq!(
        keys.map(Option::unwrap),
        ["attribute_renamed::use_renamed_crate", "job:1"]
    );
}
