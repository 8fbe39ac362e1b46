//! A child's handlers and masks. Those of the run's own process are in `linux/signals.rs`.

use std::ffi::{c_int, c_long};
use std::time::Duration;

use libc::{timespec, timeval};

use super::processes::information;
use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Reply};
use crate::host::Signal;
use crate::platform::time::to_duration;
use crate::process_call::ProcessCall;

fn block(caller: &Caller<'_>, how: c_int, new: c_long, old: c_long) -> Answer {
    let (keep, add) = match (how, caller.get_if::<u64>(new)?) {
        (_, None) => (u64::MAX, 0),
        (libc::SIG_BLOCK, Some(set)) => (u64::MAX, set),
        (libc::SIG_UNBLOCK, Some(set)) => (!set, 0),
        (libc::SIG_SETMASK, Some(set)) => (0, set),
        _ => return Err(Errno::Invalid.into()),
    };
    let before = caller.process(ProcessCall::Block { keep, add })?;
    caller.put_if(old, before).map(|()| 0)
}

fn set_alarm(caller: &Caller<'_>, new: c_long, old: c_long) -> Answer {
    let [every, after] = caller.get::<[timeval; 2]>(new)?;
    if (every.tv_sec, every.tv_usec) != (0, 0) {
        return caller.refuse("setitimer, with an interval");
    }
    let after = to_duration(&timespec {
        tv_sec: after.tv_sec,
        tv_nsec: after.tv_usec.saturating_mul(1_000),
    });
    let left = Duration::from_millis(caller.process(ProcessCall::Alarm(after))? as u64);
    let left = timeval {
        tv_sec: left.as_secs() as i64,
        tv_usec: left.subsec_micros().into(),
    };
    caller.put_if(old, [every, left]).map(|()| 0)
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, ..]: Arguments) -> Answer {
    caller.child.ok_or(Stop::IsUnknown)?;
    match number {
        libc::SYS_rt_sigaction => {
            let change = ProcessCall::Action(Signal(a as c_int), caller.get_if(b)?);
            if let Reply::Action(before) = caller.ask(Call::Process(change))? {
                caller.put_if(c, before)?;
            }
            Ok(0)
        }
        libc::SYS_rt_sigprocmask => block(caller, a as c_int, b, c),
        libc::SYS_rt_sigpending => caller
            .put(a, caller.process(ProcessCall::Pending)?)
            .map(|()| 0),
        libc::SYS_rt_sigsuspend => {
            caller.wait_with_mask(a)?;
            caller.process(ProcessCall::AwaitSignal(0, None))
        }
        libc::SYS_rt_sigtimedwait => {
            let timeout = caller.get_if::<timespec>(c)?.as_ref().map(to_duration);
            match caller.ask(Call::Process(ProcessCall::AwaitSignal(
                caller.get(a)?,
                timeout,
            )))? {
                Reply::Signal(taken) => {
                    caller.put_if(b, information(taken.signal, 0, taken.sender, 0))?;
                    Ok(taken.signal.0.into())
                }
                _ => Err(Errno::WouldBlock.into()),
            }
        }
        libc::SYS_setitimer if a as c_int == libc::ITIMER_REAL => set_alarm(caller, b, c),
        // Callers such as `timeout` then use `alarm`.
        libc::SYS_timer_create => Err(Errno::NoSuchCall.into()),
        _ => Err(Stop::IsUnknown),
    }
}
