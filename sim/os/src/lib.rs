//! What the threads of a `lastorders` run see of the operating system.
//!
//! This crate defines libc's functions again, so that the linker prefers its own. On a thread with
//! a [`Host`], each asks the host. On every other thread it calls libc unchanged.
//!
//! It holds all of the lab's `unsafe`, and knows nothing of tasks or findings. Its API is not
//! stable, so the lab pins its exact version.

#![allow(unsafe_code)]

#[cfg(all(
    tokio_unstable,
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    target_arch = "x86_64"
))]
mod agent;
mod call;
mod debugger;
mod file_call;
mod host;
mod loops;
#[cfg_attr(
    all(
        tokio_unstable,
        target_os = "linux",
        target_env = "gnu",
        not(target_feature = "crt-static"),
        any(target_arch = "x86_64", target_arch = "aarch64")
    ),
    path = "linux/mod.rs"
)]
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
mod platform;
mod process_call;
mod serving;
mod waker;

pub use call::{
    Address, Call, Control, EpollChange, Errno, Expiry, Family, Fd, Polled, Readiness, Reply, Sink,
    SocketKind, SocketOption,
};
pub use debugger::lastorders_choice;
pub use file_call::{
    Entry, FileCall, Lock, LockFamily, Opening, Renaming, Stamp, Status, Target, Whence,
};
pub use host::{
    Access, Clock, Death, Host, ProxyMain, Signal, ThreadStart, host, hosted, set_host, unhosted,
    watch_atomics, with_host,
};
pub use loops::{take_fingerprint, watch_loop};
#[cfg(feature = "tokio")]
pub use platform::TokioContext;
pub use platform::preloaded;
pub use platform::{
    Channel, Futex, Gate, Process, SUPPORTED, calls, catch_crashes, changed_word, deliver,
    deprioritise, executable, exit_at_once, fork, has_handler, on_any_processor, on_one_processor,
    own_pthread, spawn_thread, thread_id, trap_system_calls,
};
pub use platform::{
    Client, addresses_repeat, is_rewinding, keep_freed_memory, reply_now, serve, watch_for_spins,
    why_forked,
};
pub use platform::{credentials, is_fatal, low_descriptors, memory_file};
pub use platform::{real_entries, real_path, real_status};
pub use process_call::{Action, Delivery, Pid, ProcessCall, Waiting, Whom};
pub use serving::{Answer, Method};
pub use waker::watching_clones;
