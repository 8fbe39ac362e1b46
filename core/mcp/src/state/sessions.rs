//! The table of HTTP sessions.
//!
//! - **T1.** A session leaves the table once, and from then on nobody enters it.
//! - **T2.** A session that somebody has entered and not left is never reclaimed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::sync::{Mutex, lock};

pub(crate) struct Sessions<S> {
    entries: Mutex<BTreeMap<String, Entry<S>>>,
}

struct Entry<S> {
    session: S,
    users: usize,
    last_left: Instant,
}

impl<S: Clone> Sessions<S> {
    pub(crate) fn new() -> Self {
        Self {
            entries: Mutex::new(BTreeMap::new()),
        }
    }

    /// Whether there was room for it.
    pub(crate) fn insert(&self, id: &str, session: &S, limit: usize, now: Instant) -> bool {
        let mut entries = lock(&self.entries);
        let room = entries.len() < limit;
        if room {
            entries.insert(
                id.to_owned(),
                Entry {
                    session: session.clone(),
                    users: 0,
                    last_left: now,
                },
            );
        }
        room
    }

    /// Marks the session as in use until [`leave`](Self::leave).
    pub(crate) fn enter(&self, id: &str) -> Option<S> {
        let mut entries = lock(&self.entries);
        let entry = entries.get_mut(id)?;
        entry.users += 1;
        Some(entry.session.clone())
    }

    pub(crate) fn leave(&self, id: &str, now: Instant) {
        if let Some(entry) = lock(&self.entries).get_mut(id) {
            entry.users -= 1;
            entry.last_left = now;
        }
    }

    pub(crate) fn remove(&self, id: &str) -> Option<S> {
        lock(&self.entries).remove(id).map(|entry| entry.session)
    }

    /// Calls `visit` with each session that nobody is in, and the time since which that has been so.
    pub(crate) fn for_each_idle(&self, mut visit: impl FnMut(&str, &S, Instant)) {
        for (id, entry) in lock(&self.entries).iter() {
            if entry.users == 0 {
                visit(id, &entry.session, entry.last_left);
            }
        }
    }

    /// The session that nobody has been in for longest.
    pub(crate) fn longest_idle(&self) -> Option<String> {
        let entries = lock(&self.entries);
        let idle = entries.iter().filter(|(_, entry)| entry.users == 0);
        let (id, _) = idle.min_by_key(|(_, entry)| entry.last_left)?;
        Some(id.clone())
    }

    /// Removes the session if it has been unused for `patience`. Otherwise says how soon that could be.
    pub(crate) fn reclaim(
        &self,
        id: &str,
        patience: Duration,
        now: Instant,
    ) -> Result<Option<S>, Duration> {
        let mut entries = lock(&self.entries);
        let idle = match entries.get(id) {
            None => return Ok(None),
            Some(entry) if entry.users > 0 => return Err(patience),
            Some(entry) => now.saturating_duration_since(entry.last_left),
        };
        if idle < patience {
            return Err(patience - idle);
        }
        Ok(entries.remove(id).map(|entry| entry.session))
    }
}
