//! Calls on processes and their signals, as plain data.

use std::time::Duration;

use crate::call::Fd;
use crate::host::Signal;

/// A process's id, as the run sees it. The run's own process keeps its real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(pub i32);

impl Pid {
    /// That of a run's first child. No real one is so high.
    pub const FIRST_CHILD: Self = Self((1 << 22) + 1);
}

/// Whom a wait or a signal is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the system's")]
pub enum Whom {
    Any,
    Process(Pid),
    Group(Pid),
    OwnGroup,
    Descriptor(Fd),
}

/// What a process does with a signal, in the kernel's own form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs, reason = "the names are the system's")]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

#[allow(missing_docs, reason = "the names are the system's")]
impl Action {
    pub const DEFAULT: usize = 0;
    pub const IGNORE: usize = 1;
    pub const NO_CHILD_WAIT: u64 = 2;
    pub const RESTART: u64 = 0x1000_0000;
    pub const NO_DEFER: u64 = 0x4000_0000;
    pub const RESET_HANDLER: u64 = 0x8000_0000;
}

/// A signal that a thread has taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Which.
    pub signal: Signal,
    /// Who sent it.
    pub sender: Pid,
    /// Its handler.
    pub action: Action,
    /// What the thread blocked before the handler.
    pub blocked: u64,
}

/// What `wait` waits for.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is the flag of that meaning")]
pub struct Waiting {
    pub blocks: bool,
    pub reaps: bool,
    pub wants_exits: bool,
    pub wants_stops: bool,
    pub wants_continues: bool,
}

/// A call on processes. Those on signals' actions and masks are made only by children.
pub enum ProcessCall<'a> {
    /// Adds a child that has copies of the caller's descriptors. It ignores these signals too.
    Fork(u64),
    /// Blocks until that child has run a program or ended, as `vfork` does.
    AwaitExec(Pid),
    /// The calling thread is a child's, and blocks these signals.
    BeginThread(u64),
    /// It ends, and its process with it if it is the last.
    EndThread,
    /// The process has begun to run this command.
    Exec(&'a str),
    /// It ends, with this wait status.
    Exit(i32),
    /// `wait`.
    Wait(Whom, Waiting),
    /// `kill`.
    Kill(Whom, Signal),
    /// `pidfd_open`.
    Open(Pid),
    /// `getppid`.
    Parent,
    /// `getpgid`.
    Group(Option<Pid>),
    /// `setpgid`.
    SetGroup(Option<Pid>, Option<Pid>),
    /// `getsid`.
    Session(Option<Pid>),
    /// `setsid`.
    NewSession,
    /// The signal that the caller gets when its parent ends.
    OnParentDeath(Signal),
    /// `sigaction`.
    Action(Signal, Option<Action>),
    /// Returns the signals that were blocked before.
    Block {
        /// Those that stay blocked.
        keep: u64,
        /// Those that are blocked from now on.
        add: u64,
    },
    /// `sigpending`.
    Pending,
    /// Takes a signal that the thread must handle, if there is one, and does what any other does.
    TakeSignal,
    /// `sigtimedwait`. With an empty set, it is `pause`.
    AwaitSignal(u64, Option<Duration>),
    /// Sends SIGALRM after this long, or never if it is zero. Returns the milliseconds that were left.
    Alarm(Duration),
}
