//! epoll, poll, select and eventfd.

use std::ffi::{c_int, c_long};
use std::mem::offset_of;
use std::time::Duration;

use libc::{epoll_event, pollfd, timespec};

use super::{Answer, Arguments, Caller, Stop};
use crate::call::{Call, EpollChange, Errno, Fd, Polled, Readiness, Reply};
use crate::platform::time::to_duration;

const REAL_EPOLL: &str = "a runtime or epoll that was made outside the run";
const MOST_POLLED: usize = 1 << 20;
const SET_SIZE: usize = 1_024;

pub(super) fn timeout_of(millis: c_long) -> Option<Duration> {
    u64::try_from(millis as c_int)
        .ok()
        .map(Duration::from_millis)
}

fn timeout_at(caller: &Caller<'_>, at: c_long) -> Answer<Option<Duration>> {
    Ok(caller.get_if::<timespec>(at)?.as_ref().map(to_duration))
}

fn wait(caller: &Caller<'_>, [epoll, out, room]: [c_long; 3], timeout: Option<Duration>) -> Answer {
    let Some(epoll) = caller.simulated(epoll) else {
        return caller.refuse(REAL_EPOLL);
    };
    let Ok(room @ 1..) = usize::try_from(room as c_int) else {
        return Err(Errno::Invalid.into());
    };
    let reply = caller.ask(Call::EpollWait {
        epoll,
        room,
        timeout,
    })?;
    if let Reply::Events(events) = &reply {
        for (nth, &(ready, token)) in events.iter().enumerate() {
            let event = epoll_event {
                events: ready.0,
                u64: token,
            };
            caller.put(out + (nth * size_of::<epoll_event>()) as c_long, event)?;
        }
    }
    Ok(reply.number())
}

fn control(caller: &Caller<'_>, [epoll, operation, fd, event]: [c_long; 4]) -> Answer {
    if Fd(fd as c_int) == Fd::INERT {
        return Ok(0);
    }
    let (epoll, fd) = match (caller.simulated(epoll), caller.simulated(fd)) {
        (Some(epoll), Some(fd)) => (epoll, fd),
        (Some(_), None) if (fd as c_int) < 0 => return Err(Errno::BadDescriptor.into()),
        (Some(_), None) => return caller.refuse("a real descriptor in a simulated epoll"),
        (None, Some(_)) => return caller.refuse(REAL_EPOLL),
        (None, None) => return Err(Stop::Passes),
    };
    let change = match (operation as c_int, caller.get_if::<epoll_event>(event)?) {
        (libc::EPOLL_CTL_ADD, Some(event)) => EpollChange::Add(Readiness(event.events), event.u64),
        (libc::EPOLL_CTL_MOD, Some(event)) => {
            EpollChange::Modify(Readiness(event.events), event.u64)
        }
        (libc::EPOLL_CTL_DEL, _) => EpollChange::Remove,
        _ => return Err(Errno::Invalid.into()),
    };
    caller.number(Call::EpollControl { epoll, fd, change })
}

fn ask_of(caller: &Caller<'_>, entries: &mut [Polled], timeout: Option<Duration>) -> Answer {
    let is_simulated = |entry: &Polled| caller.simulated(entry.fd.0.into()).is_some();
    if entries
        .iter()
        .all(|entry| entry.fd.0 < 0 || is_simulated(entry))
    {
        caller.number(Call::Poll { entries, timeout })
    } else if timeout == Some(Duration::ZERO) && !entries.iter().any(is_simulated) {
        Err(Stop::Passes)
    } else {
        caller.refuse("poll, on a real descriptor")
    }
}

