use redis_lock_runtime::{Error, redis_lock};

#[redis_lock(key = "")]
async fn empty_key() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "~rl:{id}")]
async fn reserved_prefix() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:{id")]
async fn unmatched_opening_brace() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:id}")]
async fn unmatched_closing_brace() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:{}")]
async fn empty_placeholder() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:{0}")]
async fn positional_placeholder() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "order:{id + 1}")]
async fn arithmetic_placeholder() -> Result<(), Error> { Ok(()) }

#[redis_lock(key = [])]
async fn empty_key_list() -> Result<(), Error> { Ok(()) }

fn main() {}
