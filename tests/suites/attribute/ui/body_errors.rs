use redis_lock_runtime::{Error, redis_lock};

#[redis_lock]
async fn mismatched_tail_expression() -> Result<u32, Error> {
    Ok("one")
}

#[redis_lock]
async fn mismatched_early_return(should_return_early: bool) -> Result<u32, Error> {
    if should_return_early {
        return 1;
    }
    Ok(2)
}

#[redis_lock]
async fn trailing_semicolon() -> Result<u32, Error> {
    Ok(1);
}

#[redis_lock]
async fn uses_generated_variable() -> Result<(), Error> {
    drop(call);
    Ok(())
}

fn main() {}
