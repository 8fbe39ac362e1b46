//! Futexes: simulated for hosted threads, and real for the lab's own hand-overs.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use libc::{FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET};

use super::raw::real_syscall;
use super::time::{to_duration, to_timespec};
use super::{errno, fail, refuse};
use crate::host::{Clock, unhosted, with_host};

/// A word that the calling thread is waiting on, and has lent for as long as it waits.
pub struct Futex<'a> {
    word: &'a AtomicU32,
    seen: u32,
    /// `FUTEX_PRIVATE_FLAG`, or 0 for a word that processes share.
    privacy: c_int,
}

/// For each word and waiter, the flag to raise if some other run or thread wakes the word.
type Watches = BTreeMap<(usize, usize), Arc<AtomicBool>>;

static WATCHES: Mutex<Watches> = Mutex::new(BTreeMap::new());
/// How many watches there are by hash of address, which spares most wakes the lock.
static WATCH_COUNTS: [AtomicU32; 251] = [const { AtomicU32::new(0) }; 251];

pub(super) fn watches() -> MutexGuard<'static, Watches> {
    WATCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn watch_count(address: usize) -> &'static AtomicU32 {
    &WATCH_COUNTS[address % WATCH_COUNTS.len()]
}

impl Futex<'_> {
    /// std's `Mutex` waits on 2, its `Once` on a state with bit 2 set, and readers of its `RwLock`
    /// on one with bit 30 set. A parked thread waits on -1.
    pub fn may_be_a_lock(&self) -> bool {
        matches!(self.seen, 2 | 5..=6) || self.seen & 1 << 30 != 0 && self.seen != u32::MAX
    }

    /// Blocks in real time. Returns false if `timeout` passed first.
    pub fn wait_for_real(&self, timeout: Option<Duration>) -> bool {
        let timeout = timeout.map(to_timespec);
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref) as c_long;
        let (word, wait) = (self.word.as_ptr() as c_long, FUTEX_WAIT | self.privacy);
        let arguments = [word, wait.into(), self.seen.into(), timeout, 0, 0];
        // SAFETY: the word is borrowed, and the timeout outlives the call.
        unsafe { real_syscall(libc::SYS_futex, arguments) == 0 || errno() != libc::ETIMEDOUT }
    }

    /// Runs `wait`, and raises `flag` if a wake from a thread with another flag comes meanwhile.
    pub fn watched<R>(&self, flag: &Arc<AtomicBool>, wait: impl FnOnce() -> R) -> R {
        let key = (self.word.as_ptr().addr(), ptr::from_ref(self).addr());
        watches().insert(key, flag.clone());
        watch_count(key.0).fetch_add(1, SeqCst);
        if self.word.load(SeqCst) != self.seen {
            flag.store(true, Release);
        }
        let result = wait();
        watch_count(key.0).fetch_sub(1, SeqCst);
        watches().remove(&key);
        result
    }
}

/// `arguments` must be those of a futex call.
pub(super) unsafe fn futex(arguments: [c_long; 6]) -> Option<c_long> {
    let [address, operation, value, timeout, ..] = arguments;
    let (address, operation) = (address as usize, operation as c_int);
    let clock = match operation & libc::FUTEX_CLOCK_REALTIME {
        0 => Clock::Monotonic,
        _ => Clock::Wall,
    };
    match operation & !(FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
        kind @ (FUTEX_WAIT | FUTEX_WAIT_BITSET) => with_host(|host| {
            // SAFETY: a waiter lends its word, and its timeout is null or a `timespec`.
            let (word, timeout) = unsafe {
                let timeout = (timeout as *const libc::timespec).as_ref();
                (AtomicU32::from_ptr(address as *mut u32), timeout)
            };
            let (seen, privacy) = (value as u32, operation & FUTEX_PRIVATE_FLAG);
            if word.load(Acquire) != seen {
                return Err(libc::EAGAIN);
            }
            let timeout = timeout.map(|time| match kind {
                FUTEX_WAIT => to_duration(time),
                _ => to_duration(time).saturating_sub(host.now(clock)),
            });
            let futex = Futex {
                word,
                seen,
                privacy,
            };
            host.wait(address, Some(&futex), timeout)
                .then_some(0)
                .ok_or(libc::ETIMEDOUT)
        })
        .map(|result| result.unwrap_or_else(fail)),
        FUTEX_WAKE | FUTEX_WAKE_BITSET => {
            // SAFETY: the caller's own call.
            let strangers = unsafe { real_syscall(libc::SYS_futex, arguments) };
            let own = with_host(|host| {
                if strangers > 0 {
                    host.woke_a_stranger();
                }
                host.wake(address, value as u32)
            });
            if own.unwrap_or(0) == 0 && watch_count(address).load(SeqCst) > 0 {
                unhosted(|| {
                    let watches = watches();
                    let watching = watches.range((address, 0)..=(address, usize::MAX));
                    watching.for_each(|(_, flag)| flag.store(true, Release));
                });
            }
            Some(strangers + c_long::from(own.unwrap_or(0)))
        }
        _ => refuse("a futex operation other than a wait or a wake"),
    }
}

/// The value of the word at `address` if it is no longer `value`, and its memory is still there.
pub fn changed_word(address: usize, value: u32) -> Option<u32> {
    // A worker that rewinds maps and unmaps nothing, and would only lose its run if it had.
    if !super::is_rewinding() {
        let (word, compare) = (
            address as c_long,
            libc::FUTEX_CMP_REQUEUE | FUTEX_PRIVATE_FLAG,
        );
        // SAFETY: it wakes and moves no waiter, so it only compares. The kernel checks the address.
        let result = unsafe {
            real_syscall(
                libc::SYS_futex,
                [word, compare.into(), 0, 0, word, value.into()],
            )
        };
        if result != -1 || errno() != libc::EAGAIN {
            return None;
        }
    }
    // SAFETY: it is mapped, as above, and any bits will do.
    let now = unsafe { ptr::with_exposed_provenance::<u32>(address).read_volatile() };
    (now != value).then_some(now)
}

/// Lets one thread hand over to another. It lets one waiter through for each opening.
#[derive(Default)]
pub struct Gate(AtomicU32);

const SHUT: u32 = 0;
const OPEN: u32 = 1;
const AWAITED: u32 = 2;

impl Gate {
    /// Lets the waiter through, now or when it comes.
    pub fn open(&self) {
        if self.0.swap(OPEN, Release) == AWAITED {
            let wake = (FUTEX_WAKE | FUTEX_PRIVATE_FLAG).into();
            // SAFETY: a wake only names its word.
            unsafe {
                real_syscall(
                    libc::SYS_futex,
                    [self.0.as_ptr() as c_long, wake, 1, 0, 0, 0],
                )
            };
        }
    }

    /// Waits for the gate to open, and shuts it again. Returns false if `timeout` passed first.
    pub fn pass(&self, timeout: Option<Duration>) -> bool {
        let futex = Futex {
            word: &self.0,
            seen: AWAITED,
            privacy: FUTEX_PRIVATE_FLAG,
        };
        while self
            .0
            .compare_exchange(OPEN, SHUT, Acquire, Relaxed)
            .is_err()
        {
            let _ = self.0.compare_exchange(SHUT, AWAITED, Relaxed, Relaxed);
            if !futex.wait_for_real(timeout) {
                return false;
            }
        }
        true
    }
}
