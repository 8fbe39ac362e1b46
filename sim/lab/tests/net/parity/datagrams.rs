use std::io::Result;
use std::net::Shutdown;
use std::thread;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, POLLERR, POLLIN, POLLOUT};

use super::*;
use crate::support::ms;

table! {
    whole_messages, bad_sends, a_connected_socket, shutdown_wakes_a_receiver, a_unix_pair,
    a_full_unix_pair,
}

fn udp(at: &str) -> Result<Socket> {
    bound(&address(at), Type::DGRAM)
}

fn whole_messages(log: &mut Log) -> Result<()> {
    for at in [V4, V6] {
        let (near, far) = (udp(at)?, udp(at)?);
        log.see(receive(&far, 4, MSG_DONTWAIT));
        for message in ["first", "", "third"] {
            log.see(near.send_to(message.as_bytes(), &far.local_addr()?));
        }
        log.value(far.peek_sender()? == near.local_addr()?);
        log.see(unread(&far));
        for flags in [MSG_PEEK | MSG_TRUNC, 0, 0, 0] {
            log.see(receive(&far, 3, flags));
        }
        log.events(&far);
    }
    Ok(())
}

fn bad_sends(log: &mut Log) -> Result<()> {
    let (four, six) = (udp(V4)?, udp(V6)?);
    log.see(four.send(b"x"));
    log.see(four.send_to(b"x", &six.local_addr()?));
    for socket in [&four, &six] {
        for size in [65_507, 65_508, 65_527, 65_528] {
            log.see(socket.send_to(&vec![0; size], &socket.local_addr()?));
        }
    }
    log.see(four.listen(1));
    log.see(four.accept().map(drop));
    log.see(four.peer_addr());
    log.see(bound(&four.local_addr()?, Type::DGRAM).map(drop));
    Ok(())
}

fn a_connected_socket(log: &mut Log) -> Result<()> {
    let (near, far, stranger) = (udp(V4)?, udp(V4)?, udp(V4)?);
    far.connect(&near.local_addr()?)?;
    stranger.connect(&far.local_addr()?)?;
    log.see(stranger.send(b"ignored"));
    wait(&stranger, POLLERR);
    log.events(&stranger);
    (0..2).for_each(|_| log.see(receive(&stranger, 1, MSG_DONTWAIT)));
    near.send_to(b"heard", &far.local_addr()?)?;
    log.see(read(&far, 8));
    log.value(far.peer_addr()? == near.local_addr()?);
    Ok(())
}

fn shutdown_wakes_a_receiver(log: &mut Log) -> Result<()> {
    let (unix, _partner) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
    let (unconnected, connected) = (udp(V4)?, udp(V4)?);
    connected.connect(&unconnected.local_addr()?)?;
    for socket in [&unconnected, &connected, &unix] {
        thread::scope(|scope| {
            let receiver = scope.spawn(|| read(socket, 1));
            thread::sleep(ms(2));
            log.see(socket.shutdown(Shutdown::Both));
            log.see(receiver.join().unwrap());
        });
        log.see(receive(socket, 1, MSG_DONTWAIT));
        log.see(socket.send(b"x"));
        log.events(socket);
    }
    Ok(())
}

fn a_unix_pair(log: &mut Log) -> Result<()> {
    let (near, far) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
    log.see(near.send(b"one"));
    log.see(near.send(&vec![0; 20 << 20]));
    wait(&far, POLLIN);
    log.see(read(&far, 2));
    drop(far);
    (0..2).for_each(|_| log.see(near.send(b"x")));
    Ok(())
}

fn a_full_unix_pair(log: &mut Log) -> Result<()> {
    let (near, far) = Socket::pair(Domain::UNIX, Type::DGRAM, None)?;
    let send = || near.send_with_flags(&[0; 50_000], MSG_DONTWAIT);
    log.see(std::iter::repeat_with(send).find(Result::is_err).unwrap());
    log.events(&near);
    thread::scope(|scope| {
        scope.spawn(|| wait(&near, POLLOUT));
        thread::sleep(ms(2));
        while receive(&far, 1, MSG_DONTWAIT).is_ok() {}
    });
    log.see(send());
    Ok(())
}
