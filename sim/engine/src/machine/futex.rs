//! Queues of actors that wait on an address.

use rustc_hash::FxHashMap;

use crate::trace::ActorId;

#[derive(Default)]
pub(super) struct Futexes {
    /// Oldest first.
    queues: FxHashMap<usize, Vec<ActorId>>,
}

impl Futexes {
    pub(super) fn wait(&mut self, address: usize, actor: ActorId) {
        self.queues.entry(address).or_default().push(actor);
    }

    pub(super) fn leave(&mut self, address: usize, actor: ActorId) {
        if let Some(queue) = self.queues.get_mut(&address) {
            queue.retain(|&waiter| waiter != actor);
        }
    }

    pub(super) fn count(&self, address: usize) -> usize {
        self.queues.get(&address).map_or(0, Vec::len)
    }

    /// Takes the waiter that has `nth` others ahead of it.
    pub(super) fn take(&mut self, address: usize, nth: usize) -> Option<ActorId> {
        Some(self.queues.get_mut(&address)?.remove(nth))
    }

    pub(super) fn take_all(&mut self, address: usize) -> Vec<ActorId> {
        self.queues.remove(&address).unwrap_or_default()
    }

    pub(super) fn take_everyone(&mut self) -> Vec<ActorId> {
        self.queues.drain().flat_map(|(_, queue)| queue).collect()
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = ActorId> {
        self.queues.values().flatten().copied()
    }
}
