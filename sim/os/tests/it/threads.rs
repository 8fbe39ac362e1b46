//! Fibers behave as threads do.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::c_void;
use std::hint::black_box;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{mem, ptr, thread};

use lastorders_os::{self as os, Gate};

use crate::support::{METHODS, Server, in_rotation, same_every_way};

#[test]
fn each_thread_has_fresh_thread_locals() {
    thread_local!(static LOCAL: Cell<u32> = const { Cell::new(5) });
    LOCAL.set(1);
    let reply = same_every_way(|| {
        in_rotation(|| {
            let threads = [10, 20].map(|own| {
                let builder = thread::Builder::new().name(format!("thread {own}"));
                builder.spawn(move || {
                    let first = LOCAL.replace(own);
                    thread::yield_now();
                    let order = Vec::from_iter(HashSet::<u32>::from_iter(0..8));
                    let name = thread::current().name().unwrap().to_owned();
                    (format!("{name} {first} {}", LOCAL.get()), order)
                })
            });
            let [a, b] = threads.map(|thread| thread.unwrap().join().unwrap());
            format!("{}, {}, {} {:?}", a.0, b.0, LOCAL.get(), (a.1, b.1))
        })
    });
    assert!(reply.starts_with("thread 10 5 10, thread 20 5 20, 1 "));
}

#[test]
fn destructors_of_thread_locals_and_of_keys_run_before_a_join_returns() {
    static LOG: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    static mut KEY: libc::pthread_key_t = 0;
    struct Local;
    impl Drop for Local {
        fn drop(&mut self) {
            LOG.lock().unwrap().push(0);
        }
    }
    thread_local!(static LOCAL: Local = const { Local });
    unsafe extern "C" fn destroy(value: *mut c_void) {
        LOG.lock().unwrap().push(value.addr());
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(KEY, value.wrapping_byte_sub(1)) };
    }
    let run = || {
        // SAFETY: the key is made before any thread uses it. Past 32, glibc allocates for keys.
        unsafe {
            for _ in 0..40 {
                libc::pthread_key_create(&raw mut KEY, Some(destroy));
            }
            let thread = thread::spawn(|| {
                LOCAL.with(|_| {});
                libc::pthread_setspecific(KEY, ptr::without_provenance(2));
            });
            thread.join().unwrap();
        }
        format!("{:?}", LOG.lock().unwrap())
    };
    assert_eq!(same_every_way(run), "[0, 2, 1]");
    assert_eq!(same_every_way(|| in_rotation(run)), "[0, 2, 1]");
}

#[test]
fn a_thousand_threads_are_alive_at_once() {
    let run = || {
        let barrier = Arc::new(Barrier::new(1000));
        let threads = Vec::from_iter((0..1000).map(|nth| {
            let barrier = barrier.clone();
            thread::spawn(move || (barrier.wait(), nth).1)
        }));
        let sum: u32 = threads.into_iter().map(|t| t.join().unwrap()).sum();
        sum.to_string()
    };
    assert_eq!(same_every_way(|| in_rotation(run)), "499500");
}

#[test]
fn threads_with_no_host_block_wake_sleep_and_time_out() {
    let reply = same_every_way(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let gate = Arc::<Gate>::default();
        let opener = gate.clone();
        os::spawn_thread(move || {
            thread::sleep(Duration::from_millis(1));
            (1..=3).for_each(|number| sender.send(number).unwrap());
            opener.open();
        })
        .unwrap();
        let numbers = Vec::from_iter(receiver);
        let passes = [None, Some(Duration::from_millis(1))].map(|timeout| gate.pass(timeout));
        format!("{numbers:?} {passes:?}")
    });
    assert_eq!(reply, "[1, 2, 3] [true, false]");
}

#[test]
fn a_recursive_mutex_of_libcs_tells_its_owner_from_another_thread() {
    static mut MUTEX: libc::pthread_mutex_t = libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    extern "C" fn try_to_lock(gate: *mut c_void) -> *mut c_void {
        // SAFETY: the mutex is initialised, and the gate outlives the thread.
        unsafe {
            let error = libc::pthread_mutex_trylock(&raw mut MUTEX);
            (*gate.cast::<Gate>()).open();
            libc::pthread_mutex_lock(&raw mut MUTEX);
            ptr::without_provenance_mut(error as usize)
        }
    }
    let run = || {
        let (gate, mut id, mut result) = (Gate::default(), 0, ptr::null_mut());
        // SAFETY: as above.
        unsafe {
            libc::pthread_mutex_lock(&raw mut MUTEX);
            libc::pthread_create(&mut id, ptr::null(), try_to_lock, &raw const gate as _);
            gate.pass(None);
            libc::pthread_mutex_unlock(&raw mut MUTEX);
            libc::pthread_join(id, &mut result);
        }
        result.addr().to_string()
    };
    let reply = same_every_way(|| thread::spawn(run).join().unwrap());
    assert_eq!(reply, libc::EBUSY.to_string());
}

#[test]
fn a_stack_has_the_same_id_in_a_run_as_outside() {
    let id = || format!("{:?}", thread::spawn(os::calls).join().unwrap());
    assert_eq!(same_every_way(id), id());
}

#[test]
fn a_panic_unwinds_its_own_thread() {
    let reply = same_every_way(|| {
        let panic = || std::panic::resume_unwind(Box::new(7_u8));
        let payload = in_rotation(|| thread::spawn(panic).join()).unwrap_err();
        format!("{:?} {}", payload.downcast_ref::<u8>(), thread::panicking())
    });
    assert_eq!(reply, "Some(7) false");
}

fn descend(kib: usize) -> usize {
    let frame = black_box([1_u8; 1 << 16]);
    match kib {
        0 => 0,
        _ => descend(kib - 64) + mem::size_of_val(black_box(&frame)) / 1024,
    }
}

#[test]
fn a_stack_has_the_size_asked_for_and_its_overflow_is_named() {
    for method in METHODS {
        let mut server = Server::start(method, |request| {
            let (size, depth) = request.split_once(' ').unwrap();
            let [size, depth] = [size, depth].map(|mib| mib.parse::<usize>().unwrap());
            let builder = thread::Builder::new().stack_size(size << 20);
            let reached =
                in_rotation(|| builder.spawn(move || descend(depth << 10)).unwrap().join());
            format!("{} {:?}", reached.unwrap() >> 10, os::why_forked())
        });
        assert_eq!(server.ask("64 30"), "30 None");
        assert_eq!(server.ask("2 30"), "StackOverflow");
        assert_eq!(server.ask("64 70"), "StackOverflow");
        assert_eq!(server.ask("64 30"), "30 None");
    }
}
