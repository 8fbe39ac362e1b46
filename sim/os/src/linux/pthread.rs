//! libc's locks, condition variables and semaphores, whose futex calls never leave libc.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use libc::{EBUSY, ETIMEDOUT, clockid_t, pthread_cond_t, pthread_mutex_t, pthread_rwlock_t};
use libc::{sem_t, timespec};

use super::fail;
use super::time::to_duration;
use crate::host::{Clock, Host, with_host};

/// A lock is usually held by a thread outside the run, such as another in the allocator, and
/// that one lets go in real time.
const REAL_TRIES: u32 = 200;

thread_local! {
    /// How many locks the thread holds. One may be the allocator's, which a host needs too, so the
    /// thread must keep its turn while it has any.
    static HELD: Cell<u32> = const { Cell::new(0) };
}

/// Returns false at the deadline.
fn wait<T>(host: &dyn Host, on: *mut T, deadline: Option<&timespec>) -> bool {
    let timeout = deadline.map(to_duration).map(|deadline| {
        // Which clock a condition variable uses is private, but the two are decades apart.
        let clocks = [Clock::Wall, Clock::Monotonic].map(|clock| host.now(clock));
        let is_wall = deadline > clocks[0] / 2;
        deadline.saturating_sub(clocks[usize::from(!is_wall)])
    });
    timeout != Some(Duration::ZERO) && host.wait(on.addr(), None, timeout)
}

fn wake<T>(on: *mut T, count: u32) {
    with_host(|host| host.wake(on.addr(), count));
}

fn taken(result: Option<c_int>) -> Option<c_int> {
    HELD.set(HELD.get() + u32::from(result == Some(0)));
    result
}

fn released<T>(lock: *mut T, count: u32) {
    with_host(|host| {
        HELD.set(HELD.get().saturating_sub(1));
        host.wake(lock.addr(), count);
    });
}

/// Tries until it gets something other than `EBUSY`, and waits in between.
fn acquire<T>(
    on: *mut T,
    deadline: Option<&timespec>,
    attempt: impl Fn() -> c_int,
) -> Option<c_int> {
    // Among fibers, nothing else runs meanwhile.
    let real_tries = if super::is_rewinding() { 1 } else { REAL_TRIES };
    with_host(|host| {
        loop {
            host.uses_lock(on.addr(), HELD.get() == 0);
            let mut tries = (0..real_tries).map(|nth| {
                if nth > 0 {
                    std::thread::yield_now();
                }
                attempt()
            });
            match tries.find(|&result| result != EBUSY) {
                Some(result) => return result,
                None if !wait(host, on, deadline) => return ETIMEDOUT,
                None => {}
            }
        }
    })
}

/// The mutex must be locked by the caller.
unsafe fn wait_on_condition(
    condition: *mut pthread_cond_t,
    mutex: *mut pthread_mutex_t,
    deadline: *const timespec,
) -> Option<c_int> {
    // SAFETY: these are the caller's own arguments.
    unsafe {
        let was_woken = with_host(|host| {
            libc::pthread_mutex_unlock(mutex);
            HELD.set(HELD.get().saturating_sub(1));
            host.wake(mutex.addr(), 1);
            wait(host, condition, deadline.as_ref())
        })?;
        pthread_mutex_lock(mutex);
        Some(if was_woken { 0 } else { ETIMEDOUT })
    }
}

unsafe fn wait_on_semaphore(semaphore: *mut sem_t, deadline: *const timespec) -> Option<c_int> {
    // SAFETY: these are the caller's own arguments.
    let result = unsafe {
        let attempt = || {
            if libc::sem_trywait(semaphore) == 0 {
                0
            } else {
                EBUSY
            }
        };
        acquire(semaphore, deadline.as_ref(), attempt)?
    };
    Some(if result == 0 { 0 } else { fail(result) })
}

overrides! {
    real;

    fn pthread_mutex_lock(mutex: *mut pthread_mutex_t) -> c_int {
        taken(acquire(mutex, None, || libc::pthread_mutex_trylock(mutex)))
    }

    fn pthread_mutex_trylock(mutex: *mut pthread_mutex_t) -> c_int {
        taken(with_host(|host| {
            host.uses_lock(mutex.addr(), HELD.get() == 0);
            real(mutex)
        }))
    }

    fn pthread_mutex_unlock(mutex: *mut pthread_mutex_t) -> c_int {
        let result = real(mutex);
        released(mutex, 1);
        Some(result)
    }

    fn pthread_rwlock_rdlock(lock: *mut pthread_rwlock_t) -> c_int {
        taken(acquire(lock, None, || libc::pthread_rwlock_tryrdlock(lock)))
    }

    fn pthread_rwlock_wrlock(lock: *mut pthread_rwlock_t) -> c_int {
        taken(acquire(lock, None, || libc::pthread_rwlock_trywrlock(lock)))
    }

    fn pthread_rwlock_unlock(lock: *mut pthread_rwlock_t) -> c_int {
        let result = real(lock);
        released(lock, u32::MAX);
        Some(result)
    }

    fn pthread_cond_wait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t) -> c_int {
        wait_on_condition(condition, mutex, std::ptr::null())
    }

    fn pthread_cond_timedwait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, deadline: *const timespec) -> c_int {
        wait_on_condition(condition, mutex, deadline)
    }

    fn pthread_cond_clockwait(condition: *mut pthread_cond_t, mutex: *mut pthread_mutex_t, _clock: clockid_t, deadline: *const timespec) -> c_int {
        wait_on_condition(condition, mutex, deadline)
    }

    fn pthread_cond_signal(condition: *mut c_void) -> c_int {
        wake(condition, 1);
        None
    }

    fn pthread_cond_broadcast(condition: *mut c_void) -> c_int {
        wake(condition, u32::MAX);
        None
    }

    fn sem_wait(semaphore: *mut sem_t) -> c_int {
        wait_on_semaphore(semaphore, std::ptr::null())
    }

    fn sem_timedwait(semaphore: *mut sem_t, deadline: *const timespec) -> c_int {
        wait_on_semaphore(semaphore, deadline)
    }

    fn sem_post(semaphore: *mut sem_t) -> c_int {
        let result = real(semaphore);
        wake(semaphore, 1);
        Some(result)
    }
}
