use std::io::{IoSlice, IoSliceMut, Result, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDHUP};

use super::*;
use crate::support::{ms, pattern, secs};

table! {
    addresses, a_socket_with_no_connection, a_listener_is_no_stream, ports_in_use, shared_ports,
    wrong_families, refusal, a_nonblocking_connect, a_nonblocking_refusal, a_full_backlog,
    closing_a_listener_resets_its_backlog, shutting_a_listener_down, a_reset_before_the_accept,
    half_close, writing_to_a_closed_peer, closing_with_unread_bytes, linger, peek_and_wait_for_all,
    vectored, a_large_vectored_write, clones, timeouts, a_full_buffer, shutdown_wakes_a_reader,
    options, bad_options, inherited_options,
}

fn fresh() -> Result<Socket> {
    Socket::new(Domain::IPV4, Type::STREAM, None)
}

fn addresses(log: &mut Log) -> Result<()> {
    for at in [V4, V6] {
        let listener = listening(&address(at), 1)?;
        let near = dial(&listener)?;
        let (far, from) = listener.accept()?;
        log.value(
            [&from, &far.local_addr()?].map(|at| at.as_socket().map(|at| (at.ip(), at.port() > 0))),
        );
        log.value([from == near.local_addr()?, from == far.peer_addr()?]);
        log.value([
            near.peer_addr()? == listener.local_addr()?,
            near.peer_addr()? == far.local_addr()?,
        ]);
    }
    Ok(())
}

fn a_socket_with_no_connection(log: &mut Log) -> Result<()> {
    let socket = fresh()?;
    log.value(socket.local_addr()?.as_socket());
    log.see(socket.peer_addr());
    log.see(read(&socket, 1));
    log.see(socket.send(b"x"));
    log.see(socket.accept().map(drop));
    log.see(unread(&socket));
    log.events(&socket);
    log.see(socket.shutdown(Shutdown::Write));
    Ok(())
}

fn a_listener_is_no_stream(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 1)?;
    listener.set_nonblocking(true)?;
    log.see(listener.accept().map(drop));
    log.see(read(&listener, 1));
    log.see(listener.send(b"x"));
    log.see(listener.connect(&listener.local_addr()?));
    log.see(listener.bind(&address(V4)));
    log.see(listener.listen(5));
    log.see(unread(&listener));
    log.events(&listener);
    let near = dial(&listener)?;
    wait(&listener, POLLIN);
    log.events(&listener);
    log.see(near.listen(1));
    log.see(near.connect(&listener.local_addr()?));
    log.see(listener.accept()?.0.nonblocking());
    Ok(())
}

fn ports_in_use(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 1)?;
    let (at, rival) = (listener.local_addr()?, fresh()?);
    log.see(rival.bind(&at));
    rival.set_reuse_address(true)?;
    log.see(rival.bind(&at));
    log.value(rival.local_addr()?.as_socket());
    Ok(())
}

fn shared_ports(log: &mut Log) -> Result<()> {
    for option in [Socket::set_reuse_address, Socket::set_reuse_port] {
        let (first, second) = (fresh()?, fresh()?);
        option(&first, true)?;
        option(&second, true)?;
        first.bind(&address(V4))?;
        log.see(second.bind(&first.local_addr()?));
        log.see(first.listen(1));
        log.see(second.listen(1));
    }
    Ok(())
}

fn wrong_families(log: &mut Log) -> Result<()> {
    let (four, six) = (listening(&address(V4), 1)?, listening(&address(V6), 1)?);
    let fresh_six = || Socket::new(Domain::IPV6, Type::STREAM, None);
    log.see(fresh()?.bind(&address(V6)));
    log.see(fresh()?.connect(&six.local_addr()?));
    log.see(fresh_six()?.bind(&address(V4)));
    log.see(fresh_six()?.connect(&four.local_addr()?));
    let port = four.local_addr()?.as_socket().unwrap().port();
    let mapped = address(&format!("[::ffff:127.0.0.1]:{port}"));
    let (both, only_six) = (fresh_six()?, fresh_six()?);
    both.set_only_v6(false)?;
    only_six.set_only_v6(true)?;
    log.see(both.connect(&mapped));
    log.value([both.local_addr()?, four.accept()?.1].map(|at| at.as_socket().unwrap().ip()));
    log.see(only_six.connect(&mapped));
    Ok(())
}

fn refusal(log: &mut Log) -> Result<()> {
    let (deaf, socket) = (
        bound(&address(V4), Type::STREAM)?,
        bound(&address(V4), Type::STREAM)?,
    );
    log.see(socket.connect(&deaf.local_addr()?));
    log.see(socket.take_error());
    log.value(
        socket
            .local_addr()?
            .as_socket()
            .map(|at| (at.ip(), at.port() > 0)),
    );
    deaf.listen(1)?;
    log.see(socket.connect(&deaf.local_addr()?));
    Ok(())
}

