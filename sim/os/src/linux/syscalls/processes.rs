//! Waiting for children, signalling them, and their groups.

use std::ffi::{c_int, c_long};

use super::caller::Plain;
use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, Errno, Fd, Reply};
use crate::host::{Signal, hosted};
use crate::platform::signals::raise_in_a_run;
use crate::process_call::{Pid, ProcessCall, Waiting, Whom};

fn whom(id: c_long) -> Whom {
    match id as c_int {
        -1 => Whom::Any,
        0 => Whom::OwnGroup,
        id @ 1.. => Whom::Process(Pid(id)),
        id => Whom::Group(Pid(id.wrapping_neg())),
    }
}

fn unless_own(id: c_long) -> Option<Pid> {
    Some(Pid(id as c_int)).filter(|pid| pid.0 != 0)
}

/// A `siginfo_t`, as the words that it is made of.
pub(super) fn information(signal: Signal, code: c_int, from: Pid, status: c_int) -> [c_int; 32] {
    let mut words = [0; 32];
    // SAFETY: it takes no arguments.
    let user = unsafe { libc::getuid() } as c_int;
    words[..7].copy_from_slice(&[signal.0, 0, code, 0, from.0, user, status]);
    words
}

fn wait(
    caller: &Caller<'_>,
    whom: Whom,
    flags: c_int,
    usage: c_long,
) -> Answer<Option<(Pid, c_int)>> {
    let has = |flag| flags & flag != 0;
    let waiting = Waiting {
        blocks: !has(libc::WNOHANG),
        reaps: !has(libc::WNOWAIT),
        wants_exits: has(libc::WEXITED),
        wants_stops: has(libc::WSTOPPED),
        wants_continues: has(libc::WCONTINUED),
    };
    let reply = caller.ask(Call::Process(ProcessCall::Wait(whom, waiting)))?;
    caller.put_if(usage, libc::rusage::zeroed())?;
    Ok(match reply {
        Reply::Child(pid, status) => Some((pid, status)),
        _ => None,
    })
}

fn wait_by_id(caller: &Caller<'_>, [kind, id, out, flags, usage, _]: Arguments) -> Answer {
    let whom = match kind as u32 {
        libc::P_ALL => Whom::Any,
        libc::P_PID => Whom::Process(Pid(id as c_int)),
        libc::P_PGID => unless_own(id).map_or(Whom::OwnGroup, Whom::Group),
        libc::P_PIDFD => Whom::Descriptor(Fd(id as c_int)),
        _ => return Err(Errno::Invalid.into()),
    };
    let words = wait(caller, whom, flags as c_int, usage)?.map_or([0; 32], |(pid, status)| {
        let (code, status) = match status {
            _ if libc::WIFEXITED(status) => (libc::CLD_EXITED, libc::WEXITSTATUS(status)),
            _ if libc::WIFCONTINUED(status) => (libc::CLD_CONTINUED, libc::SIGCONT),
            _ if libc::WIFSTOPPED(status) => (libc::CLD_STOPPED, libc::WSTOPSIG(status)),
            _ => (libc::CLD_KILLED, libc::WTERMSIG(status)),
        };
        information(Signal::CHILD, code, pid, status)
    });
    caller.put_if(out, words).map(|()| 0)
}

fn kill(caller: &Caller<'_>, whom: Whom, signal: c_long) -> Answer {
    let signal = Signal(signal as c_int);
    if !(0..=64).contains(&signal.0) {
        return Err(Errno::Invalid.into());
    }
    if caller.child.is_none() && whom == Whom::Process(Pid(std::process::id() as c_int)) {
        return Ok(hosted(|| raise_in_a_run(signal.0)).unwrap_or(0).into());
    }
    caller.process(ProcessCall::Kill(whom, signal))
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, arguments: Arguments) -> Answer {
    let [a, b, c, d, ..] = arguments;
    match number {
        libc::SYS_wait4 => match wait(caller, whom(a), c as c_int | libc::WEXITED, d)? {
            Some((pid, status)) => caller.put_if(b, status).map(|()| pid.0.into()),
            None => Ok(0),
        },
        libc::SYS_waitid => wait_by_id(caller, arguments),
        libc::SYS_kill => kill(caller, whom(a), b),
        libc::SYS_tgkill => kill(caller, whom(a), c),
        libc::SYS_pidfd_send_signal => kill(caller, Whom::Descriptor(Fd(a as c_int)), b),
        libc::SYS_pidfd_open => {
            let fd = caller.process(ProcessCall::Open(Pid(a as c_int)))?;
            if b as c_int & libc::O_NONBLOCK != 0 {
                caller.ask(Call::SetNonblocking(Fd(fd as c_int), true))?;
            }
            Ok(fd)
        }
        libc::SYS_getpgid => caller.process(ProcessCall::Group(unless_own(a))),
        libc::SYS_setpgid => caller.process(ProcessCall::SetGroup(unless_own(a), unless_own(b))),
        libc::SYS_getsid => caller.process(ProcessCall::Session(unless_own(a))),
        libc::SYS_setsid => caller.process(ProcessCall::NewSession),
        libc::SYS_getpid => Ok(caller.child.ok_or(Stop::Passes)?.pid.0.into()),
        libc::SYS_getppid if caller.child.is_some() => caller.process(ProcessCall::Parent),
        libc::SYS_prctl if caller.child.is_some() && a as c_int == libc::PR_SET_PDEATHSIG => {
            caller.process(ProcessCall::OnParentDeath(Signal(b as c_int)))
        }
        _ => Err(Stop::IsUnknown),
    }
}
