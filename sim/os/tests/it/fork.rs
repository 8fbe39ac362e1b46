//! What a child sees of the threads that its fork has left behind.

use std::hint::black_box;
use std::ptr;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use lastorders_os::{self as os, Process};

use crate::support::FORK_TRIES;

/// Whether `check` holds in a child. One that meets a lock of another test's is forked again.
fn holds_in_a_child(check: impl Fn() -> bool) -> bool {
    for _ in 0..FORK_TRIES {
        let child = os::fork(|| {
            Process::without_blocking(|| thread::spawn(|| {}).join().unwrap());
            os::exit_at_once(10 + i32::from(check()))
        });
        match child.unwrap().wait(Duration::from_secs(10)) {
            Some(os::Death::Exit(1) | os::Death::Signal(libc::SIGKILL)) => {}
            end => return end == Some(os::Death::Exit(11)),
        }
    }
    false
}

#[test]
fn a_borrow_of_another_threads_stack_stays_good() {
    let lender = || {
        let lent = black_box([7_u8; 1 << 16]);
        let check = || {
            let scribble = || _ = black_box([9_u8; 1 << 18]);
            let threads = Vec::from_iter((0..64).map(|_| thread::spawn(scribble)));
            threads.into_iter().for_each(|t| t.join().unwrap());
            black_box(&lent).iter().all(|&byte| byte == 7)
        };
        thread::scope(|scope| scope.spawn(|| holds_in_a_child(check)).join().unwrap())
    };
    assert!(thread::spawn(lender).join().unwrap());
}

#[test]
fn a_thread_that_has_vanished_cannot_be_joined() {
    use std::os::unix::thread::JoinHandleExt;
    let (sender, receiver) = mpsc::channel::<()>();
    let waiter = thread::spawn(move || receiver.recv().is_err());
    let id = waiter.as_pthread_t();
    // SAFETY: the thread is joinable, and only the child's copy of it is joined.
    let join = || unsafe { libc::pthread_join(id, ptr::null_mut()) };
    assert!(holds_in_a_child(|| join() == libc::ESRCH));
    drop(sender);
    assert!(waiter.join().unwrap());
}
