//! A value that one thread of a run leaves for another.

use std::sync::{Condvar, Mutex, PoisonError};

use lastorders_engine::{Thread, lock};

pub(crate) struct Slot<T> {
    value: Mutex<Option<T>>,
    filled: Condvar,
}

impl<T> Slot<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: Mutex::new(None),
            filled: Condvar::new(),
        }
    }

    /// Does nothing if it is full. This is no part of the test, so the search gets no choice here.
    pub(crate) fn put(&self, thread: &Thread, value: T) {
        lock(&self.value).get_or_insert(value);
        thread.uninterrupted(|| self.filled.notify_all());
    }

    pub(crate) fn take(&self, thread: &Thread) -> T {
        let mut value = lock(&self.value);
        loop {
            if let Some(value) = value.take() {
                return value;
            }
            let waited = thread.uninterrupted(|| self.filled.wait(value));
            value = waited.unwrap_or_else(PoisonError::into_inner);
        }
    }
}
