//! A loopback proxy that makes every round trip a millisecond longer.
//!
//! It delays only the replies, which for any protocol is equivalent to half the delay each way.
//! It uses threads, because tokio's timers round to whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const REPLY_DELAY: Duration = Duration::from_millis(1);

/// Returns the proxy's URL. The proxy runs until the process exits.
pub fn start_proxy(redis_port: u16) -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("redis://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let _ = forward_connection(client, redis_port);
        }
    });
    Ok(url)
}

fn forward_connection(client: TcpStream, redis_port: u16) -> io::Result<()> {
    let redis = TcpStream::connect(("127.0.0.1", redis_port))?;
    client.set_nodelay(true)?;
    redis.set_nodelay(true)?;
    let (mut client_writer, mut redis_writer) = (client.try_clone()?, redis.try_clone()?);
    let (reply_sender, reply_receiver) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        read_chunks(client, |chunk| redis_writer.write_all(chunk).is_ok());
        redis_writer.shutdown(Shutdown::Both)
    });
    thread::spawn(move || {
        read_chunks(redis, |chunk| {
            reply_sender
                .send((Instant::now() + REPLY_DELAY, chunk.to_vec()))
                .is_ok()
        });
    });
    thread::spawn(move || {
        for (deliver_at, chunk) in reply_receiver {
            thread::sleep(deliver_at - Instant::now());
            client_writer.write_all(&chunk)?;
        }
        client_writer.shutdown(Shutdown::Both)
    });
    Ok(())
}

/// Reads until the stream ends or `forward_chunk` returns false.
fn read_chunks(mut reader: TcpStream, mut forward_chunk: impl FnMut(&[u8]) -> bool) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = reader.read(&mut buffer)
        && forward_chunk(&buffer[..length])
    {}
}
