//! What is not simulated gives no verdict, and the report has the call and its line.

use std::io::{self, Write};
use std::sync::Arc;

use lastorders::Kind;

use crate::support::*;

#[track_caller]
fn assert_uncontrolled<T>(
    call: &str,
    (line, escape): (u32, impl Fn() -> T + Send + Sync + 'static),
) {
    let escape = Arc::new(escape);
    let outcome = explore_server(lab().runs(3), move |_| {
        let escape = escape.clone();
        async move { drop(escape()) }
    });
    let report = assert_only(&outcome, Kind::Uncontrolled);
    assert_says(&report, call);
    assert_says(&report, &format!("uncontrolled.rs:{line}"));
}

#[test]
fn a_child_process() {
    let tokios = (line!(), || tokio::process::Command::new("true").spawn());
    assert_uncontrolled("a child process", tokios);
    let stds = (line!(), || std::process::Command::new("true").status());
    assert_uncontrolled("a child process", stds);
}

#[test]
fn io_uring() {
    // SAFETY: with no entries and no parameters, a real call would only fail.
    let setup = unsafe { (line!(), || libc::syscall(libc::SYS_io_uring_setup, 0, 0)) };
    assert_uncontrolled("io_uring_setup", setup);
}

#[test]
fn a_system_call_by_number() {
    // SAFETY: it takes plain numbers.
    let socket = unsafe { (line!(), || libc::syscall(libc::SYS_socket, 2, 1, 0)) };
    assert_uncontrolled("the raw system call socket", socket);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_system_call_that_skips_libc() {
    use rustix::net::{AddressFamily, SocketType, socket};
    let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
    let opens = (line!(), move || socket(family, kind, None));
    assert_uncontrolled("the raw system call socket", opens);

    let open = || std::net::UdpSocket::bind(ANY_PORT).unwrap();
    let reads = (line!(), move || rustix::io::read(open(), &mut [0]));
    assert_uncontrolled("the raw system call read", reads);
}

#[test]
fn a_real_descriptor_in_a_simulated_epoll() {
    use tokio::net::unix::pipe::Receiver;
    let reader = || io::pipe().unwrap().0.into();
    let registers = (line!(), move || Receiver::from_owned_fd(reader()));
    assert_uncontrolled("a real descriptor in a simulated epoll", registers);
}

#[test]
fn a_socket_from_outside_the_run() {
    let listener = std::net::TcpListener::bind(ANY_PORT).unwrap();
    let near = Arc::new(std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let (far, vectored) = (listener.accept().unwrap().0, near.clone());
    let sends = (line!(), move || (&*near).write(b"x"));
    assert_uncontrolled("a socket that was opened outside the run", sends);
    let piece = [io::IoSlice::new(b"x")];
    let writes = (line!(), move || (&*vectored).write_vectored(&piece));
    assert_uncontrolled("a socket that was opened outside the run", writes);
    far.set_nonblocking(true).unwrap();
    assert!(!matches!(far.peek(&mut [0]), Ok(1)));
}
