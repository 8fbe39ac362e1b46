//! A thread's calls on files: where it can lose its turn or its node, and what a scenario can ask.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::atomic::Ordering::Relaxed;

use lastorders_os::{Call, Errno, FileCall, Reply, Target};
use rustc_hash::FxBuildHasher;

use super::loops::CALL_WEIGHT;
use super::run::{Run, State};
use super::thread::Thread;
use crate::kernel::Caller;
use crate::machine::{Pause, Spot};
use crate::trace::{LineKind, MarkKind, NodeId, Object, Operation, StackId, fold};

/// Where the clock drifts, a call on a file takes this long, so that two are seldom at one instant.
const CALL_NANOS: u64 = 1_000;
/// A thread of a dead node that has had this many errors is retrying, and is stopped for good.
const MOST_ERRORS: u32 = 100;
/// It has no frames. Its calls count as the code's own all the same, so they can be causes.
const A_CHILDS_STACK: StackId = 0;

impl Thread {
    pub(super) fn call_on_disk(&self, mut call: Call<'_>, changes: bool) -> Result<Reply, Errno> {
        self.run.program.before_call(self);
        // A crash can then land between any two changes, even within one poll.
        let awaits_a_fault =
            || self.run.locked(|state| state.machine.awaits_a_fault()) == Some(true);
        if !(changes && self.may_switch.get() && awaits_a_fault()) {
            self.checkpoint(Spot::File);
        } else {
            self.pause(|_, _| Pause::Switched(Spot::File))
                .unwrap_or_else(|| self.park_for_ever());
            self.mark(MarkKind::Call);
        }
        if let Some(result) = self.call_when_dead(&call, changes) {
            return result;
        }
        if self.run.policy.clock_drifts {
            self.run.spend(CALL_NANOS);
        }
        if matches!(call, Call::File(FileCall::Status(_))) {
            self.run.has_read_the_date.store(true, Relaxed);
        }
        let caller = match self.run.is_detailed {
            true if self.is_on_an_errand() && !changes => Caller::Harness,
            true => self.call_site().map_or(Caller::Unplaced, Caller::At),
            false => Caller::Unplaced,
        };
        let result = self.call_until_done(&mut call, Some(caller));
        let size = result.as_ref().map_or(0, Reply::number);
        let signature = match call {
            Call::File(
                FileCall::Open(target, ..) | FileCall::Status(target) | FileCall::Access(target, _),
            ) if !changes => match target {
                Target::Path { path, .. } => FxBuildHasher.hash_one(path),
                Target::Open(_) => 0,
            },
            // Anything else that works has got somewhere.
            _ if result.is_ok() && (changes || size > 0) => {
                fold(self.disk_calls.replace(self.disk_calls.get() + 1), 0)
            }
            Call::File(ref call) => FxBuildHasher.hash_one(discriminant(call)),
            _ => 1,
        };
        self.may_be_looping(signature, CALL_WEIGHT);
        result
    }

    /// A dead node changes no file. Its destructors are told that all went well. Whatever was in
    /// the middle of its work gets an error, so that it lets go of its locks and vouches for nothing.
    fn call_when_dead(&self, call: &Call<'_>, changes: bool) -> Option<Result<Reply, Errno>> {
        self.run.locked(|State { machine, .. }| {
            machine.has_died(machine.current_node()).then_some(())
        })??;
        if self.may_switch.get() && !std::thread::panicking() {
            self.run.locked(|state| state.machine.excuse());
            if self.errors.replace(self.errors.get() + 1) == MOST_ERRORS {
                self.block(None, None, false)
                    .unwrap_or_else(|| self.park_for_ever());
            }
            return Some(Err(Errno::Io));
        }
        match call {
            Call::Send { bytes, .. } | Call::File(FileCall::WriteAt(_, bytes, _)) => {
                Some(Ok(Reply::Number(bytes.len() as i64)))
            }
            Call::File(FileCall::Open(..)) if changes => {
                let mut call = Call::File(FileCall::Anonymous);
                Some(self.call_until_done(&mut call, Some(Caller::Unplaced)))
            }
            Call::File(FileCall::Lock { .. }) => Some(Ok(Reply::DONE)),
            _ => changes.then_some(Ok(Reply::DONE)),
        }
    }

    /// The caller's stack. That of a blocking closure goes on with the one that spawned it.
    fn call_site(&self) -> Option<StackId> {
        if self.is_proxy.get() {
            return Some(A_CHILDS_STACK);
        }
        let own = self.stack();
        self.run.locked(|State { machine, .. }| {
            let Some(spawner) = machine.record().tasks[machine.current()].spawned_by else {
                return own;
            };
            let stacks = &mut machine.record_mut().stacks;
            let both = [own, spawner]
                .iter()
                .filter_map(|id| stacks.get(id))
                .flatten()
                .copied()
                .collect();
            stacks.insert(fold(own, spawner), both);
            fold(own, spawner)
        })
    }

    /// A panic has begun. Its unwinding may remove the very files that explain it.
    pub fn keep_files(&self) {
        self.run.locked(State::copy_files);
    }
}

impl State {
    /// Does nothing unless the run was asked for them, and has yet to take them.
    pub(super) fn copy_files(&mut self) {
        if std::mem::take(&mut self.wants_files) {
            self.machine.record_mut().files = Some(self.kernel.changed_files());
        }
    }
}

impl Run {
    /// Crashes a node once the current turn is over. Its files are cut off at once.
    pub fn crash(&self, node: NodeId, loses_power: bool) {
        self.with_state(|state| {
            state.in_kernel(|kernel, machine| {
                machine.crash(node, if loses_power { "POWER FAILS" } else { "CRASH" });
                kernel.prepare(machine, self.clocks(), Caller::Unplaced);
                kernel.cut_off_from_disk(machine, node, loses_power);
            })
        });
    }

    /// From now on, the node's writes find no space.
    pub fn fill_disk(&self, node: NodeId) {
        self.with_state(
            |State {
                 kernel, machine, ..
             }| {
                machine.log(machine.record().nodes[node].root, LineKind::Crash, |_| {
                    "DISK FULL".into()
                });
                machine.touch(Object::Everything, Operation::Write);
                kernel.fill_disk(machine, node);
            },
        );
    }
}
