//! Sending signals, and what a child does with them. A signal takes effect when one of the child's
//! threads next has a turn, so a process that is killed dies a little later, as on Linux.

use std::time::Duration;

use lastorders_os::{Action, Delivery, Errno, Pid, Reply, Signal, Whom};

use super::waiting::{CONTINUED, stopped_by};
use super::{Kernel, Process, State};
use crate::kernel::{self, Wakeup};
use crate::machine::Machine;
use crate::trace::{LineKind, Millis, ProcessId, TaskId, millis};

fn cannot_be_caught() -> u64 {
    Signal::KILL.bit() | Signal::STOP.bit()
}

impl Process {
    pub(super) fn action(&self, signal: Signal) -> Action {
        self.actions.get(&signal.0).copied().unwrap_or_default()
    }

    pub(super) fn ignore(&mut self, set: u64) {
        let ignore = Action {
            handler: Action::IGNORE,
            ..Action::default()
        };
        let signals = (1..=64).filter(|&signal| set & Signal(signal).bit() != 0);
        self.actions.extend(signals.map(|signal| (signal, ignore)));
    }

    fn ignores(&self, signal: Signal) -> bool {
        let handler = self.action(signal).handler;
        handler == Action::IGNORE || handler == Action::DEFAULT && signal.is_ignored_by_default()
    }

    fn dies_of(&self, signal: Signal) -> bool {
        self.action(signal).handler == Action::DEFAULT
            && !signal.is_ignored_by_default()
            && !signal.stops_by_default()
    }

    /// Returns the action before.
    pub(super) fn set_action(
        &mut self,
        signal: Signal,
        new: Option<Action>,
    ) -> Result<Action, Errno> {
        if signal.bit() == 0 || new.is_some() && signal.bit() & cannot_be_caught() != 0 {
            return Err(Errno::Invalid);
        }
        let old = self.action(signal);
        self.actions.extend(new.map(|new| (signal.0, new)));
        if new.is_some() && self.ignores(signal) {
            self.pending.remove(&signal.0);
        }
        Ok(old)
    }

    /// Returns what the thread blocked before.
    pub(super) fn block(&mut self, thread: TaskId, keep: u64, add: u64) -> u64 {
        let Some(blocked) = self.threads.get_mut(&thread) else {
            return 0;
        };
        std::mem::replace(blocked, (*blocked & keep | add) & !cannot_be_caught())
    }

    pub(super) fn pending_set(&self) -> u64 {
        self.pending
            .keys()
            .fold(0, |set, &signal| set | Signal(signal).bit())
    }

    /// Those that are pending, and that the thread does not block. SIGKILL is first.
    fn due_for(&self, thread: TaskId) -> impl Iterator<Item = Signal> {
        let blocked = self.threads.get(&thread).copied().unwrap_or(u64::MAX);
        let signals = [Signal::KILL.0]
            .into_iter()
            .chain(self.pending.keys().copied());
        let signals = signals
            .filter(|signal| self.pending.contains_key(signal))
            .map(Signal);
        signals.filter(move |signal| blocked & signal.bit() == 0)
    }

    fn has_lost(&self, thread: TaskId) -> bool {
        self.state == State::Ended || !self.threads.contains_key(&thread)
    }
}

impl Kernel {
    /// Whether the current task is a child's thread that can do nothing more.
    pub(in crate::kernel) fn is_doomed(&self, machine: &Machine) -> bool {
        let (process, thread) = (
            &self.processes.0[machine.current_process()],
            machine.current(),
        );
        process.has_lost(thread)
            || process
                .due_for(thread)
                .any(|signal| process.dies_of(signal))
    }

    /// Whether it is one that must not begin to wait, as it has a signal to take.
    pub(crate) fn is_interrupted(&self, machine: &Machine) -> bool {
        let (id, thread) = (machine.current_process(), machine.current());
        id > 0 && {
            let process = &self.processes.0[id];
            process.has_lost(thread)
                || process
                    .due_for(thread)
                    .any(|signal| !process.ignores(signal))
        }
    }

    pub(super) fn kill(
        &mut self,
        machine: &mut Machine,
        whom: Whom,
        signal: Signal,
    ) -> Result<(), Errno> {
        let targets = self.chosen(machine, whom)?;
        if targets.is_empty() {
            let is_real =
                matches!(whom, Whom::Process(pid) | Whom::Group(pid) if pid < Pid::FIRST_CHILD);
            return Err(match is_real && signal.0 != 0 {
                true => self.refuse("kill, on a process outside the run".into()),
                false => Errno::NoProcess,
            });
        }
        for target in targets.into_iter().filter(|_| signal.0 != 0) {
            let name = machine
                .record()
                .is_detailed
                .then(|| self.processes.name(machine.record(), target));
            machine.tell(LineKind::Signal, || {
                format!("sends {signal} to {}", name.unwrap_or_default())
            });
            self.send_signal(machine, target, signal, machine.current_process());
        }
        Ok(())
    }

