//! Tasks and threads that outlast their server.

use std::collections::BTreeMap;

use lastorders_format::text::{clipped, time};

use crate::trace::{
    Fault, Form, Kind, Lifespan, NodeState, Record, Role, Rules, Task, TaskId, dependency_path,
};

/// How `id` did wrong by its server or test, if it did.
pub(super) fn offence(record: &Record, rules: &Rules, id: TaskId) -> Option<Kind> {
    let task = &record.tasks[id];
    let node = &record.nodes[task.node];
    if !matches!(node.state, NodeState::Returned { .. }) || node.root == id {
        return None;
    }
    let is_too_late = |late_by| rules.grace.is_none_or(|grace| late_by > grace);
    match node.role {
        Role::Server if task.ended_at.is_none() => Some(Kind::Leak),
        Role::Server => task
            .late_by
            .is_some_and(is_too_late)
            .then_some(Kind::Outlived),
        // The test's runtime drops its tasks and joins its own threads as it goes.
        Role::Test if record.policy.lifespan == Lifespan::UntilRootSettles => {
            let was_dropped =
                task.late_by.is_some() && !matches!(task.form, Form::Thread(_) | Form::Process(_));
            (task.ended_at.is_none() || was_dropped).then_some(Kind::Leak)
        }
        _ => None,
    }
}

/// One fault for each spawn site. A survivor's surviving children count as part of it.
pub(super) fn survivors(record: &Record, rules: &Rules) -> Vec<Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    let mut fault_of: BTreeMap<TaskId, usize> = BTreeMap::new();
    for (id, task) in record.tasks.iter().enumerate() {
        let Some(kind) = offence(record, rules, id) else {
            continue;
        };
        let inherited = task
            .parent
            .and_then(|parent| fault_of.get(&parent).copied());
        let inherited = inherited.filter(|&index| {
            let parent = &faults[index].id;
            let allowed = |site| rules.allows(kind, Some(site));
            parent.kind == kind && allowed(parent.site) == allowed(task.site)
        });
        let same_site = |fault: &Fault| (fault.id.kind, fault.id.site) == (kind, task.site);
        let index = inherited
            .or_else(|| faults.iter().position(same_site))
            .unwrap_or_else(|| {
                faults.push(survivor(record, kind, task));
                faults.len() - 1
            });
        faults[index].tasks.push(id);
        fault_of.insert(id, index);
    }
    faults
}

fn survivor(record: &Record, kind: Kind, task: &Task) -> Fault {
    let node = &record.nodes[task.node];
    let mut headline = format!(
        "a {} outlives {}",
        task.form.noun(),
        record.task_name(node.root)
    );
    let mut waiting_at = record.step_count;
    if let (Form::Process(_), Some(command)) = (task.form, &task.name) {
        headline = format!(
            "the process `{}` outlives {}",
            clipped(command, 60),
            record.task_name(node.root)
        );
    }
    if let (Some(late_by), NodeState::Returned { step, .. }) = (task.late_by, node.state) {
        waiting_at = step;
        headline += &match late_by {
            _ if kind == Kind::Leak => String::new(),
            0 => " for an instant".to_owned(),
            _ => format!(" by {}", time(late_by)),
        };
    }
    let fault = Fault {
        waiting_at: Some(waiting_at),
        ..Fault::new(kind, task.site, headline)
    };
    let library = dependency_path(task.site.file).and_then(|path| path.split('/').next());
    let advice = match (task.late_by.filter(|_| kind == Kind::Outlived), library) {
        (Some(late_by @ ..=100), Some(library)) => {
            let grace = if late_by == 0 {
                "Duration::ZERO".into()
            } else {
                format!("Duration::from_millis({late_by})")
            };
            format!(
                "This is {library}'s own task, and it ends just after the server returns. To accept that, set `grace = {grace}`."
            )
        }
        _ if matches!(task.form, Form::Process(_)) => {
            "End it, and wait for it. A signal to its group also reaches its own children.".into()
        }
        (Some(0), _) if matches!(task.form, Form::Thread(_)) => {
            "Join the thread, or set a grace period.".into()
        }
        (Some(0), _) => "Await the task, even after an abort, or set a grace period.".into(),
        _ => return fault,
    };
    fault.fact("advice", advice)
}
