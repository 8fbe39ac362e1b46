//! Atomic operations in an instrumented build: each is a checkpoint.

use std::hash::BuildHasher;

use lastorders_os::Access;
use rustc_hash::FxBuildHasher;

use super::thread::Thread;
use crate::machine::Spot;
use crate::trace::{LineKind, MarkKind};

impl Thread {
    /// How many atomic operations of this thread's the engine has seen.
    pub fn atomics_seen(&self) -> u64 {
        self.atomics_seen.get()
    }

    pub(super) fn watch_atomic(&self, calls: &[u32], operate: &mut dyn FnMut() -> Access) {
        self.atomics_seen.set(self.atomics_seen.get() + 1);
        let place = Spot::BeforeAtomic.at(FxBuildHasher.hash_one(calls));
        let (actor, may_switch) = (self.actor.get(), self.may_switch.get());
        let mut has_switched = false;
        let (access, switches_after) = loop {
            let done = self.run.locked(|state| {
                let machine = &mut state.machine;
                self.notice_unseen_writes(machine);
                if may_switch
                    && !has_switched
                    && machine.switches_at(actor, Spot::BeforeAtomic, Some(place))
                {
                    return None;
                }
                let access = operate();
                machine.accessed(&access, place, calls);
                Some((
                    access,
                    may_switch && machine.switches_at(actor, Spot::AfterAtomic, Some(place)),
                ))
            });
            match done {
                Some(Some(done)) => break done,
                Some(None) => self.switch(Spot::BeforeAtomic),
                None => return,
            }
            has_switched = true;
        };
        if self.run.is_tracing {
            self.watched.borrow_mut().add(&access);
        }
        if self.run.is_detailed && may_switch {
            self.mark_atomic(access, place);
        }
        if switches_after {
            self.switch(Spot::AfterAtomic);
        }
        self.may_be_looping(
            FxBuildHasher.hash_one((place, access.address, access.old, access.new)),
            1,
        );
    }

    pub(super) fn log_switch(&self, spot: Spot) {
        if !self.run.is_detailed {
            return;
        }
        let when = match spot {
            Spot::Acquire => "before a lock or permit",
            Spot::Spawn => "after a spawn",
            Spot::Wake => "after a wake",
            Spot::Call => "before a system call",
            Spot::Poll => "before a poll",
            Spot::File => "before a call on a file",
            Spot::BeforeAtomic => "before an atomic operation",
            Spot::AfterAtomic => "after an atomic operation",
        };
        self.mark(MarkKind::Switch);
        let stack = self.stack();
        self.run.locked(|state| {
            let task = state.machine.current();
            let event = state.machine.log(task, LineKind::Preempt, |record| {
                format!("{} is preempted {when}", record.task_name(task))
            });
            if let Some(event) = event {
                event.choice = true;
                event.stack = Some(stack).filter(|_| spot != Spot::Poll);
            }
        });
    }
}
