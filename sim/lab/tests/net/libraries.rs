//! tokio, std, mio and socket2, under latency, short transfers and stalls.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::thread;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};

use crate::support::*;

/// More than both of a stream's buffers hold.
const LARGE: usize = 300_000;

async fn echo(stream: impl AsyncReadExt + AsyncWriteExt) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    tokio::io::copy(&mut reader, &mut writer).await.map(drop)
}

fn blocking_echo(listener: std::net::TcpListener) -> thread::JoinHandle<io::Result<u64>> {
    thread::spawn(move || {
        let mut stream = listener.accept()?.0;
        io::copy(&mut stream.try_clone()?, &mut stream)
    })
}

async fn assert_echoes(stream: impl AsyncReadExt + AsyncWriteExt) -> io::Result<()> {
    let ((mut reader, mut writer), mut heard) = (tokio::io::split(stream), Vec::new());
    let say = async {
        writer.write_all(&pattern(1_000)).await?;
        writer.shutdown().await
    };
    tokio::try_join!(say, reader.read_to_end(&mut heard))?;
    assert_eq!(heard, pattern(1_000));
    Ok(())
}

#[test]
fn halves_in_different_tasks() {
    for (address, parallel) in [(ANY_PORT, false), ("[::1]:0", true)] {
        always_finishes(lab().runs(30).parallel(parallel), move |_| async move {
            // The task whose lane registered the sockets ends before they are used.
            let (near, far) = tokio::spawn(connected(address)).await??;
            let (echo, (mut reader, mut writer)) = (tokio::spawn(echo(far)), near.into_split());
            let writer = tokio::spawn(async move { writer.write_all(&pattern(LARGE)).await });
            let mut heard = Vec::new();
            reader.read_to_end(&mut heard).await?;
            assert!(heard == pattern(LARGE));
            writer.await??;
            echo.await?
        });
    }
}

#[test]
fn a_read_that_assumes_a_whole_message() {
    let search = |loops: bool| {
        explore_server(lab(), move |_| async move {
            let ((mut near, mut far), mut heard) = (connected(ANY_PORT).await?, [0; 5]);
            near.write_all(b"hello").await?;
            let size = if loops {
                far.read_exact(&mut heard).await?
            } else {
                far.read(&mut heard).await?
            };
            assert_eq!(&heard[..size], b"hello");
            io::Result::Ok(())
        })
    };
    assert_only(&search(false), lastorders::Kind::Panic);
    assert_clean(&search(true));
}

#[test]
fn peek_and_vectored_writes() {
    always_finishes(lab(), |_| async {
        let (mut near, mut far) = connected(ANY_PORT).await?;
        let mut pieces = &mut [IoSlice::new(b"ab"), IoSlice::new(b"cde")][..];
        while !pieces.is_empty() {
            let size = near.write_vectored(pieces).await?;
            IoSlice::advance_slices(&mut pieces, size);
        }
        drop(near);
        let (mut first, mut all) = ([0], String::new());
        far.peek(&mut first).await?;
        far.read_to_string(&mut all).await?;
        assert_eq!((&first, &*all), (b"a", "abcde"));
        Ok(())
    });
}

#[test]
fn into_std_and_back() {
    always_finishes(lab(), |_| async {
        let (near, far) = connected(ANY_PORT).await?;
        let (echo, near) = (tokio::spawn(echo(far)), near.into_std()?);
        let clone = tokio::task::spawn_blocking(move || near.try_clone()).await??;
        assert_echoes(TcpStream::from_std(clone)?).await?;
        echo.await?
    });
}

#[test]
fn a_task_talks_to_a_thread() {
    always_finishes(lab(), |_| async {
        let listener = std::net::TcpListener::bind(ANY_PORT)?;
        let (address, echo) = (listener.local_addr()?, blocking_echo(listener));
        assert_echoes(TcpStream::connect(address).await?).await?;
        echo.join().unwrap().map(drop)
    });
}

#[test]
fn std_copies_from_a_pipe_to_a_socket() {
    always_finishes(lab().runs(5), |_| async {
        let ((mut reader, mut writer), (mut near, far)) =
            (io::pipe()?, std::os::unix::net::UnixStream::pair()?);
        writer.write_all(b"spliced")?;
        drop(writer);
        io::copy(&mut reader, &mut near)?;
        drop(near);
        io::read_to_string(far).map(|heard| assert_eq!(heard, "spliced"))
    });
}

