use redis_lock_runtime::redis_lock;

#[redis_lock(throw = false)]
async fn hold_rc_across_await() {
    let non_send_value = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(non_send_value);
}

fn assert_send(_: impl Send) {}

fn main() {
    assert_send(hold_rc_across_await());
}