fn a_nonblocking_connect(log: &mut Log) -> Result<()> {
    let (listener, socket) = (listening(&address(V4), 1)?, fresh()?);
    socket.set_nonblocking(true)?;
    log.see(socket.connect(&listener.local_addr()?));
    wait(&socket, POLLOUT);
    log.events(&socket);
    log.see(socket.take_error());
    log.see(socket.connect(&listener.local_addr()?));
    log.see(socket.connect(&listener.local_addr()?));
    log.see(listener.accept()?.0.connect(&listener.local_addr()?));
    Ok(())
}

fn a_nonblocking_refusal(log: &mut Log) -> Result<()> {
    let (deaf, socket) = (bound(&address(V4), Type::STREAM)?, fresh()?);
    socket.set_nonblocking(true)?;
    log.see(socket.connect(&deaf.local_addr()?));
    wait(&socket, POLLERR);
    log.events(&socket);
    log.see(socket.peer_addr());
    log.see(socket.take_error());
    log.events(&socket);
    log.see(read(&socket, 1));
    log.see(socket.send(b"x"));
    log.see(socket.connect(&deaf.local_addr()?));
    Ok(())
}

fn a_full_backlog(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 0)?;
    let _queued = dial(&listener)?;
    wait(&listener, POLLIN);
    let late = fresh()?;
    late.set_nonblocking(true)?;
    log.see(late.connect(&listener.local_addr()?));
    log.value(poll(&late, POLLOUT, 20));
    log.see(late.connect(&listener.local_addr()?));
    log.see(late.send(b"x"));
    log.see(read(&late, 1));
    log.see(late.peer_addr());
    listener.accept()?;
    wait(&late, POLLOUT);
    log.see(listener.accept().map(drop));
    Ok(())
}

fn closing_a_listener_resets_its_backlog(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 4)?;
    let near = dial(&listener)?;
    wait(&listener, POLLIN);
    drop(listener);
    wait(&near, POLLERR);
    log.events(&near);
    log.see(read(&near, 1));
    log.see(read(&near, 1));
    log.see(near.send(b"x"));
    Ok(())
}

/// It is how one thread gets another out of `accept`.
fn shutting_a_listener_down(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 4)?;
    log.see(listener.shutdown(Shutdown::Write));
    log.see(listener.is_listener());
    thread::scope(|scope| {
        let acceptor = scope.spawn(|| listener.accept().map(drop));
        thread::sleep(ms(2));
        log.see(listener.shutdown(Shutdown::Both));
        log.see(acceptor.join().unwrap());
    });
    log.see(listener.is_listener());
    log.events(&listener);
    Ok(())
}

fn a_reset_before_the_accept(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 4)?;
    let near = dial(&listener)?;
    near.send(b"hello")?;
    wait(&listener, POLLIN);
    near.set_linger(Some(Duration::ZERO))?;
    drop(near);
    let far = listener.accept()?.0;
    wait(&far, POLLERR);
    log.see(far.peer_addr());
    (0..3).for_each(|_| log.see(read(&far, 8)));
    Ok(())
}

fn half_close(log: &mut Log) -> Result<()> {
    let (near, far) = tcp_pair(V6)?;
    near.send(b"ask")?;
    log.see(near.shutdown(Shutdown::Write));
    log.see(near.send(b"x"));
    wait(&far, POLLRDHUP);
    log.events(&far);
    (0..2).for_each(|_| log.see(read(&far, 8)));
    log.see(far.send(b"answer"));
    drop(far);
    wait(&near, POLLHUP);
    log.events(&near);
    (0..2).for_each(|_| log.see(read(&near, 8)));
    log.see(near.shutdown(Shutdown::Both));
    Ok(())
}

fn writing_to_a_closed_peer(log: &mut Log) -> Result<()> {
    let (near, _) = tcp_pair(V4)?;
    wait(&near, POLLRDHUP);
    log.see(near.send(b"x"));
    wait(&near, POLLERR);
    log.see(read(&near, 1));
    (0..2).for_each(|_| log.see(near.send(b"x")));
    Ok(())
}

fn closing_with_unread_bytes(log: &mut Log) -> Result<()> {
    let (near, far) = tcp_pair(V4)?;
    near.send(b"unread")?;
    wait(&far, POLLIN);
    drop(far);
    wait(&near, POLLERR);
    (0..2).for_each(|_| log.see(near.send(b"x")));
    log.see(read(&near, 1));
    Ok(())
}

fn linger(log: &mut Log) -> Result<()> {
    for time in [None, Some(Duration::ZERO), Some(secs(5))] {
        let (near, far) = tcp_pair(V4)?;
        near.set_linger(time)?;
        log.see(near.linger());
        drop(near);
        log.see(read(&far, 1));
    }
    Ok(())
}

fn peek_and_wait_for_all(log: &mut Log) -> Result<()> {
    let (near, far) = tcp_pair(V4)?;
    log.see(receive(&far, 4, MSG_DONTWAIT));
    near.send(b"abc")?;
    log.see(receive(&far, 2, MSG_PEEK));
    log.see(unread(&far));
    log.see(read(&far, 0));
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(ms(2));
            near.send(b"defg")
        });
        log.see(receive(&far, 6, MSG_WAITALL));
    });
    near.set_linger(Some(Duration::ZERO))?;
    drop(near);
    wait(&far, POLLERR);
    (0..3).for_each(|_| log.see(receive(&far, 6, MSG_WAITALL)));
    Ok(())
}

