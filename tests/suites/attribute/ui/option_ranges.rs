use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(retry = -1)]
async fn negative_retry() -> Result<(), Error> { Ok(()) }

#[redis_lock(retry = 4_294_967_296)]
async fn retry_above_u32_max() -> Result<(), Error> { Ok(()) }

#[redis_lock(wait_ms = 0)]
async fn zero_wait() -> Result<(), Error> { Ok(()) }

#[redis_lock(lease_ms = 30)]
async fn lease_below_min() -> Result<(), Error> { Ok(()) }

#[redis_lock(lease_ms = 25 * 3600 * 1000)]
async fn lease_above_max() -> Result<(), Error> { Ok(()) }

#[redis_lock(min_hold_ms = 999_999_999_999_999_999_999_999_999_999_999_999_999_999)]
async fn literal_overflow() -> Result<(), Error> { Ok(()) }

#[redis_lock(min_hold_ms = 1 / 0)]
async fn division_by_zero() -> Result<(), Error> { Ok(()) }

#[redis_lock(max_hold_ms = 0)]
async fn zero_max_hold() -> Result<(), Error> { Ok(()) }

#[redis_lock(permits = 0)]
async fn zero_permits() -> Result<(), Error> { Ok(()) }

fn main() {}
