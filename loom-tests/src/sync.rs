//! loom's stand-ins for what threads share.

pub use loom::sync::atomic::AtomicU8;
pub use loom::sync::{Mutex, MutexGuard};
pub use loom::thread_local;