#[test]
fn blocking_timeouts_take_virtual_time() {
    always_finishes(lab(), |_| async {
        let listener = std::net::TcpListener::bind(ANY_PORT)?;
        let mut stream = std::net::TcpStream::connect_timeout(&listener.local_addr()?, secs(20))?;
        stream.set_read_timeout(Some(secs(20)))?;
        let began = Instant::now();
        assert_eq!(
            stream.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::WouldBlock
        );
        assert!((secs(20)..secs(23)).contains(&began.elapsed()));
        Ok(())
    });
}

#[test]
fn an_event_loop_on_mio() {
    use mio::{Events, Interest, Poll, Token, Waker};
    always_finishes(lab(), |_| async {
        let mut poll = Poll::new()?;
        let mut listener = mio::net::TcpListener::bind(ANY_PORT.parse().unwrap())?;
        poll.registry()
            .register(&mut listener, Token(0), Interest::READABLE)?;
        let (address, waker) = (
            listener.local_addr()?,
            Waker::new(poll.registry(), Token(2))?,
        );
        let dialer = thread::spawn(move || {
            let mut stream = std::net::TcpStream::connect(address)?;
            stream.write_all(&pattern(LARGE))?;
            waker.wake().map(|()| waker)
        });
        let (mut stream, mut heard, mut was_woken) = (None, Vec::new(), false);
        let mut events = Events::with_capacity(1);
        while heard.len() < LARGE || !was_woken {
            poll.poll(&mut events, None)?;
            match events.iter().next().unwrap().token() {
                Token(0) => poll.registry().register(
                    stream.insert(listener.accept()?.0),
                    Token(1),
                    Interest::READABLE,
                )?,
                Token(1) => match stream.as_ref().unwrap().read_to_end(&mut heard) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    _ => {}
                },
                _ => was_woken = true,
            }
        }
        assert!(heard == pattern(LARGE));
        dialer.join().unwrap().map(drop)
    });
}

#[test]
fn a_small_backlog_delays_and_loses_nobody() {
    always_finishes(lab(), |_| async {
        let socket = socket2::Socket::new(
            socket2::Domain::IPV4,
            socket2::Type::STREAM.nonblocking(),
            None,
        )?;
        let socket = TcpSocket::from_std_stream(socket.into());
        socket.bind(ANY_PORT.parse().unwrap())?;
        let listener = socket.listen(1)?;
        let address = listener.local_addr()?;
        // Dialers that give up at once must not keep their places.
        for _ in 0..4 {
            drop(mio::net::TcpStream::connect(address)?);
        }
        let dial = move || async move { TcpStream::connect(address).await?.write_u8(1).await };
        let dialers: tokio::task::JoinSet<_> = (0..6).map(|_| dial()).collect();
        let mut heard = 0;
        while heard < 6 {
            heard += listener.accept().await?.0.read_u8().await.unwrap_or(0);
        }
        dialers.join_all().await.into_iter().collect()
    });
}

#[test]
fn unix_streams() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    always_finishes(lab(), move |_| {
        let path = path.clone();
        async move {
            let listener = UnixListener::bind(&path)?;
            let dialled = (
                UnixStream::connect(&path).await?,
                listener.accept().await?.0,
            );
            for (near, far) in [dialled, UnixStream::pair()?] {
                assert_eq!(near.peer_cred()?.pid(), Some(std::process::id() as i32));
                let echo = tokio::spawn(echo(far));
                assert_echoes(near).await?;
                echo.await??;
            }
            Ok(())
        }
    });
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_runtime_that_the_code_builds() {
    for workers in [0, 2] {
        always_finishes(lab().runs(30), move |_| async move {
            let listener = std::net::TcpListener::bind(ANY_PORT)?;
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let server = thread::spawn(move || {
                let mut builder = tokio::runtime::Builder::new_current_thread();
                if workers > 0 {
                    builder = tokio::runtime::Builder::new_multi_thread();
                    builder.worker_threads(workers);
                }
                builder.enable_all().build()?.block_on(async {
                    let stream = TcpListener::from_std(listener)?.accept().await?.0;
                    tokio::time::sleep(secs(5)).await;
                    tokio::spawn(echo(stream)).await?
                })
            });
            assert_echoes(TcpStream::connect(address).await?).await?;
            server.join().unwrap()
        });
    }
}

#[test]
fn the_labs_own_streams_share_the_network() {
    always_finishes(lab(), |sim| async move {
        let (ours, tokios) = (
            sim.listen(80).await?,
            TcpListener::bind("127.0.0.1:81").await?,
        );
        let (near, far) = (
            TcpStream::connect("127.0.0.1:80").await?,
            ours.accept().await?.0,
        );
        tokio::try_join!(assert_echoes(near), echo(far))?;
        let (near, far) = (sim.connect("server", 81).await?, tokios.accept().await?.0);
        tokio::try_join!(assert_echoes(near), echo(far)).map(drop)
    });
}
