//! Starting a node.

use std::future::Future;
use std::sync::Arc;

use lastorders_engine::{NodeId, Purpose, Role, Run, Site, TaskId, Thread};

use super::observer::Observer;

/// Adds a node. `make` is called at once, and what it spawns belongs to the new node.
pub(crate) fn start_node<F>(
    run: &Arc<Run>,
    name: &str,
    role: Role,
    site: Site,
    make: impl FnOnce() -> F,
) -> Option<NodeId>
where
    F: Future<Output = Result<(), String>> + Send + 'static,
{
    let thread = Thread::current().filter(|thread| Arc::ptr_eq(thread.run(), run))?;
    let own = Observer::of(&thread);
    let (node, root, caller) = run.add_node(name, role, site)?;
    let needs_a_home = role == Role::Server && thread.is_carrier();
    let home = needs_a_home
        .then(|| own.lane(root, Purpose::Home))
        .flatten();
    let acting = ActingAs {
        own,
        root,
        caller,
        has_entered: home.is_some(),
    };
    if let Some((lane, home)) = home {
        own.local.entered.borrow_mut().enter(lane, home);
    }
    let future = make();
    drop(acting);
    own.spawn_root(node, root, future);
    Some(node)
}

impl Observer<'_> {
    pub(super) fn spawn_root(
        self,
        node: NodeId,
        root: TaskId,
        future: impl Future<Output = Result<(), String>> + Send + 'static,
    ) {
        let Some((_, lane)) = self.lane(root, Purpose::Spare) else {
            return;
        };
        let run = self.thread.run().clone();
        self.thread.uninterrupted(|| {
            run.expect_root(root);
            lane.spawn(async move {
                // The future is dropped first, so whatever its destructors spawn is judged too.
                let result = future.await;
                run.node_returned(node, result);
            });
        });
    }
}

/// Runs the caller's code as if it were a new node's own task.
struct ActingAs<'a> {
    own: Observer<'a>,
    root: TaskId,
    caller: TaskId,
    has_entered: bool,
}

impl Drop for ActingAs<'_> {
    fn drop(&mut self) {
        if self.has_entered {
            self.own.local.entered.borrow_mut().leave();
        }
        if std::thread::panicking() {
            // The panic is the caller's. A node that never starts must not be called a hang.
            self.own.thread.task_closed(self.root);
        }
        self.own.thread.run().act_as(self.caller);
    }
}
