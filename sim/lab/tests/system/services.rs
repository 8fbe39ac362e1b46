//! Real services, which a run reaches only by consent.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use lastorders::{Kind, Lab, Outcome, Profile, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::*;

/// Echoes each line after a real delay. Also returns how many connections it has had.
fn echo_service(delay: Duration) -> (SocketAddr, Arc<AtomicU64>) {
    let (listener, count) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(AtomicU64::new(0)),
    );
    let both = (listener.local_addr().unwrap(), count.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            count.fetch_add(1, SeqCst);
            std::thread::spawn(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    std::thread::sleep(delay);
                    let _ = (&stream).write_all(line.as_bytes());
                }
            });
        }
    });
    both
}

async fn ask(service: SocketAddr) -> io::Result<u8> {
    let mut stream = TcpStream::connect(service).await?;
    stream.write_all(b"x\n").await?;
    stream.read_u8().await
}

fn ask_within(lab: Lab, service: SocketAddr, limit: Duration) -> Outcome {
    lab.explore(move |sim: Sim| async move {
        sim.server("app", |_| async move {
            timeout(limit, ask(service))
                .await?
                .map(|reply| assert_eq!(reply, b'x'))
        });
    })
}

#[test]
fn nothing_real_is_reached_without_consent() {
    let ((service, connections), (other, _)) = (echo_service(ms(0)), echo_service(ms(0)));
    let outcome = ask_within(lab().runs(3).allow_service(other), service, secs(5));
    assert_says(assert_only(&outcome, Kind::Panic), "Connection refused");
    assert_eq!(connections.load(SeqCst), 0);
}

#[test]
fn the_clock_waits_for_a_reply() {
    let (service, connections) = echo_service(ms(20));
    let outcome = ask_within(
        lab().runs(10).profile(Profile::Calm).allow_service(service),
        service,
        ms(1),
    );
    assert!(outcome.findings().is_empty(), "{outcome}");
    assert_says(outcome.to_string(), "its own state was outside the lab");
    assert_eq!(connections.load(SeqCst), 10);
}

#[test]
fn a_second_reply_that_the_clock_outruns_is_no_hang() {
    let (service, _) = echo_service(ms(100));
    let lab = lab().runs(2).profile(Profile::Calm).allow_service(service);
    let outcome = lab.explore(move |sim: Sim| async move {
        sim.server("app", |_| async move {
            let mut stream = TcpStream::connect(service).await?;
            stream.write_all(b"x\ny\n").await?;
            let mut replies = [0; 2];
            // Its timer lets the clock run on.
            timeout(secs(100_000), stream.read_exact(&mut replies))
                .await?
                .map(drop)
        });
    });
    assert!(outcome.findings().is_empty(), "{outcome}");
}

#[test]
fn a_late_reply_is_searched_and_shrunk_from_its_recording() {
    let (service, connections) = echo_service(ms(0));
    let outcome = ask_within(
        lab()
            .runs(30)
            .allow_service(format!("localhost:{}", service.port())),
        service,
        ms(5),
    );
    assert_only(&outcome, Kind::Panic);
    assert!(outcome.findings()[0].failing_runs() < 30, "{outcome}");
    assert!(connections.load(SeqCst) <= 30);
}

#[test]
fn a_service_that_is_down_gives_no_verdict() {
    // It keeps the port, and does not listen on it.
    let holder = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    holder
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let service = holder.local_addr().unwrap().as_socket().unwrap();
    let outcome = ask_within(lab().runs(1).allow_service(service), service, secs(5));
    assert_says(
        assert_only(&outcome, Kind::Uncontrolled),
        "cannot be reached",
    );
}

#[test]
#[should_panic = "Write it as HOST:PORT"]
fn an_address_with_no_port_is_refused() {
    let _ = lab().allow_service("localhost").explore(|_: Sim| async {});
}
