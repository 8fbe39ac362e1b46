//! Work that only the lab does, to see how its cost grows and how well it aims.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, io};

use lastorders::Sim;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, repeat, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const ANY_PORT: ([u8; 4], u16) = ([127, 0, 0, 1], 0);

async fn listen() -> io::Result<TcpListener> {
    TcpListener::bind(std::net::SocketAddr::from(ANY_PORT)).await
}

pub async fn closures(count: u64) {
    let nap = |millis| spawn_blocking(move || std::thread::sleep(Duration::from_millis(millis)));
    for closure in Vec::from_iter((1..=count).map(nap)) {
        closure.await.expect("no closure panics");
    }
}

pub async fn connections(count: u64) -> io::Result<()> {
    let (listener, mut open) = (listen().await?, Vec::new());
    for _ in 0..count {
        let mut near = TcpStream::connect(listener.local_addr()?).await?;
        let mut far = listener.accept().await?.0;
        near.write_u8(1).await?;
        far.read_u8().await?;
        open.push((near, far));
    }
    Ok(())
}

pub async fn bulk(megabytes: u64) -> io::Result<()> {
    let listener = listen().await?;
    let mut near = TcpStream::connect(listener.local_addr()?).await?;
    tokio::spawn(async move { copy(&mut repeat(0).take(megabytes << 20), &mut near).await });
    copy(&mut listener.accept().await?.0, &mut sink())
        .await
        .map(drop)
}

pub async fn files(count: u64) -> io::Result<()> {
    fs::create_dir("files")?;
    for nth in 0..count {
        fs::write(format!("files/{nth}"), [0; 100])?;
    }
    fs::read_dir("files")?.try_for_each(|entry| fs::read(entry?.path()).map(drop))
}

pub async fn read_through(path: PathBuf) -> io::Result<()> {
    let mut file = io::BufReader::with_capacity(1 << 20, fs::File::open(path)?);
    io::copy(&mut file, &mut io::sink()).map(drop)
}

pub fn child(order: &str) -> io::Result<()> {
    let output = Command::new(std::env::current_exe()?).arg(order).output()?;
    assert_eq!(output.stdout, b"null\n");
    Ok(())
}

pub async fn leak(sim: Sim, ticks: bool) {
    let nap = if ticks {
        Duration::from_millis(10)
    } else {
        Duration::MAX
    };
    sim.server("server", |_| async move {
        tokio::spawn(async move {
            loop {
                sleep(nap).await;
            }
        });
    });
}

/// Fails if the stop comes while every worker is inside its 5 ms window. Undisturbed, the windows
/// open 10 ms apart, so it takes stalls that bring them all together.
pub async fn windows(sim: Sim, windows: u64, noise: u64) {
    for nth in 0..noise {
        sim.client("noise", async move {
            for _ in 0..3 {
                sleep(Duration::from_millis(1 + nth % 20)).await;
            }
        });
    }
    sim.server("server", |stop| async move {
        let inside = Arc::new(AtomicU64::new(0));
        let workers = Vec::from_iter((1..=windows).map(|nth| {
            let inside = inside.clone();
            tokio::spawn(async move {
                sleep(Duration::from_millis(10 * nth)).await;
                inside.fetch_add(1, SeqCst);
                sleep(Duration::from_millis(5)).await;
                inside.fetch_sub(1, SeqCst);
            })
        }));
        stop.await;
        assert!(inside.load(SeqCst) < windows);
        for worker in workers {
            worker.await.expect("no worker panics");
        }
    });
}
