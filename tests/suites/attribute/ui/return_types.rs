use redis_lock_runtime::{Error, redis_lock};

#[redis_lock]
async fn throw_with_unit() {}

#[redis_lock]
async fn throw_with_integer() -> u32 { 1 }

#[redis_lock]
async fn throw_with_option() -> Option<u32> { None }

#[redis_lock]
async fn throw_with_unconvertible_error() -> Result<(), String> { Ok(()) }

#[redis_lock(throw = false)]
async fn skip_with_integer() -> u32 { 1 }

#[redis_lock(throw = false)]
async fn skip_with_integer_result() -> Result<u32, Error> { Ok(1) }

#[redis_lock(throw = false)]
async fn skip_with_unconvertible_error() -> Result<(), String> { Ok(()) }

mod shadowed_result {
    pub struct Result<T, E>(pub T, pub Option<E>);

    #[redis_lock_runtime::redis_lock]
    async fn throw_with_custom_result() -> Result<(), super::Error> { Result((), None) }
}

fn main() {}
