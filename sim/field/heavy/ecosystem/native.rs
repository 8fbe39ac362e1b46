//! The faults that the trials find, each shown without the lab. A test passes while its fault is there.

#[allow(dead_code, reason = "r2d2 has no fault to show")]
mod parts;
mod stale;

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use kameo::actor::Spawn;
use tokio::task::yield_now;

use crate::parts::{Database, Saver};

#[tokio::test]
async fn deadpool_keeps_a_connection_open_in_a_closed_pool() {
    let (open, database) = Database::new();
    let pool = deadpool::managed::Pool::<Database>::builder(database);
    let pool = pool.max_size(1).build().unwrap();
    let (connection, own) = (pool.get().await.unwrap(), pool.clone());
    let waiter = tokio::spawn(async move { own.get().await.is_ok() });
    yield_now().await;
    drop(connection);
    pool.close();
    assert!(!waiter.await.unwrap());
    assert_eq!((pool.status().size, Arc::strong_count(&open) - 1), (1, 1));
}

#[tokio::test]
async fn mobc_counts_a_cancelled_waiter_for_ever() {
    let pool = mobc::Pool::builder().max_open(1).build(Database::default());
    let connection = pool.get().await.unwrap();
    assert!(pool.get_timeout(Duration::from_millis(1)).await.is_err());
    drop(connection);
    drop(pool.get().await.unwrap());
    assert_eq!(pool.state().await.wait_count, 1);
}

/// The window is a few instructions, so this goes on until it is hit.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[should_panic(expected = "subtract with overflow")]
async fn mobc_counts_fewer_than_no_connections_in_use() {
    let pool = stale::pool();
    let own = pool.clone();
    tokio::spawn(async move { while own.get().await.is_ok() {} });
    loop {
        pool.state().await;
    }
}

#[tokio::test(start_paused = true)]
async fn kameo_says_that_an_actor_has_shut_down_before_it_has_cleaned_up() {
    let has_saved = Arc::new(AtomicBool::new(false));
    let actor = Saver::spawn(Saver(has_saved.clone()));
    actor.stop_gracefully().await.unwrap();
    actor.wait_for_shutdown().await;
    assert!(!has_saved.load(SeqCst));
}

#[test]
fn tiny_http_neither_answers_nor_closes_a_connection_once_it_is_dropped() {
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: app\r\n\r\n";
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let mut client = std::net::TcpStream::connect(server.server_addr().to_ip().unwrap()).unwrap();
    client.write_all(REQUEST).unwrap();
    let response = tiny_http::Response::from_string("done");
    server.recv().unwrap().respond(response).unwrap();
    let (mut reply, mut byte) = (Vec::new(), [0]);
    while !reply.ends_with(b"done") {
        client.read_exact(&mut byte).unwrap();
        reply.extend(byte);
    }
    drop(server);
    client.write_all(REQUEST).unwrap();
    client
        .set_read_timeout(Some(Duration::from_secs(7)))
        .unwrap();
    assert_eq!(
        client.read(&mut byte).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}
