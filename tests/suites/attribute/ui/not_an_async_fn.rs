use redis_lock_runtime::redis_lock;

#[redis_lock(throw = false)]
fn sync_function() {}

#[redis_lock(throw = false)]
const fn const_function() {}

#[redis_lock]
struct Orders;

trait Job {
    #[redis_lock(throw = false)]
    async fn run(&self);
}

#[redis_lock(throw = false)]
fn statement_before_future() -> std::pin::Pin<Box<dyn Future<Output = ()>>> {
    println!("unlocked");
    Box::pin(async move {})
}

#[tokio::main]
#[redis_lock(throw = false)]
async fn below_tokio_main() {}

// The macro emits each rejected item unchanged, so these uses cause no further errors.
fn main() {
    let _ = (sync_function(), const_function(), Orders, statement_before_future(), below_tokio_main());
}
