use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(lease_ms = std::time::Duration::from_secs(id))]
async fn duration_as_lease_ms(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(key = id)]
async fn numeric_key(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = id)]
async fn numeric_schedule(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(client = id)]
async fn numeric_client(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(shared = id)]
async fn numeric_shared(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(or_else = |_| "busy")]
async fn mismatched_fallback_type(id: u64) -> Result<(), Error> { Ok(()) }

fn main() {}
