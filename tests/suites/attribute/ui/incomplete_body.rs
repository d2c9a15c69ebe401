use redis_lock_runtime::redis_lock;

#[redis_lock(throw = false)]
async fn incomplete_field_access(name: String) {
    name.
}

fn main() {}