pub(super) fn poll(
    caller: &Caller<'_>,
    at: c_long,
    count: c_long,
    timeout: Option<Duration>,
) -> Answer {
    if count as usize > MOST_POLLED {
        return Err(Errno::Invalid.into());
    }
    let ours = |entry: pollfd| Polled {
        fd: Fd(entry.fd),
        interest: Readiness(entry.events as u16 as u32),
        ready: Readiness::NONE,
    };
    let mut entries = Vec::from_iter(caller.get_all(at, count as usize)?.into_iter().map(ours));
    let ready = ask_of(caller, &mut entries, timeout)?;
    for (nth, entry) in entries.iter().enumerate() {
        let offset = nth * size_of::<pollfd>() + offset_of!(pollfd, revents);
        caller.put(at + offset as c_long, entry.ready.0 as i16)?;
    }
    Ok(ready)
}

/// `sets` are the addresses of those for reading, for writing and for exceptions.
pub(super) fn select(
    caller: &Caller<'_>,
    count: c_long,
    sets: [c_long; 3],
    timeout: Option<Duration>,
) -> Answer {
    let count = usize::try_from(count as c_int)
        .map_err(|_| Errno::Invalid)?
        .min(SET_SIZE);
    let wanted = [Readiness::READ, Readiness::WRITE, Readiness::NONE];
    let counted = [
        Readiness::READ | Readiness::HANG_UP | Readiness::ERROR,
        Readiness::WRITE | Readiness::ERROR,
        Readiness::NONE,
    ];
    let (mut entries, mut owners) = (Vec::new(), Vec::new());
    for (set, &at) in sets.iter().enumerate().filter(|(_, at)| **at != 0) {
        let bits = caller.bytes(at, count.div_ceil(8))?;
        // Nothing in a run has out-of-band data.
        for fd in (0..count).filter(|fd| bits[fd / 8] >> (fd % 8) & 1 == 1 && set < 2) {
            owners.push(set);
            entries.push(Polled {
                fd: Fd(fd as i32),
                interest: wanted[set],
                ready: Readiness::NONE,
            });
        }
    }
    ask_of(caller, &mut entries, timeout)?;
    if entries
        .iter()
        .any(|entry| entry.ready == Readiness::INVALID)
    {
        return Err(Errno::BadDescriptor.into());
    }
    let mut ready = 0;
    for (set, &at) in sets.iter().enumerate().filter(|(_, at)| **at != 0) {
        let mut bits = vec![0; count.next_multiple_of(64) / 8];
        let own = entries
            .iter()
            .zip(&owners)
            .filter(|(_, owner)| **owner == set);
        for (entry, _) in own.filter(|(entry, _)| entry.ready.meets(counted[set])) {
            bits[entry.fd.0 as usize / 8] |= 1 << (entry.fd.0 % 8);
            ready += 1;
        }
        caller.put_bytes(at, &bits)?;
    }
    Ok(ready)
}

pub(super) fn call(caller: &Caller<'_>, number: c_long, [a, b, c, d, e, f]: Arguments) -> Answer {
    match number {
        libc::SYS_epoll_pwait => {
            caller.wait_with_mask(e)?;
            wait(caller, [a, b, c], timeout_of(d))
        }
        libc::SYS_epoll_pwait2 => {
            caller.wait_with_mask(e)?;
            wait(caller, [a, b, c], timeout_at(caller, d)?)
        }
        libc::SYS_epoll_ctl => control(caller, [a, b, c, d]),
        libc::SYS_epoll_create1 => caller.opened(caller.number(Call::EpollCreate)?, a),
        libc::SYS_eventfd2 => {
            let fd = caller.number(Call::EventFd {
                count: (a as u32).into(),
                is_semaphore: b as c_int & libc::EFD_SEMAPHORE != 0,
                nonblocking: b as c_int & libc::EFD_NONBLOCK != 0,
            })?;
            caller.opened(fd, b)
        }
        libc::SYS_ppoll => {
            caller.wait_with_mask(d)?;
            poll(caller, a, b, timeout_at(caller, c)?)
        }
        libc::SYS_pselect6 => {
            caller.wait_with_mask(caller.get_if(f)?.unwrap_or(0))?;
            select(caller, a, [b, c, d], timeout_at(caller, e)?)
        }
        _ => Err(Stop::IsUnknown),
    }
}
