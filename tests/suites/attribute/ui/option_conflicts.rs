use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(retry = 0, wait_ms = 200)]
async fn wait_ms_with_zero_retry() -> Result<(), Error> { Ok(()) }

#[redis_lock(throw = true, or_else = Err)]
async fn throw_with_or_else() -> Result<(), Error> { Ok(()) }

#[redis_lock(min_hold_ms = 2000, max_hold_ms = 1000)]
async fn max_hold_below_min_hold() -> Result<(), Error> { Ok(()) }

#[redis_lock(timezone = "UTC")]
async fn timezone_without_once_per() -> Result<(), Error> { Ok(()) }

#[redis_lock(shared = true, permits = 2)]
async fn permits_with_shared() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "1m", permits = 2)]
async fn permits_with_once_per() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "1m", shared = true)]
async fn shared_with_once_per() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "1m", key = ["a", "b"])]
async fn key_list_with_once_per() -> Result<(), Error> { Ok(()) }

fn main() {}
