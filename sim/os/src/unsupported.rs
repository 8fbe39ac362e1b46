//! Stands in where the lab cannot run, so that it compiles and can say why. No run ever starts.

#![allow(missing_docs, reason = "see the module for Linux")]

use std::convert::Infallible;
use std::io::{self, ErrorKind::Unsupported, Read, Write};
use std::marker::PhantomData;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::host::{Death, Signal};
use crate::serving::{Answer, Method};

pub const SUPPORTED: bool = false;

pub struct Futex<'a>(Infallible, PhantomData<&'a ()>);

impl Futex<'_> {
    pub fn may_be_a_lock(&self) -> bool {
        match self.0 {}
    }

    pub fn wait_for_real(&self, _: Option<Duration>) -> bool {
        match self.0 {}
    }

    pub fn watched<R>(&self, _: &Arc<AtomicBool>, _: impl FnOnce() -> R) -> R {
        match self.0 {}
    }
}

#[derive(Default)]
pub struct Gate;

impl Gate {
    pub fn open(&self) {}

    pub fn pass(&self, _: Option<Duration>) -> bool {
        true
    }
}

#[cfg(feature = "tokio")]
#[derive(Clone, Copy)]
pub struct TokioContext(Infallible);

#[cfg(feature = "tokio")]
impl TokioContext {
    pub fn is_in_a_runtime(&self) -> bool {
        false
    }

    pub fn find() -> Option<Self> {
        None
    }

    pub fn allow_blocking(&self) {}

    pub fn detach(&self) {}

    pub fn random(&self) -> [u8; 8] {
        match self.0 {}
    }

    pub fn replace_random(&self, _: [u8; 8]) -> [u8; 8] {
        match self.0 {}
    }
}

pub struct Channel(Infallible);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        Err(Unsupported.into())
    }

    pub fn from_stdin() -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub fn set_timeout(&self, _: Option<Duration>) -> io::Result<()> {
        match self.0 {}
    }

    pub fn hang_up(&self) {}

    pub fn close_all_but(_: &[Self]) {}
}

impl Read for &Channel {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        match self.0 {}
    }
}

impl Write for &Channel {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        match self.0 {}
    }

    fn flush(&mut self) -> io::Result<()> {
        match self.0 {}
    }
}

pub struct Process(Infallible);

impl Process {
    pub fn start(_: Command, _: Channel) -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub fn wait(self, _: Duration) -> Option<Death> {
        match self.0 {}
    }

    pub fn without_blocking(work: impl FnOnce()) {
        work();
    }
}

pub fn fork(_: impl FnOnce()) -> io::Result<Process> {
    Err(Unsupported.into())
}

pub struct Client(Infallible);

impl Client {
    pub fn new(channel: Channel) -> Self {
        Self(channel.0)
    }

    pub fn set_time_limit(&mut self, _: Duration) {}

    pub fn send(&mut self, _: &[Vec<u8>]) -> io::Result<()> {
        match self.0 {}
    }

    pub fn receive(&mut self) -> io::Result<Answer> {
        match self.0 {}
    }

    pub fn hang_up(&self) {}
}

pub fn serve(channel: Channel, _: Method, _: &dyn Fn(&[u8]) -> Vec<u8>) -> ! {
    match channel.0 {}
}

pub fn reply_now(_: &[u8]) -> ! {
    panic!("only a run that is being served can reply")
}

pub fn is_rewinding() -> bool {
    false
}

pub fn why_forked() -> Option<String> {
    None
}

pub fn addresses_repeat() -> bool {
    false
}

pub fn watch_for_spins() {}

pub fn keep_freed_memory(_: bool) {}

pub fn spawn_thread(_: impl FnOnce() + Send + 'static) -> io::Result<()> {
    Err(Unsupported.into())
}

pub fn exit_at_once(status: i32) -> ! {
    std::process::exit(status)
}

pub fn deliver(_: Signal) {}

pub fn has_handler(_: Signal) -> bool {
    false
}

pub fn catch_crashes() {}

pub fn trap_system_calls(_: bool) {}

pub fn is_fatal(_: Signal) -> bool {
    false
}

pub fn low_descriptors() -> std::ops::Range<i32> {
    0..0
}

pub fn real_path(_: &[u8]) -> &std::path::Path {
    "".as_ref()
}

pub fn real_status(_: &std::path::Path) -> io::Result<crate::Status> {
    Err(Unsupported.into())
}

pub fn real_entries(_: &std::path::Path) -> io::Result<Vec<crate::Entry>> {
    Err(Unsupported.into())
}

pub fn credentials() -> (u32, Vec<u32>) {
    (0, vec![0])
}

pub fn memory_file() -> io::Result<(std::fs::File, std::path::PathBuf)> {
    Err(Unsupported.into())
}

pub fn deprioritise(_: u32) {}

pub fn own_pthread() -> usize {
    0
}

pub fn on_one_processor<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn on_any_processor() {}

pub fn thread_id() -> u32 {
    0
}

pub fn calls() -> Vec<u32> {
    Vec::new()
}

pub fn executable() -> std::ops::Range<usize> {
    0..0
}

pub fn changed_word(_: usize, _: u32) -> Option<u32> {
    None
}

pub(crate) fn stack_bounds() -> std::ops::Range<usize> {
    0..0
}

pub(crate) fn saved_registers() -> [usize; 0] {
    []
}

/// No library can be preloaded here.
pub mod preloaded {}
