//! Eight common kinds of flaky test. Each is made twice: as it is found, and repaired.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

macro_rules! twins {
    ($($name:ident: $flavor:literal,)*) => {
        mod flaky {
            $(#[tokio::test(flavor = $flavor)]
            async fn $name() {
                super::$name(false).await;
            })*
        }

        mod repaired {
            $(#[tokio::test(flavor = $flavor)]
            async fn $name() {
                super::$name(true).await;
            })*
        }
    };
}

twins! {
    sleep_for_a_wait: "current_thread",
    connect_before_listen: "multi_thread",
    lost_notify_waiters: "multi_thread",
    hash_order: "current_thread",
    select_branch: "current_thread",
    result_read_early: "multi_thread",
    probe_timer: "current_thread",
    port_reused: "multi_thread",
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn sleep_for_a_wait(is_repaired: bool) {
    let (flush, mut flushed) = mpsc::unbounded_channel();
    let writer = tokio::task::spawn_blocking(move || {
        std::thread::sleep(ms(5));
        flush.send("line")
    });
    match is_repaired {
        true => drop(writer.await),
        false => sleep(ms(15)).await,
    }
    assert_eq!(flushed.try_recv(), Ok("line"));
}

async fn connect_before_listen(is_repaired: bool) {
    let (_, address) = listen().await;
    let (listening, is_listening) = oneshot::channel();
    tokio::spawn(async move {
        let listener = TcpListener::bind(address).await.unwrap();
        let _ = listening.send(());
        listener.accept().await
    });
    match is_repaired {
        true => is_listening.await.unwrap(),
        false => sleep(ms(5)).await,
    }
    TcpStream::connect(address).await.unwrap();
}

async fn lost_notify_waiters(is_repaired: bool) {
    let ready = Arc::new(Notify::new());
    let early = is_repaired.then(|| ready.notified());
    let theirs = ready.clone();
    tokio::spawn(async move { theirs.notify_waiters() });
    early.unwrap_or_else(|| ready.notified()).await;
}

async fn hash_order(is_repaired: bool) {
    let load: HashMap<_, _> = (0..20).map(|replica| (replica, 0)).collect();
    let mut idle: Vec<_> = load.into_keys().collect();
    if is_repaired {
        idle.sort();
    }
    assert_ne!(idle[0], 19, "the spare was chosen first");
}

async fn select_branch(is_repaired: bool) {
    let (send, mut orders) = mpsc::unbounded_channel();
    let (close, closed) = oneshot::channel();
    send.send("pint").unwrap();
    close.send(()).unwrap();
    let served = tokio::select! {
        order = orders.recv() => order,
        _ = closed => orders.try_recv().ok().filter(|_| is_repaired),
    };
    assert_eq!(served, Some("pint"));
}

async fn result_read_early(is_repaired: bool) {
    let total = Arc::new(AtomicU32::new(0));
    let (done, is_done) = oneshot::channel();
    let theirs = total.clone();
    let task = tokio::spawn(async move {
        done.send(()).unwrap();
        theirs.store(42, SeqCst);
    });
    is_done.await.unwrap();
    if is_repaired {
        task.await.unwrap();
    }
    assert_eq!(total.load(SeqCst), 42);
}

async fn probe_timer(is_repaired: bool) {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await?;
        sleep(ms(2)).await;
        stream.write_u8(2).await
    });
    let probe = async { TcpStream::connect(address).await?.read_u8().await };
    let version = match is_repaired {
        true => probe.await,
        false => timeout(ms(50), probe).await.unwrap_or(Ok(1)),
    };
    assert_eq!(version.unwrap(), 2, "it fell back to the old protocol");
}

async fn port_reused(is_repaired: bool) {
    let (listener, address) = listen().await;
    let server = tokio::spawn(async move { listener.accept().await });
    server.abort();
    match is_repaired {
        true => drop(server.await),
        false => sleep(ms(5)).await,
    }
    TcpListener::bind(address).await.unwrap();
}
