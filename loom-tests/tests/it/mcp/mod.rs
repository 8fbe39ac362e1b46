//! The state that threads share in `lastorders-mcp`. Its source numbers the invariants: S for a slot, T for the session table.

mod deletion;
mod replies;

// The production source, which finds the `sync` below instead of its own.
#[allow(dead_code)]
#[path = "../../../../core/mcp/src/state/sessions.rs"]
mod sessions;
#[allow(dead_code)]
#[path = "../../../../core/mcp/src/state/slot.rs"]
mod slot;

mod sync {
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

/// Runs `work` on another loom thread.
fn beside<S: 'static, T: 'static>(
    shared: &std::sync::Arc<S>,
    work: impl FnOnce(&S) -> T + 'static,
) -> loom::thread::JoinHandle<T> {
    let shared = shared.clone();
    loom::thread::spawn(move || work(&shared))
}
