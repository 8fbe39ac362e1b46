//! The calls that x86-64 has kept from before their general forms.

use std::ffi::{c_int, c_long};
use std::time::Duration;

use libc::timeval;

use super::readiness::{poll, select, timeout_of};
use super::{Answer, Arguments, Caller, Stop};
use crate::call::Call;
use crate::file_call::Stamp;
use crate::host::Clock;
use crate::process_call::ProcessCall;

const HERE: c_long = libc::AT_FDCWD as c_long;
const STAYS: c_long = libc::AT_SYMLINK_NOFOLLOW as c_long;

fn duration(time: timeval) -> Duration {
    Duration::from_secs(time.tv_sec.max(0) as u64)
        + Duration::from_micros(time.tv_usec.max(0) as u64)
}

fn set_times(caller: &Caller<'_>, folder: c_long, path: c_long, times: c_long) -> Answer {
    let stamps = caller
        .get_if::<[timeval; 2]>(times)?
        .map(|times| times.map(|time| Stamp::At(duration(time))));
    caller.set_times(folder, path, 0, stamps.unwrap_or([Stamp::Now; 2]))
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, d, e, _]: Arguments) -> Answer {
    let is = |number, given: &[c_long]| {
        let mut arguments = [0; 6];
        arguments[..given.len()].copy_from_slice(given);
        caller.dispatch(number, arguments)
    };
    match number {
        libc::SYS_open => is(libc::SYS_openat, &[HERE, a, b, c]),
        libc::SYS_creat => is(
            libc::SYS_openat,
            &[
                HERE,
                a,
                (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC).into(),
                b,
            ],
        ),
        libc::SYS_stat => is(libc::SYS_newfstatat, &[HERE, a, b]),
        libc::SYS_lstat => is(libc::SYS_newfstatat, &[HERE, a, b, STAYS]),
        libc::SYS_access => is(libc::SYS_faccessat, &[HERE, a, b]),
        libc::SYS_readlink => is(libc::SYS_readlinkat, &[HERE, a, b, c]),
        libc::SYS_mkdir => is(libc::SYS_mkdirat, &[HERE, a, b]),
        libc::SYS_mknod => is(libc::SYS_mknodat, &[HERE, a, b, c]),
        libc::SYS_symlink => is(libc::SYS_symlinkat, &[a, HERE, b]),
        libc::SYS_link => is(libc::SYS_linkat, &[HERE, a, HERE, b]),
        libc::SYS_unlink => is(libc::SYS_unlinkat, &[HERE, a]),
        libc::SYS_rmdir => is(libc::SYS_unlinkat, &[HERE, a, libc::AT_REMOVEDIR.into()]),
        libc::SYS_rename => is(libc::SYS_renameat, &[HERE, a, HERE, b]),
        libc::SYS_chmod => is(libc::SYS_fchmodat, &[HERE, a, b]),
        libc::SYS_chown => is(libc::SYS_fchownat, &[HERE, a, b, c]),
        libc::SYS_lchown => is(libc::SYS_fchownat, &[HERE, a, b, c, STAYS]),
        libc::SYS_utimes => set_times(caller, HERE, a, b),
        libc::SYS_futimesat => set_times(caller, a, b, c),
        libc::SYS_utime => {
            let stamp = |seconds: i64| Stamp::At(Duration::from_secs(seconds.max(0) as u64));
            let stamps = caller.get_if::<[i64; 2]>(b)?.map(|times| times.map(stamp));
            caller.set_times(HERE, a, 0, stamps.unwrap_or([Stamp::Now; 2]))
        }
        libc::SYS_pipe => is(libc::SYS_pipe2, &[a]),
        libc::SYS_dup2 if a as c_int == b as c_int => caller
            .ask(Call::Flags(caller.simulated(a).ok_or(Stop::Passes)?))
            .map(|_| a),
        libc::SYS_dup2 => caller.replace(a, b, 0),
        libc::SYS_poll => poll(caller, a, b, timeout_of(c)),
        libc::SYS_select => select(caller, a, [b, c, d], caller.get_if(e)?.map(duration)),
        libc::SYS_epoll_create => is(libc::SYS_epoll_create1, &[]),
        libc::SYS_epoll_wait => is(libc::SYS_epoll_pwait, &[a, b, c, d]),
        libc::SYS_eventfd => is(libc::SYS_eventfd2, &[a]),
        libc::SYS_inotify_init => is(libc::SYS_inotify_init1, &[]),
        libc::SYS_signalfd => is(libc::SYS_signalfd4, &[]),
        libc::SYS_getpgrp => is(libc::SYS_getpgid, &[]),
        libc::SYS_time => {
            let now = caller.host.now(Clock::Wall).as_secs() as i64;
            caller.put_if(a, now).map(|()| now)
        }
        libc::SYS_pause if caller.child.is_some() => {
            caller.process(ProcessCall::AwaitSignal(0, None))
        }
        libc::SYS_alarm if caller.child.is_some() => {
            let left =
                caller.process(ProcessCall::Alarm(Duration::from_secs((a as u32).into())))?;
            Ok((left as u64).div_ceil(1_000) as i64)
        }
        _ => Err(Stop::IsUnknown),
    }
}
