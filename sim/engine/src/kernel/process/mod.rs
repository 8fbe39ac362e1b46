//! Processes: their births, deaths, groups and parents. `docs/processes.md` has the contract.
//!
//! The run's own process is number 0. `signals` has what the others do with signals.

mod signals;
mod waiting;

use std::collections::BTreeMap;

use lastorders_format::text::clipped;
use lastorders_os::{Action, Errno, Fd, Pid, ProcessCall, Reply, Signal};

use super::Kernel;
use super::files::{Body, FileId};
use super::fs::InodeId;
use crate::machine::Machine;
use crate::trace::{LineKind, Millis, NodeId, Object, ProcessId, Record, TaskId};

/// What most systems start with. The real one is not used, so that a token travels.
const DEFAULT_MASK: u32 = 0o022;
const LONGEST_COMMAND: usize = 200;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Running,
    Stopped,
    Ended,
}

#[derive(Default)]
pub(super) struct Process {
    /// `None` once nobody can wait for it.
    parent: Option<ProcessId>,
    /// Each is named by its leader.
    group: ProcessId,
    session: ProcessId,
    node: NodeId,
    state: State,
    /// A wait status that its parent has yet to collect.
    news: Option<i32>,
    has_executed: bool,
    /// How many tasks the run had at its last `exec`, which ended its other threads among them.
    tasks_at_exec: usize,
    /// `None` is the real one.
    pub(super) folder: Option<InodeId>,
    pub(super) mask: u32,
    actions: BTreeMap<i32, Action>,
    /// Signals that no thread has taken yet, each with its sender.
    pending: BTreeMap<i32, ProcessId>,
    /// The signals that each thread blocks.
    threads: BTreeMap<TaskId, u64>,
    on_parent_death: Option<Signal>,
    alarm: Option<Millis>,
    /// Its pidfds.
    watchers: Vec<FileId>,
}

/// It is empty until a run needs it.
#[derive(Default)]
pub(super) struct Processes(Vec<Process>);

impl Processes {
    pub(super) fn current(&mut self, machine: &Machine) -> &mut Process {
        if self.0.is_empty() {
            self.0.push(Process {
                mask: DEFAULT_MASK,
                ..Process::default()
            });
        }
        &mut self.0[machine.current_process()]
    }

    pub(super) fn count(&self) -> usize {
        self.0.len().max(1)
    }

    pub(super) fn has_ended(&self, process: ProcessId) -> bool {
        self.0[process].state == State::Ended
    }

    pub(super) fn pid(&self, process: ProcessId) -> Pid {
        match process {
            0 => Pid(std::process::id() as i32),
            child => Pid(Pid::FIRST_CHILD.0 + child as i32 - 1),
        }
    }

    /// The number that `pid` stands for, even if that process has been reaped.
    pub(crate) fn number(&self, pid: Pid) -> Option<ProcessId> {
        match usize::try_from(pid.0.wrapping_sub(Pid::FIRST_CHILD.0)) {
            Ok(index) => Some(index + 1).filter(|&child| child < self.0.len()),
            Err(_) => (pid == self.pid(0)).then_some(0),
        }
    }

    /// Whether it is alive, or has yet to be reaped.
    fn exists(&self, process: ProcessId) -> bool {
        !self.has_ended(process) || self.0[process].parent.is_some()
    }

    fn find(&self, machine: &Machine, pid: Option<Pid>) -> Result<ProcessId, Errno> {
        let found = pid.map_or(Some(machine.current_process()), |pid| self.number(pid));
        found
            .filter(|&process| self.exists(process))
            .ok_or(Errno::NoProcess)
    }

    /// What a sentence calls it.
    pub(super) fn name(&self, record: &Record, process: ProcessId) -> String {
        match record.first_task_of(process).filter(|_| process > 0) {
            Some(task) => record.task_name(task),
            None => "the run's own process".into(),
        }
    }
}

/// The end of a sentence about a process that has this wait status.
fn ending(status: i32) -> String {
    match status & 0x7F {
        0 => format!("exits with status {}", status >> 8),
        signal => format!("dies of {}", Signal(signal)),
    }
}

