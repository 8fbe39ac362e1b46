//! What a run's threads see of the operating system.
//!
//! A thread with a [`Host`] gets its time and randomness from it, and tells it before blocking.
//! Every other thread of the process reaches libc as usual.

#[cfg_attr(
    not(all(
        tokio_unstable,
        target_os = "linux",
        target_env = "gnu",
        not(target_feature = "crt-static"),
        any(target_arch = "x86_64", target_arch = "aarch64")
    )),
    path = "unsupported.rs"
)]
mod interpose;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

#[cfg(tokio_unstable)]
pub(crate) use interpose::without_broadcasts;
pub(crate) use interpose::{
    SUPPORTED, block_for_real, deprioritise, set_host, thread_id, unhosted, with_heap_signal_stack,
};

/// A thread is about to sleep, or to wait until a futex word changes.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) word: Option<interpose::Word>,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unblocked {
    Woken,
    TimedOut,
}

pub(crate) trait Host: Send + Sync {
    fn monotonic(&self) -> Duration;
    fn since_epoch(&self) -> Duration;
    fn fill_random(&self, bytes: &mut [u8]);
    fn block(&self, block: Block) -> Unblocked;
    fn yielded(&self);
    fn woke_a_thread(&self);
    /// Returns a count to lower when the new thread ends, if its end matters.
    fn starting_thread(&self) -> Option<Arc<AtomicU32>>;
    fn opening_socket(&self);
    /// The process is about to abort over a panic. It does so if this returns.
    fn aborting(&self);
}
