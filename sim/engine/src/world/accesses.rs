//! Checkpoints, and the touches of shared state that make one worth taking.

use lastorders_os::{Access, Operation};

use super::World;
use crate::sched::{self, Checkpoint, Touch};
use crate::trace::{ActorId, Choice, Decision, NodeId};

/// The lab's own state stands at addresses that no memory has.
const KERNEL: usize = 1;
const FIRST_NODE: usize = 2;

impl World {
    /// Whether `actor` loses its turn here (E4).
    pub(crate) fn switches_at(&mut self, actor: ActorId, place: u32) -> bool {
        if self.is_tearing_down() {
            return false;
        }
        // Tasks from one spawn site share their other checkpoints, as they do those of atomics.
        let site = self.record.tasks[self.tasks.current].site;
        let site = (site.digest() as u32) << 3;
        let (scheduler, place) = (
            &mut self.scheduler,
            if Checkpoint::is_atomic(place) {
                place
            } else {
                site | place
            },
        );
        let (point, checkpoint) = (
            scheduler.actors[actor].point(Decision::Switch),
            scheduler.sharing.checkpoint(place),
        );
        let choice = Choice::Depart {
            point,
            amount: checkpoint.mark,
        };
        scheduler.fork(
            &mut self.record,
            Some(place).filter(|&place| Checkpoint::is_atomic(place)),
            || vec![(choice, true)],
        );
        let switches = scheduler.choices.chooser.switches(point, checkpoint);
        if switches {
            self.record.plan.choices.push(choice);
            scheduler.moments.switches += 1;
            scheduler.sharing.private(place.into());
            self.record.cut_step(true);
        }
        switches
    }

    pub(crate) fn accessed(&mut self, access: Access, place: u32) {
        let touch = match access.operation {
            Operation::Read => Touch::Read,
            Operation::Write | Operation::Lock => Touch::Write,
            Operation::Count => Touch::Count,
        };
        if (access.size, touch, access.old, access.new) == (4, Touch::Write, 1, 0) {
            self.scheduler.sharing.releases.insert(place);
        }
        // std changes the words of its locks in code that is not instrumented, so those prove nothing.
        if access.size == 8 {
            self.scheduler
                .sharing
                .expect(access.address, access.old, access.new);
        }
        self.scheduler.sharing.touch(access.address, touch, place);
        let is_in_a_turn =
            self.turns.running.is_some() && self.mode().parallel && !self.scheduler.explores;
        self.scheduler
            .sharing
            .log(
                (is_in_a_turn && touch != Touch::Count).then(|| sched::Access {
                    address: access.address,
                    writes: touch == Touch::Write,
                    place,
                    is_narrow: access.size < 8,
                    step: self.record.step_count as usize - 1,
                    tasks: self.record.tasks.len(),
                }),
            );
    }

    pub(crate) fn touch_kernel(&mut self) {
        self.touch_word(KERNEL);
    }

    pub(super) fn touch_word(&mut self, address: usize) {
        self.scheduler
            .sharing
            .touch(address, Touch::Write, Checkpoint::CALL);
    }

    pub(super) fn touch_node(&mut self, node: NodeId, touch: Touch) {
        self.scheduler
            .sharing
            .touch(FIRST_NODE + node, touch, Checkpoint::SPAWN);
    }
}
