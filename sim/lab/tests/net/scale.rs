//! Cost grows in proportion. It is counted in processor time, in a process that does nothing else.

use std::io::{self, IoSlice};
use std::time::Duration;

use lastorders::Kind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::*;

/// Ten times the work costs about ten times as much, or a hundred times if it is quadratic.
const MOST_GROWTH: f64 = 35.0;

/// Processor time, and the most memory so far in MB.
fn usage() -> (Duration, i64) {
    // SAFETY: zeroes are a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1_000);
    (
        time(usage.ru_utime) + time(usage.ru_stime),
        usage.ru_maxrss >> 10,
    )
}

fn assert_proportional(name: &str, size: usize, work: fn(usize)) {
    let [_warm_up, small, large] = [size / 100, size / 10, size].map(|size| {
        let before = usage().0;
        work(size);
        let (after, megabytes) = usage();
        println!(
            "{name}, {size}: {:.0?}, {megabytes} MB at most",
            after - before
        );
        after - before
    });
    assert!(large.div_duration_f64(small) < MOST_GROWTH, "{name}");
}

fn plain_run() -> lastorders::Lab {
    lab().runs(1).watchdog(secs(600))
}

/// All of them are open at once.
async fn open(count: usize) -> io::Result<(JoinSet<io::Result<()>>, Vec<TcpStream>)> {
    let (listener, mut dialers) = (TcpListener::bind(ANY_PORT).await?, JoinSet::new());
    let address = listener.local_addr()?;
    for _ in 0..count {
        dialers.spawn(async move {
            let mut stream = TcpStream::connect(address).await?;
            stream.write_u8(1).await?;
            stream.read_u8().await.map(drop)
        });
    }
    let mut accepted = Vec::new();
    while accepted.len() < count {
        accepted.push(listener.accept().await?.0);
    }
    Ok((dialers, accepted))
}

fn connections(count: usize) {
    always_finishes(plain_run(), move |_| async move {
        let (dialers, accepted) = open(count).await?;
        for mut stream in accepted {
            let byte = stream.read_u8().await?;
            stream.write_u8(byte).await?;
        }
        dialers.join_all().await.into_iter().collect()
    });
}

fn a_report_on_connections(count: usize) {
    let outcome = explore_server(plain_run(), move |_| async move {
        let (dialers, mut accepted) = open(count).await?;
        for stream in &mut accepted {
            stream.read_u8().await?;
        }
        dialers
            .join_all()
            .await
            .into_iter()
            .collect::<io::Result<()>>()
    });
    assert_only(&outcome, Kind::Hang);
}

fn bytes(count: usize) {
    always_finishes(plain_run(), move |_| async move {
        let (mut near, mut far) = connected(ANY_PORT).await?;
        let reader =
            tokio::spawn(async move { tokio::io::copy(&mut far, &mut tokio::io::sink()).await });
        let half = vec![0; count / 2];
        let mut pieces = &mut [IoSlice::new(&half), IoSlice::new(&half)][..];
        while !pieces.is_empty() {
            let size = near.write_vectored(pieces).await?;
            IoSlice::advance_slices(&mut pieces, size);
        }
        drop(near);
        assert_eq!(reader.await??, count as u64);
        Ok(())
    });
}

#[test]
#[ignore = "run by the other test here"]
fn child_that_measures() {
    assert_proportional("bytes", 100_000_000, bytes);
    assert_proportional("connections", 10_000, connections);
    assert_proportional("a report on connections", 3_000, a_report_on_connections);
}

#[test]
fn cost_grows_in_proportion() {
    let output = child("scale::child_that_measures")
        .arg("--nocapture")
        .output()
        .unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert_says(String::from_utf8_lossy(&output.stdout), "1 passed");
}
