use std::io::{Result, Write};
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLOUT};

use super::*;

table! { levels_and_edges, bad_changes, a_closed_socket_leaves, one_epoll_in_another, counters }

struct Epoll(OwnedFd);

fn checked(result: i32) -> Result<i32> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

impl Epoll {
    fn new() -> Result<Self> {
        // SAFETY: the descriptor is new.
        unsafe { Ok(Self(OwnedFd::from_raw_fd(checked(libc::epoll_create1(0))?))) }
    }

    fn change(&self, operation: i32, socket: &impl AsRawFd, events: i32) -> Result<i32> {
        let mut event = libc::epoll_event {
            events: events as u32,
            u64: 7,
        };
        // SAFETY: the event outlives the call.
        checked(unsafe {
            libc::epoll_ctl(
                self.0.as_raw_fd(),
                operation,
                socket.as_raw_fd(),
                &mut event,
            )
        })
    }

    fn take(&self) -> Result<Vec<(u32, u64)>> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 4];
        // SAFETY: there is room for four.
        let count =
            checked(unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), 4, 0) })?;
        Ok(events[..count as usize]
            .iter()
            .map(|event| (event.events, event.u64))
            .collect())
    }
}

fn levels_and_edges(log: &mut Log) -> Result<()> {
    for mode in [0, EPOLLET, EPOLLONESHOT] {
        let (epoll, (near, far)) = (Epoll::new()?, unix_pair()?);
        epoll.change(EPOLL_CTL_ADD, &far, EPOLLIN | mode)?;
        log.see(epoll.take());
        for _ in 0..2 {
            near.send(b"x")?;
            (0..2).for_each(|_| log.see(epoll.take()));
        }
        epoll.change(EPOLL_CTL_MOD, &far, EPOLLIN | EPOLLOUT | mode)?;
        log.see(epoll.take());
        drop(near);
        log.see(epoll.take());
    }
    Ok(())
}

fn bad_changes(log: &mut Log) -> Result<()> {
    let (epoll, (socket, _far)) = (Epoll::new()?, unix_pair()?);
    for operation in [
        EPOLL_CTL_MOD,
        EPOLL_CTL_DEL,
        EPOLL_CTL_ADD,
        EPOLL_CTL_ADD,
        EPOLL_CTL_DEL,
        EPOLL_CTL_ADD,
    ] {
        log.see(epoll.change(operation, &socket, EPOLLOUT));
    }
    log.see(epoll.take());
    log.see(epoll.change(EPOLL_CTL_ADD, &epoll.0, EPOLLIN));
    let outer = Epoll::new()?;
    outer.change(EPOLL_CTL_ADD, &epoll.0, EPOLLIN)?;
    log.see(epoll.change(EPOLL_CTL_ADD, &outer.0, EPOLLIN));
    Ok(())
}

fn a_closed_socket_leaves(log: &mut Log) -> Result<()> {
    let (epoll, (socket, _far)) = (Epoll::new()?, unix_pair()?);
    epoll.change(EPOLL_CTL_ADD, &socket, EPOLLOUT)?;
    let clone = socket.try_clone()?;
    drop(socket);
    log.see(epoll.take());
    drop(clone);
    log.events(&epoll.0);
    log.see(epoll.take());
    Ok(())
}

fn one_epoll_in_another(log: &mut Log) -> Result<()> {
    let (outer, inner, (near, far)) = (Epoll::new()?, Epoll::new()?, unix_pair()?);
    inner.change(EPOLL_CTL_ADD, &far, EPOLLIN)?;
    outer.change(EPOLL_CTL_ADD, &inner.0, EPOLLIN)?;
    near.send(b"x")?;
    log.see(outer.take());
    read(&far, 1)?;
    log.see(outer.take());
    Ok(())
}

fn counters(log: &mut Log) -> Result<()> {
    for mode in [0, libc::EFD_SEMAPHORE] {
        // SAFETY: the descriptor is new.
        let mut counter = unsafe {
            std::fs::File::from_raw_fd(checked(libc::eventfd(1, libc::EFD_NONBLOCK | mode))?)
        };
        log.see(counter.write(&1_u64.to_ne_bytes()));
        log.see(counter.write(&[1]));
        log.see(counter.read(&mut [0]));
        for _ in 0..3 {
            let mut count = [0; 8];
            log.events(&counter);
            log.see(counter.read(&mut count).map(|_| count));
        }
    }
    Ok(())
}
