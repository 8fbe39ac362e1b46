//! Requests, answers, and the end of a server.

use std::io::ErrorKind;
use std::time::Duration;

use lastorders_os::{self as os, Answer, Death, Method};

use crate::support::{METHODS, Server, in_rotation};

fn reply(text: &str) -> Answer {
    Answer::Reply(text.into())
}

#[test]
fn a_batch_larger_than_any_buffer_is_answered_in_order() {
    for (method, count) in [(Method::Rewind, 20_000), (Method::Fork, 200)] {
        let mut server = Server::start(method, str::to_uppercase);
        let mut requests = Vec::from_iter((0..count).map(|n| format!("n{n}").repeat(n % 40)));
        requests[100] = "x".repeat(5 << 20);
        requests[150] = "y".repeat(5 << 20);
        let answers = server.answers(&Vec::from_iter(requests.iter().map(String::as_str)));
        let expected = requests.iter().map(|text| reply(&text.to_uppercase()));
        assert!(answers.into_iter().eq(expected));
        let error = server.client.receive().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_worker_makes_many_runs_and_a_fork_makes_one() {
    for method in METHODS {
        let rewinds = method == Method::Rewind;
        let mut server = Server::start(method, |request| match request {
            "process" => std::process::id().to_string(),
            _ => format!("{} {}", os::is_rewinding(), os::addresses_repeat()),
        });
        assert_eq!(server.ask("process") == server.ask("process"), rewinds);
        assert_eq!(server.ask("how"), format!("{rewinds} true"));
    }
    assert!(!os::is_rewinding() && !os::addresses_repeat());
}

#[test]
fn any_thread_can_reply_and_nothing_is_torn_down() {
    struct Fatal;
    impl Drop for Fatal {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    for method in METHODS {
        let mut server = Server::start(method, |request| {
            let (_fatal, text) = (Fatal, format!("{request} {}", os::is_rewinding()));
            std::thread::spawn(move || os::reply_now(text.as_bytes()))
                .join()
                .unwrap()
        });
        for request in ["a", "b", "c"] {
            let expected = format!("{request} {}", method == Method::Rewind);
            assert_eq!(server.ask(request), expected);
        }
    }
}

#[test]
fn a_death_is_the_answer_to_its_own_request_only() {
    for method in METHODS {
        let mut server = Server::start(method, |request| match request {
            "abort" => std::process::abort(),
            "exit" => os::exit_at_once(3),
            "quit" => os::exit_at_once(0),
            "panic" => std::panic::resume_unwind(Box::new(())),
            _ => request.to_owned(),
        });
        assert_eq!(
            server.answers(&["a", "abort", "b", "exit", "quit", "panic", "c"]),
            [
                reply("a"),
                Answer::Died(Death::Signal(libc::SIGABRT)),
                reply("b"),
                Answer::Died(Death::Exit(3)),
                Answer::Died(Death::Exit(0)),
                Answer::Died(Death::Exit(101)),
                reply("c"),
            ]
        );
    }
}

#[test]
fn a_hosted_exit_does_not_cost_the_worker() {
    let mut server = Server::start(Method::Rewind, |request| match request {
        "exit" => in_rotation(|| std::process::exit(4)),
        _ => std::process::id().to_string(),
    });
    let [before, exit, after] = ["", "exit", ""].map(|request| server.ask(request));
    assert_eq!((exit.as_str(), before), ("Exit(4)", after));
}

fn spin_on(request: &str) -> String {
    while std::hint::black_box(request) == "spin" {}
    request.to_owned()
}

#[test]
fn a_run_that_never_returns_times_out() {
    for method in METHODS {
        let mut server = Server::start(method, spin_on);
        server.client.set_time_limit(Duration::from_millis(20));
        assert_eq!(server.answers(&["spin"]), [Answer::TimedOut]);
        server.client.set_time_limit(Duration::MAX);
        assert_eq!(server.ask("after"), "after");
    }
}

/// A process that has been killed may wait for some time to be reaped.
fn wait_until_gone(process: &str) {
    let is_alive = || {
        std::fs::read_to_string(format!("/proc/{process}/stat"))
            .is_ok_and(|stat| !stat.contains(") Z "))
    };
    for _ in 0..60_000 {
        if !is_alive() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("process {process} outlives its server");
}

#[test]
fn a_busy_worker_ends_with_its_channel_and_with_its_server() {
    for is_killed in [false, true] {
        let mut server = Server::start(Method::Rewind, |request| {
            spin_on(request);
            std::process::id().to_string()
        });
        let worker = server.ask("");
        server.client.set_time_limit(Duration::MAX);
        server.client.send(&[b"spin".to_vec()]).unwrap();
        if is_killed {
            drop(server.process);
        } else {
            server.client.hang_up();
            assert_eq!(server.process.wait(Duration::from_secs(60)), None);
        }
        wait_until_gone(&worker);
        assert!(server.client.receive().is_err());
    }
}
