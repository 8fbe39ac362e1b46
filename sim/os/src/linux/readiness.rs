//! epoll, poll and eventfd.

use std::ffi::{c_int, c_uint, c_void};
use std::time::Duration;

use libc::{epoll_event, nfds_t, pollfd, timespec};

use super::time::to_duration;
use super::{ask, ask_of_simulated, fail, refuse, simulated, status};
use crate::call::{Call, EpollChange, Fd, Polled, Readiness, Reply};

fn timeout_of(millis: c_int) -> Option<Duration> {
    u64::try_from(millis).ok().map(Duration::from_millis)
}

/// `out` must have room for `room` events.
unsafe fn wait(epoll: c_int, out: *mut epoll_event, room: c_int, millis: c_int) -> Option<c_int> {
    let Some(epoll) = simulated(epoll) else {
        return refuse("a runtime or epoll that was made outside the run");
    };
    let Ok(room @ 1..) = usize::try_from(room) else {
        return Some(fail(libc::EINVAL));
    };
    let reply = ask_of_simulated(Call::EpollWait {
        epoll,
        room,
        timeout: timeout_of(millis),
    });
    if let Ok(Reply::Events(events)) = &reply {
        for (index, &(ready, token)) in events.iter().take(room).enumerate() {
            // SAFETY: the index is within the caller's room.
            unsafe {
                out.add(index).write(epoll_event {
                    events: ready.0,
                    u64: token,
                })
            };
        }
    }
    Some(status(reply))
}

/// `entries` must point to `count` of them.
unsafe fn poll_entries(
    entries: *mut pollfd,
    count: nfds_t,
    timeout: Option<Duration>,
) -> Option<c_int> {
    let entries = match count {
        0 => &mut [],
        // SAFETY: the caller vouches for the entries.
        _ => unsafe { std::slice::from_raw_parts_mut(entries, count as usize) },
    };
    if entries
        .iter()
        .any(|entry| (0..Fd::FIRST).contains(&entry.fd))
    {
        let is_harmless =
            timeout == Some(Duration::ZERO) && entries.iter().all(|entry| entry.fd < Fd::FIRST);
        return if is_harmless {
            None
        } else {
            refuse("poll, on a real descriptor")
        };
    }
    let ours = |entry: &pollfd| Polled {
        fd: Fd(entry.fd),
        interest: Readiness(entry.events as u32),
        ready: Readiness::NONE,
    };
    let mut polled: Vec<_> = entries.iter().map(ours).collect();
    let reply = ask(Call::Poll {
        entries: &mut polled,
        timeout,
    })?;
    for (entry, polled) in entries.iter_mut().zip(polled) {
        entry.revents = polled.ready.0 as i16;
    }
    Some(status(reply))
}

overrides! {
    real;

    fn eventfd(count: c_uint, flags: c_int) -> c_int {
        let [is_semaphore, nonblocking] = [libc::EFD_SEMAPHORE, libc::EFD_NONBLOCK].map(|flag| flags & flag != 0);
        ask(Call::EventFd { count: count.into(), is_semaphore, nonblocking }).map(status)
    }

    fn epoll_create(_size: c_int) -> c_int {
        ask(Call::EpollCreate).map(status)
    }

    fn epoll_create1(_flags: c_int) -> c_int {
        ask(Call::EpollCreate).map(status)
    }

    fn epoll_ctl(epoll: c_int, operation: c_int, fd: c_int, event: *mut epoll_event) -> c_int {
        let change = match (operation, event.as_ref()) {
            _ if Fd(fd) == Fd::INERT => return Some(0),
            (libc::EPOLL_CTL_ADD, Some(event)) => EpollChange::Add(Readiness(event.events), event.u64),
            (libc::EPOLL_CTL_MOD, Some(event)) => EpollChange::Modify(Readiness(event.events), event.u64),
            (libc::EPOLL_CTL_DEL, _) => EpollChange::Remove,
            _ => return simulated(epoll).map(|_| fail(libc::EINVAL)),
        };
        match (simulated(epoll), simulated(fd)) {
            (Some(epoll), Some(fd)) => Some(status(ask_of_simulated(Call::EpollControl { epoll, fd, change }))),
            (Some(_), None) => refuse("a real descriptor in a simulated epoll"),
            (None, Some(_)) => refuse("a runtime or epoll that was made outside the run"),
            (None, None) => None,
        }
    }

    fn epoll_wait(epoll: c_int, out: *mut epoll_event, room: c_int, millis: c_int) -> c_int {
        wait(epoll, out, room, millis)
    }

    fn epoll_pwait(epoll: c_int, out: *mut epoll_event, room: c_int, millis: c_int, _mask: *const c_void) -> c_int {
        wait(epoll, out, room, millis)
    }

    fn poll(entries: *mut pollfd, count: nfds_t, millis: c_int) -> c_int {
        poll_entries(entries, count, timeout_of(millis))
    }

    fn ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, _mask: *const c_void) -> c_int {
        poll_entries(entries, count, timeout.as_ref().map(to_duration))
    }
}
