//! Writes that no hook sees. std's `Condvar`, `Once` and contended locks change their words in
//! precompiled code, straight after inlined code has looked at them. So a run that keeps a trace
//! watches the words that its turn has touched, and takes a change for a write.

use lastorders_os::{Access, changed_word};

use super::thread::Thread;
use crate::machine::Machine;
use crate::trace::{Object, Operation};

/// Enough to outlast the locks that a `Once` takes while it initialises.
const WORDS: usize = 32;

/// Addresses, each with the value that it last had. The newest is last.
#[derive(Default)]
pub(super) struct Watched(Vec<(usize, u32)>);

impl Watched {
    pub(super) fn add(&mut self, access: &Access) {
        if access.size == 4 {
            self.0.retain(|&(address, _)| address != access.address);
            if self.0.len() == WORDS {
                self.0.remove(0);
            }
            self.0.push((access.address, access.new as u32));
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes in what others have written.
    pub(super) fn refresh(&mut self) {
        self.for_each_change(|_| {});
    }

    fn for_each_change(&mut self, mut changed: impl FnMut(usize)) {
        for (address, value) in &mut self.0 {
            if let Some(new) = changed_word(*address, *value) {
                *value = new;
                changed(*address);
            }
        }
    }
}

impl Thread {
    /// Call before anything else that may end the turn or go into the trace.
    pub(super) fn notice_unseen_writes(&self, machine: &mut Machine) {
        let write = |address| machine.touch(Object::Memory(address, 0), Operation::Write);
        self.watched.borrow_mut().for_each_change(write);
    }
}
