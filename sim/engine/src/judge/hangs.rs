//! Servers, clients and tests that never return, and tasks that spin.

use lastorders_format::text::{grouped, time};

use super::mishaps::with_earlier_panics;
use crate::trace::{
    Ending, Fault, Kind, Node, NodeId, NodeState, Panics, Record, Role, Rules, TaskId,
};

pub(super) fn hang(record: &Record, rules: &Rules) -> Option<Fault> {
    let is_stuck = |node: &Node| match node.role {
        Role::Test => record.tasks[node.root].ended_at.is_none(),
        role => role == Role::Server && node.state == NodeState::Running,
    };
    let node = record.nodes.iter().position(is_stuck);
    let mut hang = match (record.ending, node) {
        (Ending::Spin, _) => spinning(record, rules),
        (Ending::Quiet, Some(_)) if !record.policy.has_stop() => stuck(record, 0, "never returns"),
        (Ending::Deadline | Ending::KnownHang, Some(_)) if !record.policy.has_stop() => stuck(
            record,
            0,
            &format!("has not returned after {}", time(record.ended_at)),
        ),
        (Ending::Quiet, Some(node)) => stuck(record, node, "never returns after the stop"),
        (Ending::Deadline, Some(node)) => stuck(
            record,
            node,
            &format!(
                "has not returned {} after the stop",
                time(rules.stop_within)
            ),
        ),
        _ => return wedged(record),
    };
    let has_company = record
        .nodes
        .iter()
        .filter(|node| node.role == Role::Server)
        .count()
        > 1;
    if has_company && record.ending != Ending::Spin {
        let advice = "Every server gets the stop, and must return. Declare a stand-in, such as a fake database, with sim.client.";
        hang = hang.fact("advice", advice);
    }
    hang.waiting_at = Some(record.step_count);
    Some(if record.policy.panics == Panics::Roots {
        with_earlier_panics(hang, record)
    } else {
        hang
    })
}

/// A client or the scenario may wait for ever at an await, but not inside a poll: no real runtime
/// could shut down. A server's task that does so is a leak, and a crash leaves locks held.
fn wedged(record: &Record) -> Option<Fault> {
    let has_crashed = |node: &Node| node.state == NodeState::Crashed;
    let mut tasks = record.tasks.iter().enumerate();
    let (id, task) = tasks.find(|(_, task)| {
        let role = record.nodes[task.node].role;
        task.is_wedged && task.ended_at.is_none() && matches!(role, Role::Scenario | Role::Client)
    })?;
    if record.nodes.iter().any(has_crashed) {
        return None;
    }
    let headline = format!("{} blocks its thread for ever", record.task_name(id));
    let is_other = |&other: &TaskId| {
        let other_task = &record.tasks[other];
        other != id && other_task.ended_at.is_none() && (other > 0 || other_task.is_wedged)
    };
    let others = (0..record.tasks.len()).filter(is_other);
    Some(Fault {
        waiting_at: Some(record.step_count),
        ..Fault::new(Kind::Hang, task.site, headline).about([id].into_iter().chain(others))
    })
}

/// A hang is its run's only fault, but an earlier panic is its likeliest cause.
pub(super) fn alone(mut hang: Fault, mut panics: Vec<Fault>, rules: &Rules) -> Vec<Fault> {
    if !rules.allows(Kind::Hang, Some(hang.id.site)) {
        for panic in panics.drain(..) {
            let message = panic.facts.last().map_or("", |(_, message)| message);
            hang = hang.fact(
                "earlier",
                format!("{} at {}: {message}", panic.headline, panic.id.site),
            );
        }
    }
    panics.push(hang);
    panics
}

/// The clients that had to finish, and did not.
pub(super) fn unfinished(record: &Record) -> impl Iterator<Item = Fault> {
    let nodes = record.nodes.iter().enumerate();
    nodes
        .filter(|(_, node)| node.must_finish && node.state == NodeState::Running)
        .map(|(id, _)| Fault {
            waiting_at: Some(record.step_count),
            ..stuck(record, id, "must finish, and never does")
        })
}

fn stuck(record: &Record, node: NodeId, how: &str) -> Fault {
    let root = record.nodes[node].root;
    let alive = |is_own: bool| {
        let tasks = record.tasks.iter().enumerate().skip(usize::from(root > 0));
        tasks
            .filter(move |(_, task)| task.ended_at.is_none() && (task.node == node) == is_own)
            .map(|(id, _)| id)
    };
    let headline = format!("{} {how}", record.task_name(root));
    Fault::new(Kind::Hang, record.tasks[root].site, headline).about(alive(true).chain(alive(false)))
}

fn spinning(record: &Record, rules: &Rules) -> Fault {
    let mut tasks: Vec<TaskId> = record
        .steps
        .iter()
        .rev()
        .take(256.min(record.steps.len().div_ceil(2)))
        .map(|step| step.task)
        .collect();
    tasks.sort_by_key(|&task| (record.tasks[task].ended_at.is_some(), task));
    tasks.dedup();
    let headline = "tasks spin while time stands still".into();
    let mut fault = Fault::new(Kind::Hang, record.tasks[tasks[0]].site, headline);
    fault.id.tag = Fault::SPIN.into();
    let polls = grouped(rules.spin_limit);
    let mut advice = format!("Over {polls} polls with never a wait.");
    if !record.policy.spin_limit_is_fixed {
        advice += " If the work is finite, raise spin_limit.";
    }
    fault.about(tasks).fact("advice", advice)
}
