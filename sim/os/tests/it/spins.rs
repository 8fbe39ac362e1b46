//! Spins that make no call to the host.

use std::arch::asm;
use std::hint::{black_box, spin_loop};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};
use std::thread;

use lastorders_os::{self as os, Answer, Death};

use crate::support::{METHODS, SPINS, Server, in_rotation, same_every_way};

static FLAG: AtomicBool = AtomicBool::new(false);

/// Runs `spin` on one thread and then `free` on another. Gives what they return, and where the
/// host was told of a spin.
fn race(spin: fn() -> usize, free: fn() -> usize) -> String {
    same_every_way(|| {
        os::watch_for_spins();
        let results = in_rotation(|| [spin, free].map(thread::spawn).map(|t| t.join().unwrap()));
        let spins = SPINS.lock().unwrap();
        format!("{results:?} {} at {spins:?}", spins.len())
    })
}

fn raise_flag() -> usize {
    FLAG.store(true, SeqCst);
    0
}

#[test]
fn a_spin_on_a_flag_gives_up_the_turn() {
    #[allow(clippy::missing_spin_loop, reason = "that is the test")]
    let bare = || {
        while !FLAG.load(SeqCst) {}
        1
    };
    assert!(race(bare, raise_flag).starts_with("[1, 0] 1 at"));
}

#[test]
fn a_spin_is_reported_each_time_that_it_is_resumed_in_vain() {
    let spin = || {
        while !FLAG.load(SeqCst) {
            spin_loop();
        }
        1
    };
    let late = || {
        (0..20).for_each(|_| thread::yield_now());
        raise_flag()
    };
    assert!(race(spin, late).starts_with("[1, 0] 21 at"));
}

#[test]
fn a_spin_that_backs_off_is_found_once_it_has_reached_its_ceiling() {
    let spin = || {
        let mut step = 0;
        while !FLAG.load(SeqCst) {
            (0..1 << step).for_each(|_| spin_loop());
            step = (step + 1).min(3);
        }
        step
    };
    assert!(race(spin, raise_flag).starts_with("[3, 0] 1 at"));
}

#[test]
fn a_count_that_wraps_is_stopped_at_the_same_value_every_time() {
    static COUNT: AtomicU8 = AtomicU8::new(0);
    let spin = || {
        // SAFETY: the statics are a byte each, and only the thread with the turn uses them.
        unsafe {
            asm!("2:", "inc byte ptr [{0}]", "cmp byte ptr [{1}], 0", "je 2b",
                in(reg) COUNT.as_ptr(), in(reg) FLAG.as_ptr());
        }
        1
    };
    let read = || raise_flag() + usize::from(COUNT.load(SeqCst));
    assert!(race(spin, read).contains("] 1 at"));
}

#[test]
fn a_spin_through_a_mutex_and_the_heap_is_stopped_outside_both() {
    static IS_FREE: Mutex<bool> = Mutex::new(false);
    let spin = || {
        while !*black_box(Box::new(*IS_FREE.lock().unwrap())) {}
        1
    };
    let free = || {
        *IS_FREE.try_lock().unwrap() = true;
        black_box(vec![1_u8]).len()
    };
    assert!(race(spin, free).starts_with("[1, 1] 1 at"));
}

#[test]
fn a_long_computation_is_never_reported_wherever_it_keeps_its_progress() {
    const LAPS: usize = 30_000_000;
    let in_plain_code = || (0..LAPS / 5).fold(0, |sum, n| black_box(sum ^ n));
    let in_memory_alone = || {
        let mut left = LAPS << 8;
        // SAFETY: it changes only the local. No flag varies until the last lap.
        unsafe {
            asm!("2:", "sub qword ptr [{0}], 256", "jnz 2b", in(reg) &raw mut left);
        }
        left
    };
    let in_a_vector_alone = || {
        // SAFETY: it changes only the registers named.
        unsafe {
            asm!("2:", "subsd {0}, {1}", "ucomisd {0}, {1}", "ja 2b",
                inout(xmm_reg) LAPS as f64 => _, in(xmm_reg) 1.0);
        }
        0
    };
    for work in [in_plain_code, in_memory_alone, in_a_vector_alone] {
        assert_eq!(race(work, raise_flag), "[0, 0] 0 at []");
    }
}

#[test]
fn the_host_can_end_a_run_that_spins_for_ever_and_a_breakpoint_still_kills() {
    for method in METHODS {
        let mut server = Server::start(method, |request| {
            os::watch_for_spins();
            in_rotation(|| {
                if request == "break" {
                    // SAFETY: it only raises a signal.
                    unsafe { asm!("int3") };
                }
                loop {
                    spin_loop();
                }
            })
        });
        assert_eq!([server.ask(""), server.ask("")], ["spins for ever"; 2]);
        let killed = Answer::Died(Death::Signal(libc::SIGTRAP));
        assert_eq!(server.answers(&["break"]), [killed]);
    }
}
