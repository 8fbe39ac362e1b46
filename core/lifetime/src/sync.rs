//! Everything that threads share goes through these names, so that loom can stand in for them.

pub(crate) use std::sync::atomic::AtomicU8;
pub(crate) use std::sync::{Mutex, MutexGuard};
pub(crate) use std::thread_local;
