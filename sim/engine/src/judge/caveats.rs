//! What the code had left undone when its run ended, where that is no fault.

use lastorders_format::text::clipped;

use super::has_settled;
use crate::trace::{CaveatKind, NodeState, Record, Role};

/// A task that has set this many timers is a heartbeat, which has shown what its next beat does.
const HEARTBEAT_TIMERS: u32 = 3;

pub(super) fn add(record: &mut Record) {
    if !has_settled(record) {
        return;
    }
    for id in 0..record.nodes.len() {
        let node = &record.nodes[id];
        let (root, name) = (node.root, record.task_name(node.root));
        match (node.role, node.state, &node.error) {
            (Role::Scenario, NodeState::Running, _) => {
                record.caveat(CaveatKind::ScenarioUnfinished, root, "")
            }
            (Role::Client, NodeState::Running, _) if !node.must_finish => {
                record.caveat(CaveatKind::ClientUnfinished, root, &name)
            }
            (Role::Client, _, Some(error)) => {
                let about = format!("{name} returns Err({})", clipped(error, 200));
                record.caveat(CaveatKind::ClientFails, root, &about);
            }
            _ => {}
        }
    }
    let Some(horizon) = record.met_horizon_at.filter(|_| record.policy.has_stop()) else {
        return;
    };
    for id in 0..record.tasks.len() {
        let task = &record.tasks[id];
        let was_waiting = task.started_at < horizon && task.ended_at.is_none_or(|at| at >= horizon);
        let (timers, due) = task.timers;
        let never_fired = due > horizon && task.ended_at.is_none_or(|at| at < due);
        if record.nodes[task.node].role == Role::Server
            && was_waiting
            && never_fired
            && timers < HEARTBEAT_TIMERS
        {
            record.caveat(CaveatKind::PendingTimer, id, "");
        }
    }
}
