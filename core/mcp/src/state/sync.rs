use std::sync::PoisonError;
pub(crate) use std::sync::{Mutex, MutexGuard};

/// No user code runs under this crate's locks, so a poisoned one still guards whole state.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
