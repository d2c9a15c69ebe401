use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(key = "order:{idd}")]
async fn unknown_variable(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:{id.number}")]
async fn unknown_field(id: u64) -> Result<(), Error> { Ok(()) }

fn main() {}