fn vectored(log: &mut Log) -> Result<()> {
    let (mut near, mut far) = tcp_pair(V4)?;
    log.see(near.write_vectored(&[]));
    log.see(near.write_vectored(&["", "ab", "", "cde"].map(|text| IoSlice::new(text.as_bytes()))));
    let (mut first, mut second) = ([0; 3], [0; 3]);
    log.see(
        far.read_vectored(
            &mut [&mut [][..], &mut first, &mut [], &mut second].map(IoSliceMut::new),
        ),
    );
    log.value((first, second));
    Ok(())
}

fn a_large_vectored_write(log: &mut Log) -> Result<()> {
    let ((mut near, mut far), bytes) = (tcp_pair(V4)?, pattern(1_000_000));
    let reader = thread::spawn(move || {
        let mut all = Vec::new();
        far.read_to_end(&mut all).map(|_| all)
    });
    log.see(near.write_vectored(&bytes.chunks(300_001).map(IoSlice::new).collect::<Vec<_>>()));
    drop(near);
    log.value(reader.join().unwrap()? == bytes);
    Ok(())
}

fn clones(log: &mut Log) -> Result<()> {
    let (near, far) = tcp_pair(V4)?;
    let clone = near.try_clone()?;
    near.set_nonblocking(true)?;
    drop(near);
    log.see(clone.nonblocking());
    log.see(clone.send(b"x"));
    log.see(read(&far, 4));
    log.events(&far);
    drop(clone);
    log.see(read(&far, 4));
    Ok(())
}

fn timeouts(log: &mut Log) -> Result<()> {
    let (listener, (near, _far)) = (listening(&address(V4), 1)?, tcp_pair(V4)?);
    for socket in [&listener, &near] {
        socket.set_read_timeout(Some(ms(20)))?;
        log.see(socket.read_timeout());
    }
    log.see(listener.accept().map(drop));
    log.see(read(&near, 1));
    near.set_write_timeout(Some(ms(20)))?;
    log.see(io::copy(&mut io::repeat(0), &mut &near));
    Ok(())
}

fn a_full_buffer(log: &mut Log) -> Result<()> {
    let (near, far) = tcp_pair(V4)?;
    near.set_nonblocking(true)?;
    let mut sent = 0;
    let full = loop {
        match near.send(&[0; 10_000]) {
            Ok(size) => sent += size as u64,
            error => break error,
        }
    };
    log.see(full);
    log.value(io::copy(&mut (&far).take(sent), &mut io::sink())? == sent);
    wait(&near, POLLOUT);
    log.see(near.send(b"x"));
    Ok(())
}

fn shutdown_wakes_a_reader(log: &mut Log) -> Result<()> {
    for (near, _far) in [tcp_pair(V4)?, unix_pair()?] {
        thread::scope(|scope| {
            let reader = scope.spawn(|| read(&near, 1));
            thread::sleep(ms(2));
            log.see(near.shutdown(Shutdown::Read));
            log.see(reader.join().unwrap());
        });
    }
    Ok(())
}

fn options(log: &mut Log) -> Result<()> {
    let socket = fresh()?;
    for _ in 0..2 {
        log.see(socket.tcp_nodelay());
        log.see(socket.keepalive());
        log.see(socket.reuse_address());
        log.see(socket.write_timeout());
        socket.set_tcp_nodelay(true)?;
        socket.set_keepalive(true)?;
        socket.set_reuse_address(true)?;
        socket.set_write_timeout(Some(secs(3)))?;
    }
    socket.set_ttl_v4(9)?;
    log.see(socket.ttl_v4());
    for size in [1, 10_000] {
        socket.set_recv_buffer_size(size)?;
        socket.set_send_buffer_size(size)?;
        log.see(socket.recv_buffer_size());
        log.see(socket.send_buffer_size());
    }
    log.value((socket.r#type()?, socket.domain()?, socket.protocol()?));
    Ok(())
}

fn bad_options(log: &mut Log) -> Result<()> {
    let (socket, udp) = (fresh()?, bound(&address(V4), Type::DGRAM)?);
    log.see(socket.set_only_v6(true));
    log.see(socket.set_ttl_v4(256));
    log.see(udp.set_tcp_nodelay(true));
    log.see(unix_pair()?.0.set_tcp_nodelay(true));
    log.see(unix_pair()?.0.tcp_nodelay());
    log.see(listening(&address(V6), 1)?.set_only_v6(true));
    log.see(Socket::new(Domain::IPV4, Type::STREAM, Some(socket2::Protocol::UDP)).map(drop));
    Ok(())
}

fn inherited_options(log: &mut Log) -> Result<()> {
    let listener = listening(&address(V4), 1)?;
    listener.set_tcp_nodelay(true)?;
    listener.set_read_timeout(Some(secs(7)))?;
    let _near = dial(&listener)?;
    let far = listener.accept()?.0;
    log.value((far.tcp_nodelay()?, far.read_timeout()?, far.is_listener()?));
    Ok(())
}
