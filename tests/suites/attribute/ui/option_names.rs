use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(retries = 5)]
async fn unknown_option() -> Result<(), Error> { Ok(()) }

#[redis_lock(retry = 1, retry = 2)]
async fn duplicate_option() -> Result<(), Error> { Ok(()) }

#[redis_lock(shared)]
async fn missing_assignment() -> Result<(), Error> { Ok(()) }

#[redis_lock(retry =, throw = true)]
async fn missing_value() -> Result<(), Error> { Ok(()) }

#[redis_lock("orders")]
async fn positional_option() -> Result<(), Error> { Ok(()) }

#[redis_lock(retry = 1 throw = true)]
async fn missing_comma() -> Result<(), Error> { Ok(()) }

fn main() {}
