//! Which fiber runs. This stands in for the kernel's futexes and its scheduler: a fiber runs until
//! it blocks, and then the one that has been ready for longest does.
//!
//! Every function here is for a worker only, whose one real thread is all that uses this state.

use std::ffi::c_long;
use std::ptr;
use std::time::Duration;

use super::context::switch;
use super::threads::{Thread, record_of};
use super::{give_up, kernel, stacks};
use crate::platform::time::{to_duration, to_timespec};

const BUCKETS: usize = 127;

/// The part of a thread's record that only a fiber needs.
pub(super) struct Fiber {
    pub(super) context: usize,
    /// Its thread pointer, which is also its `pthread_t`.
    pub(super) block: usize,
    pub(super) id: i32,
    pub(super) blocked_signals: u64,
    pub(super) name: [u8; 16],
    /// In the queue of the ready, or of a bucket.
    next: *mut Thread,
    waits_on: usize,
    deadline: Option<Duration>,
    timed_out: bool,
}

impl Fiber {
    pub(super) const NEW: Self = Self {
        context: 0,
        block: 0,
        id: 0,
        blocked_signals: 0,
        name: [0; 16],
        next: ptr::null_mut(),
        waits_on: 0,
        deadline: None,
        timed_out: false,
    };
}

#[derive(Clone, Copy)]
struct Queue {
    first: *mut Thread,
    last: *mut Thread,
}

impl Queue {
    const EMPTY: Self = Self {
        first: ptr::null_mut(),
        last: ptr::null_mut(),
    };

    /// `thread` must be in no queue.
    unsafe fn push(queue: *mut Self, thread: *mut Thread) {
        // SAFETY: a record lasts as long as its run.
        unsafe {
            (*thread).fiber.next = ptr::null_mut();
            if (*queue).first.is_null() {
                (*queue).first = thread;
            } else {
                (*(*queue).last).fiber.next = thread;
            }
            (*queue).last = thread;
        }
    }

    /// Removes the first thread that passes `test`.
    unsafe fn take(queue: *mut Self, test: impl Fn(*mut Thread) -> bool) -> Option<*mut Thread> {
        let mut before: *mut Thread = ptr::null_mut();
        // SAFETY: a record lasts as long as its run.
        unsafe {
            let mut link = &raw mut (*queue).first;
            while !(*link).is_null() {
                let thread = *link;
                if test(thread) {
                    *link = (*thread).fiber.next;
                    if (*queue).last == thread {
                        (*queue).last = before;
                    }
                    return Some(thread);
                }
                before = thread;
                link = &raw mut (*thread).fiber.next;
            }
        }
        None
    }
}

struct Scheduler {
    current: *mut Thread,
    ready: Queue,
    /// No wait ends by its timeout before this.
    first_deadline: Option<Duration>,
    /// The fibers that wait, by hash of address.
    waiting: [Queue; BUCKETS],
}

static mut SCHEDULER: Scheduler = Scheduler {
    current: ptr::null_mut(),
    ready: Queue::EMPTY,
    first_deadline: None,
    waiting: [Queue::EMPTY; BUCKETS],
};

unsafe fn bucket(address: usize) -> *mut Queue {
    // SAFETY: only the address is taken.
    unsafe { &raw mut SCHEDULER.waiting[address / 4 % BUCKETS] }
}

pub(super) unsafe fn current() -> *mut Thread {
    // SAFETY: see the module.
    unsafe { SCHEDULER.current }
}

pub(super) unsafe fn set_first(thread: *mut Thread) {
    // SAFETY: see the module.
    unsafe { SCHEDULER.current = thread };
}

/// `thread` must have a context, and be in no queue.
pub(super) unsafe fn make_ready(thread: *mut Thread) {
    // SAFETY: the caller vouches for the thread.
    unsafe { Queue::push(&raw mut SCHEDULER.ready, thread) };
}

