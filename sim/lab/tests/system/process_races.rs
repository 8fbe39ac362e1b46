//! Races between a parent and its children. Each is found, and each repair is steady.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread::sleep;

use lastorders::Kind;

use crate::support::*;

/// Returns the report of `parent(false)`.
#[track_caller]
fn found_and_repaired(kind: Kind, parent: fn(bool) -> io::Result<()>) -> String {
    always_works(lab().grace(secs(1)), move || parent(true));
    let faulty =
        server(move |_| async move { tokio::task::spawn_blocking(move || parent(false)).await? });
    assert_only(&lab().grace(secs(1)).explore(faulty), kind)
}

fn piped(script: &str) -> io::Result<Child> {
    sh(script).stdout(Stdio::piped()).process_group(0).spawn()
}

fn first_line(child: &mut Child) -> io::Result<String> {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .map(|_| line)
}

/// A negative id is a group.
fn signal(id: i32, signal: i32) {
    // SAFETY: it takes plain numbers.
    assert_eq!(unsafe { libc::kill(id, signal) }, 0);
}

#[test]
fn a_signal_before_the_handler_is_set() {
    let report = found_and_repaired(Kind::Panic, |is_repaired| {
        let mut child = piped("trap 'exit 0' TERM; echo ready; while :; do sleep 0.1; done")?;
        match is_repaired {
            true => drop(first_line(&mut child)?),
            false => sleep(ms(20)),
        }
        signal(child.id() as i32, libc::SIGTERM);
        assert!(child.wait()?.success());
        Ok(())
    });
    assert_says(&report, "dies of SIGTERM");
}

#[test]
#[ignore = "a program that other tests start"]
fn greets_one_client() {
    if is_a_program() {
        let listener = TcpListener::bind("127.0.0.1:4000").unwrap();
        println!("listening");
        listener.accept().unwrap().0.write_all(b"hello").unwrap();
    }
}

#[test]
fn a_sleep_in_place_of_waiting_for_a_port() {
    let report = found_and_repaired(Kind::Panic, |is_repaired| {
        let mut child = own_program("process_races::greets_one_client")
            .stdout(Stdio::piped())
            .spawn()?;
        match is_repaired {
            true => drop(
                BufReader::new(child.stdout.as_mut().unwrap())
                    .lines()
                    .find(|line| line.as_ref().unwrap() == "listening"),
            ),
            false => sleep(ms(50)),
        }
        let mut greeting = String::new();
        let result = TcpStream::connect("127.0.0.1:4000")
            .and_then(|mut stream| stream.read_to_string(&mut greeting));
        child.kill()?;
        child.wait()?;
        result.map(|_| assert_eq!(greeting, "hello"))
    });
    assert_says(&report, "Connection refused");
}

#[test]
fn a_wait_while_the_childs_stdout_is_full() {
    let report = found_and_repaired(Kind::Hang, |is_repaired| {
        let mut child = piped("exec head -c 100000 /dev/zero")?;
        match is_repaired {
            true => assert_eq!(child.wait_with_output()?.stdout.len(), 100_000),
            false => drop(child.wait()?),
        }
        Ok(())
    });
    assert_says(&report, "writing to a full pipe");
}

#[test]
fn a_grandchild_that_holds_a_pipe_open() {
    let report = found_and_repaired(Kind::Hang, |is_repaired| {
        let child = piped(if is_repaired {
            "sleep 1000 > /dev/null & echo done"
        } else {
            "sleep 1000 & echo done"
        })?;
        let group = -(child.id() as i32);
        assert_eq!(child.wait_with_output()?.stdout, b"done\n");
        signal(group, libc::SIGKILL);
        Ok(())
    });
    assert_says(&report, "holds open");
    assert_says(&report, "sleep 1000");
}

#[test]
fn an_orphan_after_a_kill() {
    let report = found_and_repaired(Kind::Leak, |is_repaired| {
        let mut child = piped("sleep 1000 & echo started; wait")?;
        first_line(&mut child)?;
        let id = child.id() as i32;
        signal(if is_repaired { -id } else { id }, libc::SIGKILL);
        child.wait().map(drop)
    });
    assert_says(&report, "the process `sleep 1000` outlives");
    let mut lines = include_str!("process_races.rs").lines();
    let spawn = lines.position(|line| line.contains(".spawn()")).unwrap() + 1;
    assert_says(&report, &format!("process_races.rs:{spawn}"));
}

#[test]
fn output_that_is_read_before_it_is_whole() {
    found_and_repaired(Kind::Panic, |is_repaired| {
        let mut child = piped("printf one; printf two")?;
        let (mut out, mut text) = (child.stdout.take().unwrap(), vec![0; 64]);
        let size = match is_repaired {
            true => out.read_exact(&mut text[..6]).map(|()| 6)?,
            false => out.read(&mut text)?,
        };
        child.wait()?;
        assert_eq!(&text[..size], b"onetwo");
        Ok(())
    });
}