impl Kernel {
    pub(crate) fn process_of(&self, pid: Pid) -> Option<ProcessId> {
        self.processes.number(pid)
    }

    pub(super) fn call_on_process(
        &mut self,
        machine: &mut Machine,
        call: &ProcessCall<'_>,
    ) -> Result<Reply, Errno> {
        self.processes.current(machine);
        let own = machine.current_process();
        let pid = |kernel: &Self, process| Reply::Number(kernel.processes.pid(process).0.into());
        if !matches!(call, ProcessCall::TakeSignal) || !self.processes.0[own].pending.is_empty() {
            self.touched.push(Object::Processes);
        }
        match *call {
            ProcessCall::Fork(ignored) => {
                let child = self.fork(machine, ignored);
                Ok(pid(self, child))
            }
            ProcessCall::AwaitExec(child) => match self
                .processes
                .number(child)
                .map(|child| &self.processes.0[child])
            {
                Some(child) if !child.has_executed && child.state != State::Ended => {
                    Err(Errno::WouldBlock)
                }
                _ => Ok(Reply::DONE),
            },
            ProcessCall::BeginThread(_)
                if machine.current() < self.processes.0[own].tasks_at_exec =>
            {
                Ok(Reply::Gone {
                    only_the_thread: true,
                })
            }
            ProcessCall::BeginThread(blocked) => {
                self.processes.0[own]
                    .threads
                    .insert(machine.current(), blocked);
                Ok(Reply::DONE)
            }
            ProcessCall::EndThread => {
                self.processes.0[own].threads.remove(&machine.current());
                // One that has yet to take its first turn is not in the table.
                let only_the_thread = machine
                    .live_tasks_of(own)
                    .any(|task| task != machine.current());
                if !only_the_thread {
                    self.exit(machine, own, 0);
                }
                Ok(Reply::Gone { only_the_thread })
            }
            ProcessCall::Exec(command) => {
                self.exec(machine, command);
                Ok(Reply::DONE)
            }
            ProcessCall::Exit(status) => {
                self.exit(machine, own, status);
                Ok(Reply::DONE)
            }
            ProcessCall::Wait(whom, waiting) => self.wait(machine, whom, waiting),
            ProcessCall::Kill(whom, signal) => {
                self.kill(machine, whom, signal).map(|()| Reply::DONE)
            }
            ProcessCall::Open(pid) => {
                let process = self.processes.find(machine, Some(pid))?;
                let file = self
                    .files
                    .add(Body::Process(process), machine.current_node(), false);
                self.processes.0[process].watchers.push(file);
                self.files.open(file).map(|fd| Reply::Number(fd.0.into()))
            }
            ProcessCall::Parent => Ok(self.processes.0[own]
                .parent
                .map_or(Reply::Number(1), |parent| pid(self, parent))),
            ProcessCall::Group(of) => Ok(pid(
                self,
                self.processes.0[self.processes.find(machine, of)?].group,
            )),
            ProcessCall::Session(of) => Ok(pid(
                self,
                self.processes.0[self.processes.find(machine, of)?].session,
            )),
            ProcessCall::SetGroup(of, group) => {
                self.set_group(machine, of, group).map(|()| Reply::DONE)
            }
            ProcessCall::NewSession if self.processes.0[own].group == own => {
                Err(Errno::NotPermitted)
            }
            ProcessCall::NewSession => {
                self.processes.0[own].group = own;
                self.processes.0[own].session = own;
                Ok(pid(self, own))
            }
            ProcessCall::OnParentDeath(signal) => {
                self.processes.0[own].on_parent_death = Some(signal);
                Ok(Reply::DONE)
            }
            ProcessCall::Action(signal, action) => self.processes.0[own]
                .set_action(signal, action)
                .map(Reply::Action),
            ProcessCall::Block { keep, add } => {
                Ok(Reply::Number(
                    self.processes.0[own].block(machine.current(), keep, add) as i64,
                ))
            }
            ProcessCall::Pending => Ok(Reply::Number(self.processes.0[own].pending_set() as i64)),
            ProcessCall::TakeSignal => self.take_signal(machine),
            ProcessCall::AwaitSignal(set, _) => self.await_signal(machine, set),
            ProcessCall::Alarm(after) => Ok(Reply::Number(self.set_alarm(machine, after) as i64)),
        }
    }