/// Real time, by libc's own clock, so that no host is asked.
pub(super) fn now(clock: libc::clockid_t) -> Duration {
    let mut time = to_timespec(Duration::ZERO);
    // SAFETY: `time` is writable. The vDSO would read the cycle counter, which faults in a run.
    unsafe {
        kernel(
            libc::SYS_clock_gettime,
            [clock.into(), &raw mut time as _, 0, 0, 0, 0],
        )
    };
    to_duration(&time)
}

/// Makes ready each fiber whose deadline has passed.
unsafe fn expire() {
    // SAFETY: see the module. Each slot that has been taken has a record.
    unsafe {
        let Some(first) = SCHEDULER.first_deadline else {
            return;
        };
        let now = now(libc::CLOCK_MONOTONIC);
        if now < first {
            return;
        }
        SCHEDULER.first_deadline = None;
        for thread in (0..stacks::used()).map(record_of) {
            match (*thread).fiber.deadline {
                Some(deadline) if deadline <= now => {
                    Queue::take(bucket((*thread).fiber.waits_on), |other| other == thread);
                    (*thread).fiber.deadline = None;
                    (*thread).fiber.timed_out = true;
                    make_ready(thread);
                }
                Some(deadline) => note_deadline(deadline),
                None => {}
            }
        }
    }
}

unsafe fn note_deadline(deadline: Duration) {
    // SAFETY: see the module.
    unsafe {
        let first = SCHEDULER.first_deadline;
        SCHEDULER.first_deadline = Some(first.map_or(deadline, |first| first.min(deadline)));
    }
}

/// Runs other fibers until this one has been made ready again.
pub(super) unsafe fn block() {
    // SAFETY: see the module. A fiber that is ready has a context that has not been used.
    unsafe {
        let next = loop {
            if let Some(next) = Queue::take(&raw mut SCHEDULER.ready, |_| true) {
                break next;
            }
            let Some(deadline) = SCHEDULER.first_deadline else {
                give_up("every fiber is blocked", None)
            };
            let time = to_timespec(deadline);
            let (clock, flags) = (libc::CLOCK_MONOTONIC.into(), libc::TIMER_ABSTIME.into());
            let time = &raw const time as c_long;
            kernel(libc::SYS_clock_nanosleep, [clock, flags, time, 0, 0, 0]);
            expire();
        };
        let own = current();
        if next != own {
            SCHEDULER.current = next;
            let (context, block) = ((*next).fiber.context, (*next).fiber.block);
            switch(&raw mut (*own).fiber.context, context, block);
        }
    }
}

pub(super) unsafe fn yield_now() {
    // SAFETY: the current fiber is in no queue, and has a context by the time that another runs.
    unsafe {
        expire();
        make_ready(current());
        block();
    }
}

/// Blocks until a wake of `address`. Returns false if `timeout` of real time passed first, which
/// is noticed only when a fiber yields or none can run.
pub(super) unsafe fn wait(address: usize, timeout: Option<Duration>) -> bool {
    // SAFETY: see the module. The current fiber is in no queue.
    unsafe {
        let own = current();
        let deadline = timeout.and_then(|timeout| now(libc::CLOCK_MONOTONIC).checked_add(timeout));
        if let Some(deadline) = deadline {
            note_deadline(deadline);
        }
        (*own).fiber.waits_on = address;
        (*own).fiber.deadline = deadline;
        (*own).fiber.timed_out = false;
        Queue::push(bucket(address), own);
        block();
        !(*own).fiber.timed_out
    }
}

/// Makes up to `count` waiters ready, and says how many there were.
pub(super) unsafe fn wake(address: usize, count: u32) -> u32 {
    let mut woken = 0;
    // SAFETY: see the module. A waiter has a context, and has just left its queue.
    unsafe {
        let is_waiter = |thread: *mut Thread| (*thread).fiber.waits_on == address;
        while woken < count
            && let Some(thread) = Queue::take(bucket(address), is_waiter)
        {
            (*thread).fiber.deadline = None;
            make_ready(thread);
            woken += 1;
        }
    }
    woken
}
