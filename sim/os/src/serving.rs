//! The terms on which a server makes runs, which are the same on every target.

use crate::host::Death;

/// How a server gives each run the same memory to start from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// One worker makes run after run, with threads as fibers, and puts its memory back after each.
    /// A run that it cannot undo is made again by `Fork`, as is every run where fibers cannot work.
    Rewind,
    /// Each run has a new process, and real threads.
    Fork,
}

/// What came of one request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// What the run returned, or gave to `reply_now`.
    Reply(Vec<u8>),
    /// Its process ended first, by [`Death::Signal`] or [`Death::Exit`]. A panic is status 101.
    Died(Death),
    /// It passed the client's time limit, and was killed.
    TimedOut,
}
