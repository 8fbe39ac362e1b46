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
fn io_uring() {
    // SAFETY: with no entries and no parameters, a real call would only fail.
    let setup = unsafe { (line!(), || libc::syscall(libc::SYS_io_uring_setup, 0, 0)) };
    assert_uncontrolled("io_uring", setup);
}

#[test]
fn a_watch_on_files() {
    // SAFETY: it takes a plain number.
    let watch = unsafe { (line!(), || libc::inotify_init1(0)) };
    assert_uncontrolled("inotify", watch);
}

#[test]
fn out_of_band_data_and_a_pipe_of_packets() {
    use std::os::fd::AsRawFd;
    let send = |socket: &dyn AsRawFd| {
        // SAFETY: the byte is readable.
        unsafe { libc::send(socket.as_raw_fd(), b"x".as_ptr().cast(), 1, libc::MSG_OOB) }
    };
    let pair = std::os::unix::net::UnixStream::pair;
    let urgent = (line!() - 3, move || send(&pair().unwrap().0));
    assert_uncontrolled("out-of-band data", urgent);
    // SAFETY: there is room for two descriptors.
    let pipe = |mut ends: [i32; 2]| unsafe { libc::pipe2(ends.as_mut_ptr(), libc::O_DIRECT) };
    assert_uncontrolled("a pipe of packets", (line!() - 1, move || pipe([0; 2])));
}

#[test]
fn a_real_descriptor_in_a_simulated_epoll() {
    use tokio::net::unix::pipe::Receiver;
    let (reader, _writer) = io::pipe().unwrap();
    let copy = move || reader.try_clone().unwrap().into();
    let registers = (line!(), move || Receiver::from_owned_fd_unchecked(copy()));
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
