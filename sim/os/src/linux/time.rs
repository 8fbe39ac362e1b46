//! Clocks, sleeps and randomness.

use std::ffi::{c_int, c_uint, c_void};
use std::time::Duration;

use libc::{clockid_t, time_t, timespec, timeval};

use crate::host::{Clock, with_host};

pub(super) fn to_timespec(time: Duration) -> timespec {
    timespec {
        tv_sec: time.as_secs().try_into().unwrap_or(time_t::MAX),
        tv_nsec: time.subsec_nanos().into(),
    }
}

pub(super) fn to_duration(time: &timespec) -> Duration {
    let nanos = time.tv_nsec.clamp(0, 999_999_999) as u32;
    Duration::new(time.tv_sec.try_into().unwrap_or(0), nanos)
}

pub(super) fn simulated_clock(clock: clockid_t) -> Option<Clock> {
    match clock {
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => Some(Clock::Wall),
        libc::CLOCK_MONOTONIC
        | libc::CLOCK_MONOTONIC_COARSE
        | libc::CLOCK_MONOTONIC_RAW
        | libc::CLOCK_BOOTTIME => Some(Clock::Monotonic),
        _ => None,
    }
}

/// `out` must have room for `length` bytes.
unsafe fn fill_random(out: *mut c_void, length: usize) -> Option<()> {
    super::preloaded::tell(super::preloaded::Use::Randomness);
    with_host(|host| {
        if length > 0 {
            // SAFETY: the caller's bytes, which are initialised first.
            host.fill_random(unsafe {
                out.write_bytes(0, length);
                std::slice::from_raw_parts_mut(out.cast(), length)
            });
        }
    })
}

overrides! {
    real;

    fn clock_gettime(clock: clockid_t, out: *mut timespec) -> c_int {
        let now = with_host(|host| Some(host.now(simulated_clock(clock)?)))??;
        out.write(to_timespec(now));
        Some(0)
    }

    fn gettimeofday(out: *mut timeval, _zone: *mut c_void) -> c_int {
        let now = with_host(|host| host.now(Clock::Wall))?;
        if let Some(out) = out.as_mut() {
            (out.tv_sec, out.tv_usec) = (now.as_secs() as time_t, now.subsec_micros().into());
        }
        Some(0)
    }

    fn time(out: *mut time_t) -> time_t {
        let now = with_host(|host| host.now(Clock::Wall))?.as_secs() as time_t;
        if !out.is_null() {
            out.write(now);
        }
        Some(now)
    }

    fn nanosleep(time: *const timespec, _left: *mut timespec) -> c_int {
        with_host(|host| host.sleep(to_duration(&*time))).map(|()| 0)
    }

    fn clock_nanosleep(clock: clockid_t, flags: c_int, time: *const timespec, _left: *mut timespec) -> c_int {
        let clock = simulated_clock(clock)?;
        with_host(|host| {
            let is_absolute = flags & libc::TIMER_ABSTIME != 0;
            let origin = if is_absolute { host.now(clock) } else { Duration::ZERO };
            host.sleep(to_duration(&*time).saturating_sub(origin));
            0
        })
    }

    fn usleep(micros: c_uint) -> c_int {
        with_host(|host| host.sleep(Duration::from_micros(micros.into()))).map(|()| 0)
    }

    fn sleep(seconds: c_uint) -> c_uint {
        with_host(|host| host.sleep(Duration::from_secs(seconds.into()))).map(|()| 0)
    }

    // Without the vDSO, rustix reads the clock by a system call.
    fn getauxval(kind: libc::c_ulong) -> libc::c_ulong {
        (kind == libc::AT_SYSINFO_EHDR && crate::host::is_hosted()).then_some(0)
    }

    fn sched_yield() -> c_int {
        with_host(|host| host.yield_now()).map(|()| 0)
    }

    fn getrandom(out: *mut c_void, length: usize, _flags: c_uint) -> isize {
        fill_random(out, length).map(|()| length as isize)
    }

    fn getentropy(out: *mut c_void, length: usize) -> c_int {
        // libc refuses longer requests, and should go on doing so.
        (length <= 256).then(|| fill_random(out, length))?.map(|()| 0)
    }
}
