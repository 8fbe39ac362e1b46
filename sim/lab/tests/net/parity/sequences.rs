//! Seeded sequences of calls on the two ends of a connection.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    Send(usize),
    Read(usize),
    Peek,
    Shut(Shutdown),
    TakeError,
    PeerAddress,
    NoLinger,
    Close,
}

type Ends = [Option<Socket>; 2];
type Connect = fn() -> io::Result<(Socket, Socket)>;

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let step = prop_oneof![
        4 => (0..4_usize).prop_map(Step::Send),
        4 => (0..6_usize).prop_map(Step::Read),
        1 => Just(Step::Peek),
        3 => prop::sample::select(&[Shutdown::Read, Shutdown::Write, Shutdown::Both]).prop_map(Step::Shut),
        1 => Just(Step::TakeError),
        1 => Just(Step::PeerAddress),
        1 => Just(Step::NoLinger),
        1 => Just(Step::Close),
    ];
    prop::collection::vec((0..2_usize, step), 1..16)
}

fn open(connect: Connect) -> Ends {
    <[Socket; 2]>::from(connect().unwrap()).map(|end| {
        end.set_nonblocking(true).unwrap();
        Some(end)
    })
}

fn take(end: &mut Option<Socket>, step: Step) -> Option<String> {
    let socket = end.as_ref()?;
    Some(match step {
        Step::Send(size) => shown(socket.send(&b"abc"[..size])),
        Step::Read(size) => shown(read(socket, size)),
        Step::Peek => shown(receive(socket, 2, libc::MSG_PEEK)),
        Step::Shut(how) => shown(socket.shutdown(how)),
        Step::TakeError => shown(socket.take_error()),
        Step::PeerAddress => shown(socket.peer_addr().map(drop)),
        Step::NoLinger => shown(socket.set_linger(Some(Duration::ZERO))),
        Step::Close => shown(Ok(end.take().map(drop))),
    })
}

/// What can be seen of both ends without changing them.
fn state(ends: &Ends) -> [Option<[String; 3]>; 2] {
    let of = |end: &Socket| {
        [
            events(end),
            shown(unread(end)),
            shown(end.peer_addr().map(drop)),
        ]
    };
    ends.each_ref().map(|end| end.as_ref().map(of))
}

type Expected = (Option<String>, [Option<[String; 3]>; 2]);

fn on_linux(
    connect: Connect,
    steps: &[(usize, Step)],
    expected: &[Expected],
    patience: Duration,
) -> Result<(), TestCaseError> {
    let mut ends = open(connect);
    for (&(end, step), (result, after)) in steps.iter().zip(expected) {
        prop_assert_eq!(&take(&mut ends[end], step), result, "Linux is on the left");
        // Linux may deliver a packet after the call that sent it has returned.
        let deadline = Instant::now() + patience;
        while state(&ends) != *after && Instant::now() < deadline {
            std::thread::yield_now();
        }
        prop_assert_eq!(&state(&ends), after, "Linux is on the left");
    }
    Ok(())
}

fn agree(connect: Connect) {
    let config = Config {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let patience = std::cell::Cell::new(Duration::from_millis(PATIENCE_MILLIS as u64));
    let result = TestRunner::new(config).run(&steps(), |steps| {
        let planned = steps.clone();
        let expected: Vec<_> = simulated(move || {
            let mut ends = open(connect);
            planned
                .iter()
                .map(|&(end, step)| (take(&mut ends[end], step), state(&ends)))
                .collect()
        });
        // A late packet that changes nothing visible cannot be waited for. A true difference shows every time.
        let attempt = || on_linux(connect, &steps, &expected, patience.get());
        let verdict = (1..5).fold(attempt(), |verdict, _| verdict.or_else(|_| attempt()));
        if verdict.is_err() {
            // The test has failed, and only shrinking is left.
            patience.set(Duration::from_millis(5));
        }
        verdict
    });
    result.unwrap_or_else(|failure| panic!("{}", failure.to_string().replace("\n    ", "")));
}

#[test]
fn tcp() {
    agree(|| tcp_pair(V4));
}

#[test]
fn unix() {
    agree(unix_pair);
}
