//! Busy waits: loops on a lock, a flag, a file, a socket or the clock, with no wait in them.
//!
//! Such a loop must give way, or what it waits for could never happen. When it does so depends only
//! on counts, so that a replay is exact.

use std::sync::atomic::Ordering::Relaxed;

use lastorders_os as os;
use rustc_hash::FxHashSet;

use super::thread::Thread;
use crate::machine::{Pause, Spin};
use crate::trace::fold;

/// A loop first gives way after this many repeated operations, and then after each stretch.
const FIRST_STRETCH: u32 = 4;
const STRETCH: u32 = 256;
/// To watch a loop is slow. A thread that has been watched this often in loops that then ended by
/// themselves, as a backoff does, begins with a whole stretch.
const MOST_WATCHES: u32 = 64;
/// One that may be doing work has longer stretches.
const WORKING_STRETCH: u32 = 4_096;
/// After this many operations a turn gives way to everyone, whatever it is doing.
const LONG: u32 = 1 << 16;
/// A fingerprint is that of the round after this many, which clear the stack of the lab's traces.
const WARMING_ROUNDS: u32 = 2;
/// A loop that allocates may come back to the same blocks only after this many rounds.
const LONGEST_CYCLE: usize = 8;
/// Each stretch is longer by up to this many operations.
const LONGEST_SHIFT: u64 = 64;
/// What a system call counts for, as it takes that much longer than an atomic operation.
pub(super) const CALL_WEIGHT: u32 = 16;

/// What a thread has done since it last came to a real wait.
#[derive(Default)]
pub(super) struct Loop {
    seen: FxHashSet<u64>,
    /// Operations since it last gave way, and in all.
    operations: u32,
    total: u32,
    /// How many operations in a row were ones that it had made before.
    repeats: u32,
    /// The first of those, which marks each round.
    anchor: Option<u64>,
    /// How many rounds have begun since its state has been watched.
    rounds: Option<u32>,
    fingerprints: Vec<u64>,
    /// One of those has come twice.
    is_proven: bool,
    stretch: u32,
    /// How often the thread has been watched, in any loop, since one proved to be a busy wait.
    watches: u32,
}

impl Loop {
    /// Returns a spin if the thread should give way now.
    fn step(&mut self, signature: u64, weight: u32) -> Option<Spin> {
        self.operations += weight;
        self.total = self.total.saturating_add(weight);
        if self.seen.len() == LONG as usize {
            self.seen.clear();
        }
        if self.seen.insert(signature) {
            self.repeats = 0;
            self.anchor = None;
            self.stop_watching();
        } else {
            self.repeats += weight;
        }
        if self.operations >= LONG {
            return Some(self.give_way(false));
        }
        let shortest = match self.watches {
            ..MOST_WATCHES => FIRST_STRETCH,
            _ => STRETCH,
        };
        if self.repeats < self.stretch.max(shortest)
            || *self.anchor.get_or_insert(signature) != signature
        {
            return None;
        }
        os::watch_loop(true);
        let fingerprint = os::take_fingerprint();
        let rounds = self.rounds.get_or_insert(0);
        *rounds += 1;
        if *rounds <= WARMING_ROUNDS + 1 {
            self.fingerprints.clear();
            self.is_proven = false;
            return None;
        }
        self.is_proven |= self.fingerprints.contains(&fingerprint);
        let is_proven = self.is_proven;
        // In a long wait, the lab's own allocations now and then spoil a round, and not the same one
        // in a replay. So only the first stretch ends at its proof.
        let ends_early = is_proven && self.stretch == 0;
        if !ends_early && self.fingerprints.len() < LONGEST_CYCLE {
            self.fingerprints.push(fingerprint);
            return None;
        }
        if is_proven || self.operations >= WORKING_STRETCH {
            self.stretch = if is_proven { STRETCH } else { WORKING_STRETCH };
            return Some(self.give_way(is_proven));
        }
        // It is doing work, so far. Most such loops end before they have kept anyone waiting long.
        self.stretch = WORKING_STRETCH;
        self.stop_watching();
        None
    }

    pub(super) fn is_watched(&self) -> bool {
        self.rounds.is_some()
    }

    fn stop_watching(&mut self) {
        if self.rounds.take().is_some() {
            os::watch_loop(false);
            self.watches += 1;
        }
    }

    fn give_way(&mut self, is_proven: bool) -> Spin {
        self.stop_watching();
        if is_proven {
            self.watches = 0;
        }
        self.repeats = 0;
        // Were it always to give way at one point, that might be one at which it holds a lock.
        self.anchor = None;
        self.stretch += (fold(self.total.into(), 0) % LONGEST_SHIFT) as u32;
        Spin {
            operations: std::mem::take(&mut self.operations),
            is_proven,
            is_long: self.total >= LONG,
        }
    }
}

impl Thread {
    /// The thread has done something that a busy wait would do again. `signature` is the same each
    /// time that it is the same thing, with the same result.
    pub(super) fn may_be_looping(&self, signature: u64, weight: u32) {
        if !self.may_switch.get() {
            return;
        }
        // On a busy machine, a child's calls up to its next stretch could outlast the watchdog.
        if self.is_proxy.get() {
            self.run.progress.fetch_add(1, Relaxed);
        }
        let spin = self.repetition.borrow_mut().step(signature, weight);
        if let Some(spin) = spin {
            self.give_way(spin);
        }
    }

    pub(super) fn give_way(&self, spin: Spin) {
        self.note_blocked();
        if self.pause(|_, _| Pause::Spinning(spin)).is_none() {
            self.park_for_ever();
        }
        self.note_unblocked();
    }

    /// The thread has come to a real wait, or to the end of a poll.
    pub(super) fn leave_loop(&self) {
        self.reads_in_a_row.set(0);
        let repetition = &mut *self.repetition.borrow_mut();
        if repetition.total > 0 {
            repetition.stop_watching();
            let mut seen = std::mem::take(&mut repetition.seen);
            seen.clear();
            *repetition = Loop {
                seen,
                watches: repetition.watches,
                ..Loop::default()
            };
        }
    }
}