    fn fork(&mut self, machine: &Machine, ignored: u64) -> ProcessId {
        let (own, id) = (machine.current_process(), self.processes.0.len());
        let parent = &self.processes.0[own];
        let mut child = Process {
            parent: Some(own),
            group: parent.group,
            session: parent.session,
            node: machine.current_node(),
            folder: parent.folder,
            mask: parent.mask,
            actions: parent.actions.clone(),
            ..Process::default()
        };
        child.ignore(ignored);
        self.processes.0.push(child);
        self.files.fork(id);
        if own == 0 {
            let console = self.files.add(Body::Console, 0, false);
            self.files.descriptors.select(id);
            (0..=2).for_each(|fd| self.files.open_as(console, Fd(fd), false));
            self.files.descriptors.select(own);
        }
        id
    }

    fn exec(&mut self, machine: &mut Machine, command: &str) {
        let (own, task) = (machine.current_process(), machine.current());
        self.close_some(machine, own, |_, descriptor| descriptor.closes_on_exec);
        let process = &mut self.processes.0[own];
        process.has_executed = true;
        process.tasks_at_exec = machine.record().tasks.len();
        process
            .actions
            .retain(|_, action| action.handler == Action::IGNORE);
        process.threads.retain(|&thread, _| thread == task);
        for other in Vec::from_iter(machine.live_tasks_of(own).filter(|&other| other != task)) {
            machine.interrupt(other);
        }
        let command = clipped(command, LONGEST_COMMAND);
        machine.tell(LineKind::Process, || format!("runs {command}"));
        machine.record_mut().tasks[task].name = Some(command);
        self.wake_waiters();
    }

    /// Does nothing if it has ended already.
    fn exit(&mut self, machine: &mut Machine, id: ProcessId, status: i32) {
        if std::mem::replace(&mut self.processes.0[id].state, State::Ended) == State::Ended {
            return;
        }
        if let Some(first) = machine.record().first_task_of(id) {
            machine.log(first, LineKind::Process, |record| {
                format!("{} {}", record.task_name(first), ending(status))
            });
        }
        for task in Vec::from_iter(machine.record().tasks_of(id)) {
            machine.interrupt(task);
            machine.task_ended(task);
        }
        self.close_some(machine, id, |_, _| true);
        for child in 0..self.processes.0.len() {
            let orphan = &mut self.processes.0[child];
            if orphan.parent.take_if(|parent| *parent == id).is_some()
                && let Some(signal) = orphan.on_parent_death
            {
                self.send_signal(machine, child, signal, id);
            }
        }
        self.tell_parent(machine, id, status);
        for file in self.processes.0[id].watchers.clone() {
            self.notify(file, lastorders_os::Readiness::READ);
        }
    }

    fn set_group(
        &mut self,
        machine: &Machine,
        of: Option<Pid>,
        group: Option<Pid>,
    ) -> Result<(), Errno> {
        let (own, id) = (machine.current_process(), self.processes.find(machine, of)?);
        let group = group
            .map_or(Some(id), |pid| self.processes.number(pid))
            .ok_or(Errno::NotPermitted)?;
        let process = &mut self.processes.0[id];
        match id == own {
            false if process.parent != Some(own) => return Err(Errno::NoProcess),
            false if process.has_executed => return Err(Errno::Denied),
            _ if process.session == id && id > 0 => return Err(Errno::NotPermitted),
            _ => process.group = group,
        }
        Ok(())
    }

    /// Ends the processes of a node that has crashed.
    pub(super) fn kill_all_of(&mut self, machine: &mut Machine, node: NodeId) {
        for id in 1..self.processes.0.len() {
            if self.processes.0[id].node == node {
                self.exit(machine, id, Signal::KILL.0);
            }
        }
    }
}
