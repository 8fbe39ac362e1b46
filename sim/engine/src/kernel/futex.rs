//! Queues of actors that wait on an address.

use rustc_hash::FxHashMap;

use super::Caller;
use crate::trace::{ActorId, Decision, EventKind};

#[derive(Default)]
pub(crate) struct Futexes {
    /// Oldest first.
    queues: FxHashMap<usize, Vec<ActorId>>,
}

impl Futexes {
    pub(crate) fn wait(&mut self, address: usize, actor: ActorId) {
        self.queues.entry(address).or_default().push(actor);
    }

    pub(crate) fn leave(&mut self, address: usize, actor: ActorId) {
        if let Some(queue) = self.queues.get_mut(&address) {
            queue.retain(|&waiter| waiter != actor);
        }
    }

    /// Takes up to `count` waiters. If that leaves some behind, the search chooses which.
    pub(crate) fn wake(
        &mut self,
        caller: &mut Caller<'_>,
        address: usize,
        count: u32,
    ) -> Vec<ActorId> {
        let Some(queue) = self
            .queues
            .get_mut(&address)
            .filter(|queue| queue.len() > count as usize)
        else {
            return self.queues.remove(&address).unwrap_or_default();
        };
        let mut take = || {
            let ways = vec![false; queue.len()];
            queue.remove(
                caller
                    .scheduler
                    .choose(caller.record, caller.task, Decision::Wake, &ways),
            )
        };
        let woken = Vec::from_iter((0..count).map(|_| take()));
        if let [actor] = woken[..] {
            let (waiters, now) = (queue.len() + 1, caller.now());
            let task = caller.scheduler.actors[actor].task;
            caller
                .record
                .log(now, caller.task, EventKind::Wake, |record| {
                    let (waker, woken) = (record.task_name(caller.task), record.task_name(task));
                    format!("of {waiters} waiters, {waker} wakes only {woken}")
                });
        }
        woken
    }

    pub(crate) fn waiters(&self) -> impl Iterator<Item = ActorId> {
        self.queues.values().flatten().copied()
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters().next().is_some()
    }

    pub(crate) fn wake_everyone(&mut self) -> Vec<ActorId> {
        self.queues.drain().flat_map(|(_, queue)| queue).collect()
    }
}
