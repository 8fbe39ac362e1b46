//! Turns the end of a run into faults.

use std::collections::BTreeMap;
use std::mem;

use super::idle::Ending;
use super::record::{CaveatKind, Fault, NodeId, NodeState, Record, Role, Task, TaskId};
use super::world::{Fate, World};
use crate::kind::Kind;
use crate::text::{grouped, time};

impl World {
    /// Whether the run ended in a state that the user's own checks can speak to.
    pub(super) fn has_settled(&self, ending: Ending) -> bool {
        matches!(ending, Ending::Quiet | Ending::Deadline) && self.running_servers.is_empty()
    }

    pub(super) fn judge(&mut self, ending: Ending) -> Record {
        let faults = &mut self.record.faults;
        if let Some(index) = faults.iter().position(|f| f.id.kind == Kind::Uncontrolled) {
            *faults = vec![faults.swap_remove(index)];
        } else if self.has_settled(ending) {
            let survivors = self.survivors();
            let promises = self.broken_promises();
            self.record.faults.extend(survivors.chain(promises));
            if self.record.nodes[0].state == NodeState::Running {
                self.caveat(CaveatKind::ScenarioUnfinished, 0);
            }
        } else if ending != Ending::CutShort {
            self.hang(ending);
        }
        let mut record = mem::take(&mut self.record);
        record.ended_at = self.now;
        record.quiet = ending == Ending::Quiet;
        record.plan = self.given.with_choices(mem::take(&mut self.choices.made));
        if record.inputs.is_empty() {
            record.plan.input_seed = 0;
        }
        record
    }

    fn hang(&mut self, ending: Ending) {
        let mut hang = match self.running_servers.keys().next() {
            Some(&server) if ending != Ending::Spin => self.stuck(server, ending),
            _ => self.spinning(),
        };
        hang.waiting_at = Some(self.record.step_count);
        if !self.rules.allows(Kind::Hang, Some(hang.id.site)) {
            // The hang is the run's only fault, but an earlier panic is its likeliest cause.
            for panic in mem::take(&mut self.record.faults) {
                let message = panic.facts.last().map_or("", |(_, message)| message);
                let site = panic.id.site;
                hang = hang.fact(
                    "earlier",
                    format!("{} at {site}: {message}", panic.headline),
                );
            }
        }
        self.record.faults.push(hang);
    }

    fn stuck(&self, server: NodeId, ending: Ending) -> Fault {
        let record = &self.record;
        let root = record.nodes[server].root;
        let name = record.task_name(root);
        let headline = match ending {
            Ending::Quiet => format!("{name} never returns after the stop"),
            _ => {
                let limit = time(self.rules.stop_within);
                format!("{name} has not returned {limit} after the stop")
            }
        };
        let alive = |own: bool| {
            let tasks = record.tasks.iter().enumerate().skip(1);
            tasks
                .filter(move |(_, task)| task.ended_at.is_none() && (task.node == server) == own)
                .map(|(id, _)| id)
        };
        Fault::new(Kind::Hang, record.tasks[root].site, headline)
            .about(alive(true).chain(alive(false)))
    }

    fn spinning(&mut self) -> Fault {
        self.record.ends_search = Some("tasks spin");
        let record = &self.record;
        let recent = record.steps.iter().rev().take(256).map(|step| step.task);
        let mut tasks: Vec<TaskId> = recent.collect();
        tasks.sort_by_key(|&task| (record.tasks[task].ended_at.is_some(), task));
        tasks.dedup();
        let headline = "tasks spin while time stands still".into();
        let mut fault = Fault::new(Kind::Hang, record.tasks[tasks[0]].site, headline);
        fault.id.tag = "spin".into();
        let (steps, now) = (grouped(self.rules.spin_limit), time(self.now));
        fault.about(tasks).fact(
            "advice",
            format!("Over {steps} polls at {now}. If the work is finite, raise spin_limit."),
        )
    }

    /// How `task` did wrong by its server, if it did.
    fn offence(&self, id: TaskId) -> Option<Kind> {
        let task = &self.record.tasks[id];
        let node = &self.record.nodes[task.node];
        let returned = matches!(node.state, NodeState::Returned { .. });
        if node.role != Role::Server || !returned || node.root == id {
            return None;
        }
        let too_late = |late_by| self.rules.grace.is_none_or(|grace| late_by > grace);
        match task.ended_at {
            None => Some(Kind::Leak),
            Some(_) => task.late_by.is_some_and(too_late).then_some(Kind::Outlived),
        }
    }

    /// One fault for each spawn site. A survivor's surviving children count as part of it.
    fn survivors(&self) -> impl Iterator<Item = Fault> + use<> {
        let mut faults: Vec<Fault> = Vec::new();
        let mut fault_of: BTreeMap<TaskId, usize> = BTreeMap::new();
        for (id, task) in self.record.tasks.iter().enumerate() {
            let Some(kind) = self.offence(id) else {
                continue;
            };
            let inherited = task
                .parent
                .and_then(|parent| fault_of.get(&parent).copied());
            let inherited = inherited.filter(|&index| {
                let parent = &faults[index].id;
                let allowed = |site| self.rules.allows(kind, Some(site));
                parent.kind == kind && allowed(parent.site) == allowed(task.site)
            });
            let same_site = |fault: &Fault| (fault.id.kind, fault.id.site) == (kind, task.site);
            let index = inherited
                .or_else(|| faults.iter().position(same_site))
                .unwrap_or_else(|| {
                    faults.push(self.survivor(kind, task));
                    faults.len() - 1
                });
            faults[index].tasks.push(id);
            fault_of.insert(id, index);
        }
        faults.into_iter()
    }

    fn survivor(&self, kind: Kind, task: &Task) -> Fault {
        let node = &self.record.nodes[task.node];
        let mut headline = format!("a task outlives {:?}", node.name);
        let mut waiting_at = self.record.step_count;
        if let (Some(late_by), NodeState::Returned { step, .. }) = (task.late_by, node.state) {
            waiting_at = step;
            headline += &match late_by {
                0 => " for an instant".to_owned(),
                _ => format!(" by {}", time(late_by)),
            };
        }
        let mut fault = Fault::new(kind, task.site, headline);
        fault.waiting_at = Some(waiting_at);
        match task.late_by {
            Some(0) => fault.fact(
                "advice",
                "Await the task, even after an abort, or set a grace period.",
            ),
            _ => fault,
        }
    }

    fn broken_promises(&self) -> Vec<Fault> {
        let mut faults: Vec<Fault> = Vec::new();
        let blame_panic = self.has_reportable_panic();
        for owed in self.promises.values() {
            let fate = match owed.fate {
                Fate::DroppedByPanic if blame_panic => continue,
                Fate::DroppedByPanic => "was dropped by a panic".into(),
                Fate::Dropped(at) => format!("was dropped at {}", time(at)),
                Fate::Held => "is still held at the end".into(),
            };
            let headline = format!("{:?} never happens", owed.label);
            let mut fault = Fault::new(Kind::BrokenPromise, owed.site, headline);
            // Labels that differ only in a number or an id are one promise, made many times.
            let words = owed.label.split(|c: char| !c.is_alphanumeric() && c != '-');
            fault.id.tag = words.filter(|w| !w.contains(char::is_numeric)).collect();
            if faults.iter().all(|earlier| earlier.id != fault.id) {
                if self.record.tasks[owed.task].ended_at.is_none() {
                    fault.waiting_at = Some(self.record.step_count);
                }
                let fact = format!("made at {}, and {fate}", owed.site);
                faults.push(fault.about([owed.task]).fact("promise", fact));
            }
        }
        faults
    }
}
