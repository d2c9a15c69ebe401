#![allow(unused)]

use redis_lock_runtime::{Error, redis_lock};

struct Order { id: u64 }

#[redis_lock(key = "order:#id")]
async fn spring_variable(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(key = "'order:' + #order.id")]
async fn spring_concatenation(order: &Order) -> Result<(), Error> { Ok(()) }

#[redis_lock(key = ["all", "order:#{id}"])]
async fn spring_template(id: u64) -> Result<(), Error> { Ok(()) }

#[redis_lock(key = ["#idle:{id}", "{id:#x}", "{r#type}", format!("order#{id}")])]
async fn valid_hash_characters(id: u64, x: u8, r#type: u8) -> Result<(), Error> { Ok(()) }

fn main() {}
