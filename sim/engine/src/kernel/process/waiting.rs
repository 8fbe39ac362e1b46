//! What a parent learns of its children.

use lastorders_os::{Action, Errno, Reply, Signal, Waiting, Whom};

use super::{Kernel, State};
use crate::kernel::files::Body;
use crate::machine::Machine;
use crate::trace::ProcessId;

/// The wait status of a process that has been continued.
pub(super) const CONTINUED: i32 = 0xFFFF;

/// That of one which this signal has stopped.
pub(super) fn stopped_by(signal: Signal) -> i32 {
    signal.0 << 8 | 0x7F
}

impl Kernel {
    /// Those of the run's processes that `whom` stands for, alive or waiting to be reaped.
    pub(super) fn chosen(&self, machine: &Machine, whom: Whom) -> Result<Vec<ProcessId>, Errno> {
        let (all, own) = (&self.processes, machine.current_process());
        let by_descriptor = match whom {
            Whom::Descriptor(fd) => match self.files.all[self.files.find(fd)?].body {
                Body::Process(process) => Some(process),
                _ => return Err(Errno::BadDescriptor),
            },
            Whom::Process(pid) | Whom::Group(pid) => all.number(pid),
            Whom::Any | Whom::OwnGroup => None,
        };
        let is_chosen = |&id: &ProcessId| match whom {
            Whom::Any => id != own && id > 0,
            Whom::Process(_) | Whom::Descriptor(_) => Some(id) == by_descriptor,
            Whom::Group(_) => Some(all.0[id].group) == by_descriptor,
            Whom::OwnGroup => all.0[id].group == all.0[own].group,
        };
        Ok((0..all.0.len())
            .filter(|&id| all.exists(id))
            .filter(is_chosen)
            .collect())
    }

    pub(super) fn wait(
        &mut self,
        machine: &Machine,
        whom: Whom,
        waiting: Waiting,
    ) -> Result<Reply, Errno> {
        let mut children = self.chosen(machine, whom)?;
        children.retain(|&id| self.processes.0[id].parent == Some(machine.current_process()));
        for &id in &children {
            let child = &mut self.processes.0[id];
            let is_wanted = match child.state {
                State::Ended => waiting.wants_exits,
                State::Stopped => waiting.wants_stops,
                State::Running => waiting.wants_continues,
            };
            let Some(status) = child.news.filter(|_| is_wanted) else {
                continue;
            };
            if waiting.reaps {
                child.news = None;
                child.parent.take_if(|_| child.state == State::Ended);
            }
            return Ok(Reply::Child(self.processes.pid(id), status));
        }
        match children.is_empty() {
            true => Err(Errno::NoChild),
            false if waiting.blocks => Err(Errno::WouldBlock),
            false => Ok(Reply::DONE),
        }
    }

    /// The process has ended, stopped or gone on.
    pub(super) fn tell_parent(&mut self, machine: &mut Machine, id: ProcessId, status: i32) {
        self.processes.0[id].news = Some(status);
        self.wake_waiters();
        let Some(parent) = self.processes.0[id].parent else {
            return;
        };
        let action = self.processes.0[parent].action(Signal::CHILD);
        if self.processes.has_ended(id)
            && (action.handler == Action::IGNORE || action.flags & Action::NO_CHILD_WAIT != 0)
        {
            self.processes.0[id].parent = None;
        }
        self.send_signal(machine, parent, Signal::CHILD, id);
    }
}
