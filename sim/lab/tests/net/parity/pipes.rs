//! Pipes, timers, `select`, and the control messages of datagrams.

use std::io::{Result, Write};
use std::net::UdpSocket;
use std::os::fd::{FromRawFd, OwnedFd};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

table! { a_full_pipe, timers, a_batch_with_marks, a_burst_overflows, raw_sockets }

fn nonblocking_pipe() -> [std::fs::File; 2] {
    let mut ends = [0; 2];
    // SAFETY: it has room for both, which are new.
    unsafe {
        assert_eq!(
            libc::pipe2(ends.as_mut_ptr(), libc::O_NONBLOCK | libc::O_CLOEXEC),
            0
        );
        ends.map(|end| std::fs::File::from_raw_fd(end))
    }
}

fn a_full_pipe(log: &mut Log) -> Result<()> {
    let [mut reader, mut writer] = nonblocking_pipe();
    log.see(writer.write(&[1; 100_000]));
    log.see(writer.write(&[1]));
    log.events(&writer);
    log.see(reader.read(&mut [0; 4_096]));
    log.events(&writer);
    log.see(writer.write(&[1; 10_000]));
    log.see(reader.write(&[1]));
    log.see(std::io::Seek::stream_position(&mut reader));
    Ok(())
}

/// Each step is a write, a read or a close, of so many bytes. A child that another test is starting
/// can hold a real end open for an instant, so a true difference is one that shows every time.
#[test]
fn sequences() {
    fn results(steps: &[(u8, usize)]) -> Vec<String> {
        let [mut reader, mut writer] = nonblocking_pipe().map(Some);
        let take = |&(step, size): &(u8, usize)| {
            let result = match step {
                0..4 => writer
                    .as_mut()
                    .map(|end| shown(end.write(&vec![step; size]))),
                4..8 => reader
                    .as_mut()
                    .map(|end| shown(end.read(&mut vec![0; size]))),
                8 => reader.take().map(|_| String::new()),
                _ => writer.take().map(|_| String::new()),
            };
            format!(
                "{result:?} {:?}",
                [&reader, &writer].map(|end| end.as_ref().map(events))
            )
        };
        steps.iter().map(take).collect()
    }
    let config = Config {
        cases: 10,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let batches = prop::collection::vec(prop::collection::vec((0..10_u8, 0..9_usize), 1..12), 50);
    let result = TestRunner::new(config).run(&batches, |batch| {
        let planned = batch.clone();
        let all = simulated(move || Vec::from_iter(planned.iter().map(|steps| results(steps))));
        for (steps, expected) in batch.iter().zip(all) {
            prop_assert!(
                (0..20).any(|_| results(steps) == expected),
                "{steps:?}: {:?}, not {expected:?}",
                results(steps)
            );
        }
        Ok(())
    });
    result.unwrap();
}

fn timers(log: &mut Log) -> Result<()> {
    // SAFETY: the descriptor is new.
    let mut timer = unsafe {
        let fd = checked(libc::timerfd_create(
            libc::CLOCK_MONOTONIC,
            libc::TFD_NONBLOCK,
        ))?;
        std::fs::File::from(OwnedFd::from_raw_fd(fd))
    };
    let set = |timer: &std::fs::File, flags, tv_sec, tv_nsec| {
        // SAFETY: zeros are valid, and both are locals.
        unsafe {
            let [mut new, mut old]: [libc::itimerspec; 2] = std::mem::zeroed();
            new.it_value = libc::timespec { tv_sec, tv_nsec };
            checked(libc::timerfd_settime(
                timer.as_raw_fd(),
                flags,
                &new,
                &mut old,
            ))
            .map(|_| old.it_value.tv_sec > 100)
        }
    };
    let mut count = [0; 8];
    log.see(timer.read(&mut count));
    log.see(set(&timer, 0, 1_000, 0));
    log.events(&timer);
    log.see(set(&timer, 0, 0, 2_000_000));
    log.value(poll(&timer, libc::POLLIN, PATIENCE_MILLIS));
    log.see(timer.read(&mut [0; 4]));
    log.see(timer.read(&mut count).map(|_| count));
    log.see(timer.read(&mut count));
    log.see(set(&timer, libc::TFD_TIMER_ABSTIME, 0, 1));
    log.value(poll(&timer, libc::POLLIN, PATIENCE_MILLIS));
    log.see(set(&timer, 0, 0, 0));
    log.events(&timer);
    log.see(set(&timer, 0, 0, 2_000_000_000));
    Ok(())
}

fn connected_datagrams() -> Result<(UdpSocket, UdpSocket)> {
    let (sender, receiver) = (UdpSocket::bind(V4)?, UdpSocket::bind(V4)?);
    sender.connect(receiver.local_addr()?)?;
    Ok((sender, receiver))
}

fn a_batch_with_marks(log: &mut Log) -> Result<()> {
    let (sender, receiver) = connected_datagrams()?;
    let (mut bytes, mut controls) = ([[7_u8; 3]; 2], [[0_u64; 10]; 2]);
    // SAFETY: every pointer is to a local of the length given.
    unsafe {
        for option in [libc::IP_RECVTOS, libc::IP_PKTINFO] {
            checked(libc::setsockopt(
                receiver.as_raw_fd(),
                libc::IPPROTO_IP,
                option,
                (&1_i32 as *const i32).cast(),
                4,
            ))?;
        }
        let mut pieces = bytes.each_mut().map(|bytes| libc::iovec {
            iov_base: bytes.as_mut_ptr().cast(),
            iov_len: 3,
        });
        let mut messages: [libc::mmsghdr; 2] = std::mem::zeroed();
        for (nth, message) in messages.iter_mut().enumerate() {
            let header = &mut message.msg_hdr;
            header.msg_iov = &raw mut pieces[nth];
            header.msg_iovlen = 1;
            header.msg_control = controls[nth].as_mut_ptr().cast();
            header.msg_controllen = 24;
            let mark = libc::CMSG_FIRSTHDR(header);
            (*mark).cmsg_level = libc::IPPROTO_IP;
            (*mark).cmsg_type = libc::IP_TOS;
            (*mark).cmsg_len = libc::CMSG_LEN(4) as usize;
            libc::CMSG_DATA(mark).cast::<i32>().write(nth as i32 + 1);
        }
        log.see(checked(libc::sendmmsg(
            sender.as_raw_fd(),
            messages.as_mut_ptr(),
            2,
            0,
        )));
        for (nth, room) in [80, 32].into_iter().enumerate() {
            messages[nth].msg_hdr.msg_control.write_bytes(0, 80);
            messages[nth].msg_hdr.msg_controllen = room;
        }
        log.see(checked(libc::recvmmsg(
            receiver.as_raw_fd(),
            messages.as_mut_ptr(),
            2,
            0,
            std::ptr::null_mut(),
        )));
        log.value(messages.map(|message| {
            (
                message.msg_len,
                message.msg_hdr.msg_controllen,
                message.msg_hdr.msg_flags,
            )
        }));
    }
    log.value(controls);
    Ok(())
}

/// Just how many fit differs between kernels.
fn a_burst_overflows(log: &mut Log) -> Result<()> {
    let (sender, receiver) = connected_datagrams()?;
    socket2::SockRef::from(&receiver).set_recv_buffer_size(106_496)?;
    for _ in 0..300 {
        sender.send(&[0; 1_200])?;
    }
    receiver.set_read_timeout(Some(crate::support::ms(100)))?;
    let kept = std::iter::from_fn(|| receiver.recv(&mut [0]).ok()).count();
    log.value((50..150).contains(&kept));
    Ok(())
}

/// rustix makes these with no help from libc.
fn raw_sockets(log: &mut Log) -> Result<()> {
    use rustix::event::epoll;
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
    let (near, far) = socketpair(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let watcher = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    epoll::add(
        &watcher,
        &far,
        epoll::EventData::new_u64(7),
        epoll::EventFlags::IN,
    )?;
    log.value(rustix::io::write(&near, b"raw"));
    let mut events = Vec::with_capacity(4);
    log.value(epoll::wait(
        &watcher,
        rustix::buffer::spare_capacity(&mut events),
        None,
    ));
    log.value(events[0].data.u64());
    log.value(rustix::io::read(&far, &mut [0; 8]));
    Ok(())
}
