#![deny(warnings)]

use redis_lock_runtime::redis_lock;

#[redis_lock(throw = false)]
async fn trigger_warnings(unused: u8) {
    return;
    println!("unreachable");
}

fn main() {
    drop(trigger_warnings(1));
}
