//! An axum endpoint that returns 409 while an order is being paid, and never charges twice.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use redis_lock_runtime::testing::Server;
use redis_lock_runtime::{Error, redis_lock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

#[derive(Default)]
struct AppState {
    /// Simulates the database that all instances share.
    paid_order_ids: Mutex<HashSet<u64>>,
    charge_started: Notify,
}

/// A charge that has started must be recorded, so `on_lost = "continue"` keeps the function running
/// if the lease is lost.
#[redis_lock(
    key = "order:{id}",
    retry = 0,
    on_lost = "continue",
    error_msg = "This order is being paid, try again"
)]
async fn pay_order(state: Arc<AppState>, id: u64) -> Result<&'static str, Error> {
    // The lock prevents only concurrent calls. This check stops a later call from charging again.
    if state.paid_order_ids.lock().await.contains(&id) {
        return Ok("Already paid");
    }
    println!("server: charging the card for order {id}");
    state.charge_started.notify_one();
    sleep(Duration::from_secs(2)).await;
    state.paid_order_ids.lock().await.insert(id);
    Ok("Paid")
}

async fn handle_payment(
    State(state): State<Arc<AppState>>,
    Path(id): Path<u64>,
) -> (StatusCode, String) {
    // axum drops the handler's future if the client disconnects. A spawned task keeps running.
    match tokio::spawn(pay_order(state, id)).await {
        Ok(Ok(receipt)) => (StatusCode::OK, receipt.into()),
        Ok(Err(error)) if error.is_busy() => (StatusCode::CONFLICT, error.to_string()),
        Ok(Err(_)) => (StatusCode::SERVICE_UNAVAILABLE, "Try again later".into()),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, String::new()),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let redis_server = Server::try_start()?;
    redis_server.client().install()?;
    let state = Arc::<AppState>::default();
    let app = Router::new().route("/orders/{id}/pay", post(handle_payment));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app.with_state(Arc::clone(&state))).into_future());

    let first_connection = send_request(address).await?;
    state.charge_started.notified().await;
    drop(first_connection);
    println!("client: disconnects and retries");
    while read_response(send_request(address).await?).await? == "409" {
        sleep(Duration::from_millis(800)).await;
    }
    Ok(())
}

async fn send_request(address: SocketAddr) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    let request = "POST /orders/7/pay HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).await?;
    Ok(stream)
}

/// Prints the response, and returns its status code.
async fn read_response(mut stream: TcpStream) -> Result<String> {
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let status_code = response.split(' ').nth(1).unwrap_or_default();
    println!(
        "client: {status_code} {}",
        response.lines().last().unwrap_or_default()
    );
    Ok(status_code.to_owned())
}
