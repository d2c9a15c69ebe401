use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(once_per = "0 0 0 30 2 ?")]
async fn never_fires() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "0 */90 * * * ?")]
async fn step_too_large() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "0 24 * * *")]
async fn hour_out_of_range() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "30")]
async fn missing_unit() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = "@daily", timezone = "Asia/Shangai")]
async fn unknown_zone() -> Result<(), Error> { Ok(()) }

fn main() {}
