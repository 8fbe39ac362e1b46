use std::io::Result;
use std::net::Shutdown;
use std::os::unix::fs::FileTypeExt;
use std::{fs, thread};

use super::*;
use crate::support::ms;

table! {
    paths, abstract_names, a_socket_with_no_connection, a_full_backlog,
    closing_a_listener, shutting_a_listener_down,
}

fn fresh() -> Result<Socket> {
    Socket::new(Domain::UNIX, Type::STREAM, None)
}

/// Keep the folder for as long as the address is in use.
fn temporary() -> Result<(tempfile::TempDir, SockAddr)> {
    let folder = tempfile::tempdir()?;
    let at = SockAddr::unix(folder.path().join("socket"))?;
    Ok((folder, at))
}

fn paths(log: &mut Log) -> Result<()> {
    let (_folder, at) = temporary()?;
    let path = at.as_pathname().unwrap();
    log.see(fresh()?.connect(&at));
    let listener = listening(&at, 1)?;
    log.see(fs::metadata(path).map(|found| found.file_type().is_socket()));
    log.see(Socket::new(Domain::UNIX, Type::DGRAM, None)?.connect(&at));
    let near = dial(&listener)?;
    let (far, from) = listener.accept()?;
    log.value([
        from.is_unnamed(),
        near.peer_addr()? == at,
        far.local_addr()? == at,
    ]);
    drop(listener);
    log.see(fresh()?.connect(&at));
    log.see(fresh()?.bind(&at));
    (0..2).for_each(|_| log.see(fs::remove_file(path)));
    log.value(path.exists());
    log.see(fresh()?.bind(&at));
    Ok(())
}

fn abstract_names(log: &mut Log) -> Result<()> {
    let at = SockAddr::unix(format!("\0lastorders-test-{}", std::process::id()))?;
    let listener = listening(&at, 1)?;
    log.value(listener.local_addr()? == at);
    log.see(fresh()?.bind(&at));
    log.see(dial(&listener).map(drop));
    drop(listener);
    log.see(fresh()?.connect(&at));
    log.see(fresh()?.bind(&at));
    Ok(())
}

fn a_socket_with_no_connection(log: &mut Log) -> Result<()> {
    let socket = fresh()?;
    log.see(socket.listen(1));
    log.see(read(&socket, 1));
    log.see(socket.send(b"x"));
    log.see(socket.peer_addr());
    log.events(&socket);
    log.see(socket.shutdown(Shutdown::Both));
    Ok(())
}

fn a_full_backlog(log: &mut Log) -> Result<()> {
    let (_folder, at) = temporary()?;
    let listener = listening(&at, 0)?;
    let (_queued, late) = (dial(&listener)?, fresh()?);
    late.set_nonblocking(true)?;
    log.see(late.connect(&at));
    thread::scope(|scope| {
        let patient = scope.spawn(|| dial(&listener).map(drop));
        thread::sleep(ms(2));
        log.see(listener.accept().map(drop));
        log.see(patient.join().unwrap());
    });
    let refused = thread::spawn(move || fresh()?.connect(&at));
    thread::sleep(ms(2));
    drop(listener);
    log.see(refused.join().unwrap());
    Ok(())
}

fn closing_a_listener(log: &mut Log) -> Result<()> {
    let (_folder, at) = temporary()?;
    let near = dial(&listening(&at, 1)?)?;
    log.events(&near);
    (0..2).for_each(|_| log.see(read(&near, 1)));
    log.see(near.send(b"x"));
    Ok(())
}

fn shutting_a_listener_down(log: &mut Log) -> Result<()> {
    let (_folder, at) = temporary()?;
    let listener = listening(&at, 4)?;
    thread::scope(|scope| {
        let acceptor = scope.spawn(|| listener.accept().map(drop));
        thread::sleep(ms(2));
        log.see(listener.shutdown(Shutdown::Both));
        log.see(acceptor.join().unwrap());
    });
    log.see(dial(&listener).map(drop));
    Ok(())
}
