//! Fingerprints of a thread's state, by which a host tells a busy wait from a loop that does work.
//!
//! A loop whose registers and stack come round to the same values can only be ended from outside.

use std::cell::Cell;
use std::hint::black_box;

use crate::host::{address_of_call_count, unhosted};
use crate::platform::{saved_registers, stack_bounds};

/// A loop's own variables are in the nearest frames.
const HASHED_BYTES: usize = 32 << 10;
/// More than a host's frames take.
const SCRUBBED_WORDS: usize = 2 << 10;
/// What a lock guards mostly lies just after its word.
const GUARDED_BYTES: usize = 64;
const PAGE: usize = 4_096;

thread_local! {
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
    static FINGERPRINT: Cell<u64> = const { Cell::new(0) };
    /// Where the caller's frames begin, if the kernel's frame for a signal lies below them.
    static TRAPPED_AT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// While this is on, each call to the thread's host adds the caller's state to its fingerprint.
/// What the host left on the stack before is gone from that after two rounds of the loop.
pub fn watch_loop(watches: bool) {
    IS_WATCHED.set(watches);
    TRAPPED_AT.set(None);
}

/// The fingerprint since the last call.
pub fn take_fingerprint() -> u64 {
    FINGERPRINT.take()
}

#[inline]
pub(crate) fn is_watched() -> bool {
    IS_WATCHED.get()
}

#[inline(always)]
fn mix(hash: u64, word: usize) -> u64 {
    (hash.rotate_left(23) ^ word as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// The words must be mapped.
#[inline(never)]
unsafe fn add_words(from: usize, to: usize) {
    // Thread-locals lie at the top of a thread's stack, so ours may be among the words.
    // Four chains, so that no multiplication waits for the one before it.
    let (mut a, mut b, mut c, mut d) = (FINGERPRINT.take(), 1, 2, 3);
    let count = address_of_call_count() & !7;
    let mut address = from.next_multiple_of(8);
    while address < to & !7 {
        if address != count {
            // SAFETY: the caller vouches for them, and any bits will do.
            let word =
                unsafe { std::ptr::with_exposed_provenance::<usize>(address).read_volatile() };
            (a, b, c, d) = (b, c, d, mix(a, word));
        }
        address += 8;
    }
    FINGERPRINT.set(mix(
        mix(mix(mix(0, a as usize), b as usize), c as usize),
        d as usize,
    ));
}

/// A register that a function saves for its caller holds the caller's value, or else that value has
/// been pushed. So those registers and the stack are all of the state of the callers.
#[inline(never)]
pub(crate) fn add_callers_state() {
    let registers = black_box(saved_registers());
    let from = TRAPPED_AT.take().unwrap_or((&raw const registers).addr());
    let stack = unhosted(stack_bounds);
    if stack.contains(&from) {
        // SAFETY: all of it is on the live part of the thread's stack.
        unsafe { add_words(from, stack.end.min(from + HASHED_BYTES)) };
    }
}

/// The next call to the host is for a trapped system call, whose caller has this state. The
/// kernel's frame is left out, since its padding holds whatever was there before.
#[allow(dead_code, reason = "only some targets have the trap")]
pub(crate) fn trapped_with(registers: &[i64], stack: usize) {
    if is_watched() {
        let words = registers.iter().map(|&word| word as usize);
        FINGERPRINT.set(words.fold(FINGERPRINT.get(), mix));
        TRAPPED_AT.set(Some(stack));
    }
}

/// `address` must be that of a live atomic.
#[allow(dead_code, reason = "only some targets have the hooks")]
pub(crate) unsafe fn add_guarded_data(address: usize) {
    let end_of_page = (address | (PAGE - 1)) + 1;
    // SAFETY: it is all on the page of the atomic.
    unsafe { add_words(address & !7, end_of_page.min(address + GUARDED_BYTES)) };
}

/// The host's frames leave counters behind, which would turn up in the padding of later frames.
#[inline(never)]
pub(crate) fn scrub_stack() {
    black_box(&mut [0_usize; SCRUBBED_WORDS]);
    // A function pushes any spare register to align its frame.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it does nothing.
    unsafe {
        std::arch::asm!(
            "", in("rax") 0, in("rcx") 0, in("rdx") 0, in("rsi") 0, in("rdi") 0,
            in("r8") 0, in("r9") 0, in("r10") 0, in("r11") 0,
            options(nomem, nostack, preserves_flags),
        );
    }
}
