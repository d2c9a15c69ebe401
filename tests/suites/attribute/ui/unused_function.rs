#![deny(dead_code)]

#[redis_lock_runtime::redis_lock(throw = false)]
async fn never_called() {}

fn main() {}
