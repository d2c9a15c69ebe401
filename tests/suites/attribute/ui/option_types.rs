use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(retry = "5")]
async fn quoted_integer() -> Result<(), Error> { Ok(()) }

#[redis_lock(lease_ms = 1.5)]
async fn fractional_lease() -> Result<(), Error> { Ok(()) }

#[redis_lock(throw = "false")]
async fn quoted_bool() -> Result<(), Error> { Ok(()) }

#[redis_lock(throw = cfg!(test))]
async fn computed_throw() -> Result<(), Error> { Ok(()) }

#[redis_lock(shared = 1)]
async fn numeric_shared() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = 7)]
async fn numeric_key() -> Result<(), Error> { Ok(()) }

#[redis_lock(once_per = 30)]
async fn numeric_schedule() -> Result<(), Error> { Ok(()) }

#[redis_lock(error_msg = 409)]
async fn numeric_message() -> Result<(), Error> { Ok(()) }

#[redis_lock(on_lost = "ignore")]
async fn unknown_on_lost() -> Result<(), Error> { Ok(()) }

#[redis_lock(or_else = "Err")]
async fn quoted_function() -> Result<(), Error> { Ok(()) }

#[redis_lock(or_else = async |error| Err(error))]
async fn async_function() -> Result<(), Error> { Ok(()) }

#[redis_lock(client = "redis://localhost")]
async fn url_as_client() -> Result<(), Error> { Ok(()) }

#[redis_lock(crate = "my locks")]
async fn invalid_crate_path() -> Result<(), Error> { Ok(()) }

fn main() {}