    pub(super) fn send_signal(
        &mut self,
        machine: &mut Machine,
        id: ProcessId,
        signal: Signal,
        sender: ProcessId,
    ) {
        if id == 0 {
            return self.wakeups.push(Wakeup::Signal(signal));
        }
        let process = &mut self.processes.0[id];
        if signal == Signal::CONTINUE {
            process
                .pending
                .retain(|&pending, _| !Signal(pending).stops_by_default());
            if process.state == State::Stopped {
                process.state = State::Running;
                self.tell_parent(machine, id, CONTINUED);
            }
        }
        let process = &mut self.processes.0[id];
        let taker = process
            .threads
            .iter()
            .find(|(_, blocked)| *blocked & signal.bit() == 0);
        let taker = taker.map(|(&thread, _)| thread);
        if process.state == State::Ended || taker.is_some() && process.ignores(signal) {
            return;
        }
        process.pending.entry(signal.0).or_insert(sender);
        taker
            .into_iter()
            .for_each(|thread| machine.interrupt(thread));
        self.wake_waiters();
        if signal == Signal::KILL {
            // It will run no more of its own code, so it outlives nobody.
            Vec::from_iter(machine.record().tasks_of(id))
                .into_iter()
                .for_each(|task| machine.task_ended(task));
        }
    }

    fn delivery(&mut self, machine: &Machine, signal: Signal) -> Delivery {
        let process = self.processes.current(machine);
        let (sender, action) = (
            process.pending.remove(&signal.0).unwrap_or(0),
            process.action(signal),
        );
        let blocked = process.block(machine.current(), u64::MAX, 0);
        Delivery {
            signal,
            sender: self.processes.pid(sender),
            action,
            blocked,
        }
    }

    pub(super) fn take_signal(&mut self, machine: &mut Machine) -> Result<Reply, Errno> {
        let (id, thread) = (machine.current_process(), machine.current());
        loop {
            let process = &self.processes.0[id];
            if process.has_lost(thread) {
                let only_the_thread = process.state != State::Ended;
                return Ok(Reply::Gone { only_the_thread });
            }
            let signal = match process.due_for(thread).next() {
                Some(signal) if signal == Signal::KILL || process.state == State::Running => signal,
                _ if process.state == State::Stopped => return Err(Errno::WouldBlock),
                _ => return Ok(Reply::DONE),
            };
            let taken = self.delivery(machine, signal);
            let process = &mut self.processes.0[id];
            if process.dies_of(signal) {
                self.exit(machine, id, signal.0);
            } else if process.ignores(signal) {
                continue;
            } else if taken.action.handler == Action::DEFAULT {
                process.state = State::Stopped;
                self.tell_parent(machine, id, stopped_by(signal));
            } else {
                let own = if taken.action.flags & Action::NO_DEFER == 0 {
                    signal.bit()
                } else {
                    0
                };
                process.block(thread, u64::MAX, taken.action.mask | own);
                if taken.action.flags & Action::RESET_HANDLER != 0 {
                    process.actions.remove(&signal.0);
                }
                machine.tell(LineKind::Process, || format!("handles {signal}"));
                return Ok(Reply::Signal(taken));
            }
        }
    }

    pub(super) fn await_signal(&mut self, machine: &Machine, set: u64) -> Result<Reply, Errno> {
        let awaited = self.processes.current(machine).pending_set() & set & !cannot_be_caught();
        match awaited {
            0 => Err(Errno::WouldBlock),
            _ => Ok(Reply::Signal(
                self.delivery(machine, Signal(awaited.trailing_zeros() as i32 + 1)),
            )),
        }
    }

    /// Returns what was left of the alarm before.
    pub(super) fn set_alarm(&mut self, machine: &mut Machine, after: Duration) -> Millis {
        let due = (!after.is_zero()).then(|| machine.now() + millis(after));
        if let Some(due) = due {
            machine.ring_at(
                due,
                kernel::Delivery::Alarm(machine.current_process()).into(),
            );
        }
        let before = std::mem::replace(&mut self.processes.current(machine).alarm, due);
        before.map_or(0, |due| due.saturating_sub(machine.now()))
    }

    pub(in crate::kernel) fn sound_alarm(&mut self, machine: &mut Machine, id: ProcessId) {
        if self.processes.0[id]
            .alarm
            .take_if(|due| *due <= machine.now())
            .is_some()
        {
            self.send_signal(machine, id, Signal::ALARM, id);
        }
    }
}
