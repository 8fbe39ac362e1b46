//! What a worker cannot undo is done by a fork, and gets the answer that a fork gives.

use std::ffi::c_void;
use std::hint::black_box;
use std::io::Write;
use std::ptr;

use lastorders_os::{self as os, Answer, Death, Method};

use crate::memory::{READ_WRITE, map};
use crate::support::{METHODS, Server, in_rotation};

/// Why `act` is left to a fork. The run after it must be rewound again.
fn reason_for(act: impl Fn()) -> String {
    let mut server = Server::start(Method::Rewind, |request| {
        if request == "act" {
            act();
        }
        os::why_forked().unwrap_or(os::is_rewinding().to_string())
    });
    let [before, reason, after] = ["", "act", ""].map(|request| server.ask(request));
    assert_eq!([before, after], ["true", "true"]);
    reason
}

#[test]
fn a_file_is_changed_only_once() {
    let path = std::env::temp_dir().join(format!("lastorders-once-{}", std::process::id()));
    let reason = reason_for(|| {
        let mut file = std::fs::File::create_new(&path).unwrap();
        file.write_all(b"once").unwrap();
    });
    let text = std::fs::read_to_string(&path);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(text.unwrap(), "once");
    assert_eq!(
        reason,
        format!("the run makes system call {}", libc::SYS_openat)
    );
}

#[test]
fn an_unknown_descriptor_mapping_or_call_costs_the_worker() {
    let call = |number| format!("the run makes system call {number}");
    assert_eq!(reason_for(|| drop(std::io::pipe())), call(libc::SYS_pipe2));
    // SAFETY: it takes a plain number.
    let set_mask = || _ = unsafe { libc::umask(0) };
    assert_eq!(reason_for(set_mask), call(libc::SYS_umask));
    let code = || _ = map(4096, READ_WRITE | libc::PROT_EXEC);
    assert_eq!(reason_for(code), call(libc::SYS_mmap));
}

#[test]
fn a_thread_that_no_fiber_can_be_is_real() {
    extern "C-unwind" fn leave(_: *mut c_void) -> *mut c_void {
        unsafe extern "C-unwind" {
            fn pthread_exit(result: usize) -> !;
        }
        // SAFETY: no frame of this thread has anything to drop.
        unsafe { pthread_exit(9) }
    }
    let reason = reason_for(|| {
        let (mut id, mut result) = (0, ptr::null_mut());
        // SAFETY: the two types differ only in that one may unwind.
        in_rotation(|| unsafe {
            type Main = extern "C" fn(*mut c_void) -> *mut c_void;
            let main = std::mem::transmute::<*const (), Main>(leave as *const ());
            libc::pthread_create(&mut id, ptr::null(), main, ptr::null_mut());
            libc::pthread_join(id, &mut result);
        });
        assert_eq!(result.addr(), 9);
    });
    assert_eq!(reason, "the run calls pthread_exit");
    let builder = || std::thread::Builder::new().stack_size(600 << 20);
    let reason = reason_for(|| builder().spawn(|| {}).unwrap().join().unwrap());
    assert_eq!(reason, "a stack is larger than 496 MiB");
}

#[test]
fn a_block_that_no_machine_has_is_refused() {
    let reason = reason_for(|| assert!(black_box(Vec::<u8>::new()).try_reserve(1 << 60).is_err()));
    assert_eq!(reason, "a block is larger than 16 GiB");
}

#[test]
fn a_bad_access_crashes_under_both_methods() {
    for method in METHODS {
        let mut server = Server::start(method, |request| {
            let page = map(4096, READ_WRITE);
            // SAFETY: it is not. Each of these is there to end the process.
            in_rotation(|| unsafe {
                page.write_volatile(1);
                match request {
                    "unmapped" => _ = libc::munmap(page.cast(), 4096),
                    "protected" => _ = libc::mprotect(page.cast(), 4096, libc::PROT_READ),
                    "freed twice" => os::unhosted(|| {
                        let block = libc::malloc(1);
                        libc::free(black_box(block));
                        libc::free(black_box(block));
                    }),
                    _ => {}
                }
                page.write_volatile(2);
            });
            "survived".into()
        });
        for request in ["unmapped", "protected"] {
            assert_eq!(server.ask(""), "survived");
            assert_eq!(server.ask(request), "Signal(11)");
        }
        let aborted = Answer::Died(Death::Signal(libc::SIGABRT));
        assert_eq!(server.answers(&["freed twice"]), [aborted]);
    }
}

#[test]
fn a_server_that_keeps_losing_workers_forks_more_and_then_recovers() {
    let mut server = Server::start(Method::Rewind, |request| {
        if request == "pipe" {
            drop(std::io::pipe());
        }
        os::is_rewinding().to_string()
    });
    server.answers(&["pipe"; 21]);
    let later = Vec::from_iter((0..300).map(|_| server.ask("")));
    assert_eq!([&later[0], &later[299]], ["false", "true"]);
}
