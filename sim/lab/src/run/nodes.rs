//! Starting a node.

use std::future::Future;
use std::sync::Arc;

use super::member::Member;
use super::state::Run;
use crate::model::{NodeId, Role, Site, TaskId};
use crate::world::Purpose;

impl Run {
    /// Adds a node. `make` is called at once, and what it spawns belongs to the new node.
    pub(crate) fn start_node<F>(
        self: &Arc<Self>,
        name: &str,
        role: Role,
        site: Site,
        make: impl FnOnce() -> F,
    ) -> Option<NodeId>
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let member = Member::get().filter(|member| Arc::ptr_eq(&member.run, self))?;
        let (node, root, caller) = self.with_world(|world| {
            let node = world.add_node(name, role, site);
            let root = world.record.nodes[node].root;
            (
                node,
                root,
                std::mem::replace(&mut world.tasks.current, root),
            )
        })?;
        let home = (role == Role::Server && member.is_carrier)
            .then(|| member.lane(root, Purpose::Home))
            .flatten();
        let acting = ActingAs {
            member: &member,
            root,
            caller,
            has_entered: home.is_some(),
        };
        home.into_iter()
            .for_each(|(lane, home)| member.entered.borrow_mut().enter(lane, home));
        let future = make();
        drop(acting);
        member.spawn_root(node, future);
        Some(node)
    }

    pub(super) fn node_returned(&self, node: NodeId, result: Result<(), String>) {
        self.locked(|state| {
            state.world.node_returned(node, result);
            state.evidence.node_returned(&state.world, node);
        });
    }
}

impl Member {
    pub(super) fn spawn_root(
        &self,
        node: NodeId,
        future: impl Future<Output = Result<(), String>> + Send + 'static,
    ) -> Option<()> {
        let root = self
            .run
            .locked(|state| state.world.record.nodes[node].root)?;
        let (_, lane) = self.lane(root, Purpose::Spare)?;
        let (run, may_switch) = (self.run.clone(), self.may_switch.replace(false));
        run.locked(|state| state.world.tasks.next_root = Some(root))?;
        lane.spawn(async move {
            // The future is dropped first, so whatever its destructors spawn is judged too.
            let result = future.await;
            run.node_returned(node, result);
        });
        self.may_switch.set(may_switch);
        Some(())
    }
}

/// Runs the caller's code as if it were a new node's own task.
struct ActingAs<'a> {
    member: &'a Member,
    root: TaskId,
    caller: TaskId,
    has_entered: bool,
}

impl Drop for ActingAs<'_> {
    fn drop(&mut self) {
        if self.has_entered {
            self.member.entered.borrow_mut().leave();
        }
        self.member.run.locked(|state| {
            if std::thread::panicking() {
                // The panic is the caller's. A node that never starts must not be called a hang.
                state.world.task_ended(self.root);
            }
            state.world.tasks.current = self.caller;
        });
    }
}
