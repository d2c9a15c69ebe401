mod jobs {
    #[redis_lock_runtime::redis_lock(throw = false)]
    pub async unsafe fn unsafe_function() {}

    #[deprecated = "preserved"]
    #[redis_lock_runtime::redis_lock(throw = false)]
    pub async fn deprecated_function() {}
}

#[deny(deprecated)]
fn main() {
    drop(jobs::unsafe_function());
    drop(jobs::deprecated_function());
}
