use std::sync::{Mutex, MutexGuard, PoisonError};

/// Code under test panics all the time, and none of it runs under the lab's locks.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
