//! Clocks, sleeps, timers and randomness.

use std::ffi::{c_int, c_long};
use std::time::Duration;

use libc::{itimerspec, timespec, timeval};

use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Expiry, Fd, Reply};
use crate::host::{Clock, hosted};
use crate::platform::preloaded::{Use, tell};
use crate::platform::time::{simulated_clock, to_duration, to_timespec};

/// Linux gives no more at once.
const MOST_RANDOM_BYTES: usize = (1 << 25) - 1;
const PR_GET_AUXV: c_int = 0x4155_5856;

fn checked(time: &timespec) -> Result<Duration, Errno> {
    let is_valid = time.tv_sec >= 0 && (0..1_000_000_000).contains(&time.tv_nsec);
    is_valid.then(|| to_duration(time)).ok_or(Errno::Invalid)
}

/// Only a child's sleep can be cut short, by a signal.
fn sleep(
    caller: &Caller<'_>,
    clock: Clock,
    is_absolute: bool,
    time: c_long,
    left: c_long,
) -> Answer {
    let (time, now) = (checked(&caller.get(time)?)?, caller.host.now(clock));
    let end = if is_absolute {
        time
    } else {
        now.saturating_add(time)
    };
    caller.host.sleep(end.saturating_sub(now));
    let rest = end.saturating_sub(caller.host.now(clock));
    if rest.is_zero() || caller.child.is_none() {
        return Ok(0);
    }
    if !is_absolute {
        caller.put_if(left, to_timespec(rest))?;
    }
    Err(Errno::Interrupted.into())
}

fn set_timer(
    caller: &Caller<'_>,
    fd: Fd,
    expiry: Option<Expiry>,
    is_absolute: bool,
    old: c_long,
) -> Answer {
    if let Reply::Expiry(before) = caller.ask(Call::SetTimer {
        fd,
        expiry,
        is_absolute,
    })? {
        let before = itimerspec {
            it_interval: to_timespec(before.every),
            it_value: to_timespec(before.after),
        };
        caller.put_if(old, before)?;
    }
    Ok(0)
}

/// rustix finds the vDSO through this, and would read the real clock there.
fn auxiliary_vector(caller: &Caller<'_>, at: c_long, room: c_long) -> Answer {
    let process = caller
        .child
        .map_or("self".into(), |child| child.real.to_string());
    let mut bytes = std::fs::read(format!("/proc/{process}/auxv")).map_err(Errno::from)?;
    for entry in bytes.chunks_exact_mut(16) {
        if entry[..8] == libc::AT_SYSINFO_EHDR.to_ne_bytes() {
            entry[..8].copy_from_slice(&libc::AT_IGNORE.to_ne_bytes());
        }
    }
    caller.put_bytes(at, &bytes[..bytes.len().min(room as usize)])?;
    Ok(bytes.len() as i64)
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, d, ..]: Arguments) -> Answer {
    let clock = || simulated_clock(a as c_int).ok_or(Stop::Passes);
    let timer = || caller.simulated(a).ok_or(Stop::Passes);
    match number {
        libc::SYS_clock_gettime => caller
            .put(b, to_timespec(caller.host.now(clock()?)))
            .map(|()| 0),
        libc::SYS_gettimeofday => {
            let now = caller.host.now(Clock::Wall);
            let now = timeval {
                tv_sec: now.as_secs() as i64,
                tv_usec: now.subsec_micros().into(),
            };
            caller.put_if(a, now).map(|()| 0)
        }
        libc::SYS_nanosleep => sleep(caller, Clock::Monotonic, false, a, b),
        libc::SYS_clock_nanosleep => sleep(
            caller,
            clock()?,
            b as c_int & libc::TIMER_ABSTIME != 0,
            c,
            d,
        ),
        libc::SYS_sched_yield => {
            caller.host.yield_now();
            Ok(0)
        }
        libc::SYS_getrandom => {
            hosted(|| tell(Use::Randomness));
            let mut bytes = vec![0; MOST_RANDOM_BYTES.min(b as usize)];
            caller.host.fill_random(&mut bytes);
            caller.put_bytes(a, &bytes).map(|()| bytes.len() as i64)
        }
        libc::SYS_timerfd_create => {
            let fd = caller.number(Call::Timer {
                clock: simulated_clock(a as c_int).ok_or(Errno::Invalid)?,
                nonblocking: b as c_int & libc::TFD_NONBLOCK != 0,
            })?;
            caller.opened(fd, b)
        }
        libc::SYS_timerfd_settime => {
            let new: itimerspec = caller.get(c)?;
            let expiry = Expiry {
                after: checked(&new.it_value)?,
                every: checked(&new.it_interval)?,
            };
            set_timer(
                caller,
                timer()?,
                Some(expiry),
                b as c_int & libc::TFD_TIMER_ABSTIME != 0,
                d,
            )
        }
        libc::SYS_timerfd_gettime => set_timer(caller, timer()?, None, false, b),
        libc::SYS_prctl if a as c_int == PR_GET_AUXV => auxiliary_vector(caller, b, c),
        _ => Err(Stop::IsUnknown),
    }
}
