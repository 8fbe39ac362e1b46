//! A server to ask, and a host that gives its threads the turn in rotation.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use lastorders_os::{
    self as os, Access, Answer, Call, Channel, Client, Clock, Death, Errno, Futex, Gate, Host,
    Method, Process, Reply, Signal, ThreadStart,
};

pub(crate) const METHODS: [Method; 2] = [Method::Rewind, Method::Fork];

pub(crate) const FORK_TRIES: u32 = 100;

pub(crate) struct Server {
    pub(crate) client: Client,
    pub(crate) process: Process,
}

impl Server {
    pub(crate) fn start(method: Method, run: impl Fn(&str) -> String) -> Self {
        for _ in 0..FORK_TRIES {
            let (near, far) = Channel::pair().unwrap();
            let process = os::fork(|| {
                Channel::close_all_but(std::slice::from_ref(&far));
                Process::without_blocking(|| std::thread::spawn(|| {}).join().unwrap());
                os::catch_crashes();
                (&far).write_all(&[1]).unwrap();
                os::serve(far, method, &|request| {
                    run(str::from_utf8(request).unwrap()).into_bytes()
                })
            })
            .unwrap();
            // If not, another test's thread held a lock of std's at the fork.
            near.set_timeout(Some(Duration::from_secs(10))).unwrap();
            if (&near).read_exact(&mut [0]).is_ok() {
                near.set_timeout(None).unwrap();
                let client = Client::new(near);
                return Self { client, process };
            }
        }
        panic!("no child could start a thread")
    }

    pub(crate) fn answers(&mut self, requests: &[&str]) -> Vec<Answer> {
        let batch = Vec::from_iter(requests.iter().map(|request| request.as_bytes().to_vec()));
        self.client.send(&batch).unwrap();
        Vec::from_iter(requests.iter().map(|_| self.client.receive().unwrap()))
    }

    pub(crate) fn ask(&mut self, request: &str) -> String {
        match self.answers(&[request]).remove(0) {
            Answer::Reply(bytes) => String::from_utf8(bytes).unwrap(),
            other => panic!("{request:?} got {other:?}"),
        }
    }
}

/// What `run` gives, which must be the same three times under each method, with no fallback.
pub(crate) fn same_every_way(run: impl Fn() -> String) -> String {
    let mut replies = Vec::new();
    for method in METHODS {
        let mut server = Server::start(method, |_| {
            let reply = run();
            format!("{:?} {reply}", os::why_forked())
        });
        replies.extend((0..3).map(|_| server.ask("")));
    }
    assert!(replies.iter().all(|r| *r == replies[5]), "{replies:#?}");
    replies[0].strip_prefix("None ").unwrap().to_owned()
}

struct Turns {
    ready: VecDeque<Arc<Gate>>,
    waiting: Vec<(usize, Arc<Gate>)>,
    alive: Vec<usize>,
}

fn turns() -> MutexGuard<'static, Turns> {
    static TURNS: Mutex<Turns> = Mutex::new(Turns {
        ready: VecDeque::new(),
        waiting: Vec::new(),
        alive: Vec::new(),
    });
    TURNS.lock().unwrap()
}

fn pass_turn() {
    let next = turns().ready.pop_front();
    next.unwrap_or_else(|| os::reply_now(b"deadlock")).open();
}

/// The stack of each spin that the host has been told of.
pub(crate) static SPINS: Mutex<Vec<Vec<u32>>> = Mutex::new(Vec::new());

struct Rotation(Arc<Gate>);

/// Runs `work` as the first thread of a host.
pub(crate) fn in_rotation<R>(work: impl FnOnce() -> R) -> R {
    os::set_host(Some(Rc::new(Rotation(Arc::default()))));
    os::trap_system_calls(true);
    os::hosted(work)
}

impl Host for Rotation {
    fn now(&self, _: Clock) -> Duration {
        Duration::from_secs(1_800_000_000)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(7);
    }

    fn sleep(&self, _: Duration) {
        self.yield_now();
    }

    fn yield_now(&self) {
        turns().ready.push_back(self.0.clone());
        pass_turn();
        self.0.pass(None);
    }

    fn wait(&self, address: usize, _: Option<&Futex<'_>>, _: Option<Duration>) -> bool {
        turns().waiting.push((address, self.0.clone()));
        pass_turn();
        self.0.pass(None)
    }

    fn wake(&self, address: usize, count: u32) -> u32 {
        let Turns { ready, waiting, .. } = &mut *turns();
        let before = ready.len();
        let woken = waiting.extract_if(.., |waiter| waiter.0 == address);
        ready.extend(woken.take(count as usize).map(|waiter| waiter.1));
        (ready.len() - before) as u32
    }

    fn woke_a_stranger(&self) {}

    fn starting_thread(&self) -> ThreadStart {
        let gate = Arc::<Gate>::default();
        turns().ready.push_back(gate.clone());
        Box::new(move || {
            gate.pass(None);
            os::set_host(Some(Rc::new(Self(gate))));
            os::trap_system_calls(true);
        })
    }

    fn started_thread(&self, thread: Option<usize>) {
        turns().alive.push(thread.unwrap());
    }

    fn join(&self, thread: usize) {
        while turns().alive.contains(&thread) {
            self.wait(thread, None, None);
        }
    }

    fn thread_ended(&self) {
        turns().alive.retain(|&thread| thread != os::own_pthread());
        self.wake(os::own_pthread(), u32::MAX);
        pass_turn();
    }

    fn call(&self, _: Call<'_>) -> Result<Reply, Errno> {
        Err(Errno::NetworkDown)
    }

    fn printed(&self, _: &[u8]) -> bool {
        false
    }

    fn uses_signal(&self, _: Signal) {}

    fn refused(&self, call: &str) {
        os::reply_now(format!("refused {call}").as_bytes());
    }

    fn dying(&self, death: Death) {
        os::reply_now(format!("{death:?}").as_bytes());
    }

    fn atomic(&self, _: &[u32], operate: &mut dyn FnMut() -> Access) {
        operate();
    }

    fn spins(&self) {
        SPINS.lock().unwrap().push(os::calls());
        if turns().ready.is_empty() {
            os::reply_now(b"spins for ever");
        }
        self.yield_now();
    }
}

/// The memory that the calling process has in use, in KiB.
pub(crate) fn resident_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS"));
    let number = line.unwrap().split_whitespace().nth(1);
    number.unwrap().parse().unwrap()
}
