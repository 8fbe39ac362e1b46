//! The same calls on the simulated kernel and on real loopback must give the same results.

mod datagrams;
mod file_sequences;
mod files;
mod pipes;
mod readiness;
mod sequences;
mod tcp;
mod unix;

use std::fmt::Debug;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::{always_finishes, lab};

const V4: &str = "127.0.0.1:0";
const V6: &str = "[::1]:0";
/// Only a test that is about to fail waits this long.
const PATIENCE_MILLIS: i32 = 10_000;

/// What each call gave, by its line.
#[derive(Default)]
struct Log(Vec<String>);

impl Log {
    #[track_caller]
    fn see<T: Debug>(&mut self, result: io::Result<T>) {
        let line = std::panic::Location::caller().line();
        self.0.push(format!("line {line}: {}", shown(result)));
    }

    #[track_caller]
    fn value(&mut self, value: impl Debug) {
        self.see(Ok(value));
    }

    #[track_caller]
    fn events(&mut self, socket: &impl AsRawFd) {
        self.value(events(socket));
    }
}

fn shown<T: Debug>(result: io::Result<T>) -> String {
    format!("{:?}", result.map_err(|error| error.to_string()))
}

/// The plain run has no latency and no short transfers.
fn simulated<T: Send + 'static>(calls: impl Fn() -> T + Clone + Send + Sync + 'static) -> T {
    let kept = Arc::new(Mutex::new(None));
    let slot = kept.clone();
    always_finishes(lab().runs(1), move |_| {
        let (calls, slot) = (calls.clone(), slot.clone());
        async move {
            let result = calls();
            *slot.lock().unwrap() = Some(result);
            Ok(())
        }
    });
    kept.lock().unwrap().take().unwrap()
}

fn compare(row: fn(&mut Log) -> io::Result<()>) {
    let run = move || {
        let mut log = Log::default();
        row(&mut log).map(|()| log.0)
    };
    let (real, simulated) = (
        run().expect("on Linux"),
        simulated(run).expect("in the lab"),
    );
    assert!(
        !real.is_empty() && real.len() == simulated.len(),
        "{real:#?}\n{simulated:#?}"
    );
    let pairs = real.iter().zip(&simulated);
    let differences: Vec<_> = pairs
        .filter(|(real, simulated)| real != simulated)
        .collect();
    assert!(
        differences.is_empty(),
        "Linux, and then the lab: {differences:#?}"
    );
}

/// Makes a test of each row.
macro_rules! table {
    ($($row:ident),* $(,)?) => {
        mod agrees {
            $(#[test]
            fn $row() {
                crate::parity::compare(super::$row);
            })*
        }
    };
}
use table;

/// A result of libc's.
fn checked(result: i32) -> io::Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

fn poll(socket: &impl AsRawFd, events: i16, millis: i32) -> i16 {
    let mut entry = libc::pollfd {
        fd: socket.as_raw_fd(),
        events,
        revents: 0,
    };
    // SAFETY: there is one entry.
    assert!(unsafe { libc::poll(&mut entry, 1, millis) } >= 0);
    entry.revents
}

#[track_caller]
fn wait(socket: &impl AsRawFd, event: i16) {
    assert_ne!(
        poll(socket, event, PATIENCE_MILLIS),
        0,
        "event {event:#x} never comes"
    );
}

fn events(socket: &impl AsRawFd) -> String {
    let names = [
        (libc::POLLIN, "in "),
        (libc::POLLOUT, "out "),
        (libc::POLLERR, "err "),
        (libc::POLLHUP, "hup "),
        (libc::POLLRDHUP, "rdhup "),
    ];
    let ready = poll(socket, libc::POLLIN | libc::POLLOUT | libc::POLLRDHUP, 0);
    names
        .iter()
        .filter(|(bit, _)| ready & bit != 0)
        .map(|(_, name)| *name)
        .collect()
}

fn unread(socket: &impl AsRawFd) -> io::Result<i32> {
    let mut count = 0;
    // SAFETY: this request writes one `int`.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &mut count) } {
        0 => Ok(count),
        _ => Err(io::Error::last_os_error()),
    }
}

fn read(mut socket: &Socket, most: usize) -> io::Result<String> {
    let mut bytes = vec![0; most];
    let size = socket.read(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes[..size]).into())
}

fn receive(socket: &Socket, most: usize, flags: i32) -> io::Result<(isize, String)> {
    let mut bytes = vec![b'.'; most];
    // SAFETY: the buffer has that length.
    match unsafe { libc::recv(socket.as_raw_fd(), bytes.as_mut_ptr().cast(), most, flags) } {
        -1 => Err(io::Error::last_os_error()),
        size => Ok((size, String::from_utf8_lossy(&bytes).into())),
    }
}

fn address(text: &str) -> SockAddr {
    text.parse::<SocketAddr>().unwrap().into()
}

fn bound(at: &SockAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(at.domain(), kind, None)?;
    socket.bind(at).map(|()| socket)
}

fn listening(at: &SockAddr, backlog: i32) -> io::Result<Socket> {
    let socket = bound(at, Type::STREAM)?;
    socket.listen(backlog).map(|()| socket)
}

fn dial(listener: &Socket) -> io::Result<Socket> {
    let to = listener.local_addr()?;
    let socket = Socket::new(to.domain(), Type::STREAM, None)?;
    socket.connect(&to).map(|()| socket)
}

fn tcp_pair(at: &str) -> io::Result<(Socket, Socket)> {
    let listener = listening(&address(at), 8)?;
    let pair = (dial(&listener)?, listener.accept()?.0);
    pair.0.set_tcp_nodelay(true)?;
    pair.1.set_tcp_nodelay(true)?;
    Ok(pair)
}

fn unix_pair() -> io::Result<(Socket, Socket)> {
    Socket::pair(Domain::UNIX, Type::STREAM, None)
}
