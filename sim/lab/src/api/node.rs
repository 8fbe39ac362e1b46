use std::fmt;
use std::sync::Arc;

use super::PeerFault;
use super::moment::at_some_moment;
use crate::model::{EventKind, NodeId};
use crate::run::Run;
use crate::world::World;

/// A server or client, for crashing it, cutting it off or making it misbehave. Dropping the handle does nothing.
#[derive(Clone)]
pub struct Node {
    run: Arc<Run>,
    id: NodeId,
}

impl Node {
    /// There is no id if the run is over, and then no method has any effect.
    pub(super) fn new(run: &Arc<Run>, id: Option<NodeId>) -> Self {
        Self {
            run: run.clone(),
            id: id.unwrap_or(0),
        }
    }

    /// Drops all of the node's tasks, once the calling task next waits. Its threads stop, its
    /// streams close, it is not judged, and its promises stay owed.
    pub fn crash(&self) {
        self.run.with_world(|world| world.crash(self.id));
    }

    /// Crashes the node at a moment that the lab chooses.
    pub fn crash_sometime(&self) {
        let named = self
            .run
            .with_world(|world| (world.fresh_key(), self.name(world)));
        if let Some((key, name)) = named {
            let node = self.clone();
            at_some_moment(&self.run, key, &format!("crashes {name}"), move || {
                node.crash()
            });
        }
    }

    /// Holds all TCP packets, and drops all datagrams, between
    /// the two nodes until [`heal`](Self::heal). Pipes still work.
    pub fn partition(&self, other: &Self) {
        self.run.with_world(|world| {
            self.log_link(world, other, "is cut off from");
            world.kernel.partition(&world.record, [self.id, other.id]);
        });
    }

    /// Ends a partition, and delivers what it held.
    pub fn heal(&self, other: &Self) {
        self.run.with_world(|world| {
            self.log_link(world, other, "can again reach");
            world.in_kernel(|kernel, caller| kernel.heal(caller, [self.id, other.id]));
        });
    }

    /// Partitions the two nodes at a moment that the lab chooses, and heals them at a later one.
    pub fn partition_sometime(&self, other: &Self) {
        let keys = self
            .run
            .with_world(|world| (world.fresh_key(), world.fresh_key()));
        let Some((cut, heal)) = keys else { return };
        let pair = (self.clone(), other.clone());
        at_some_moment(&self.run, cut, "partitions", move || {
            let (a, b) = pair.clone();
            a.partition(&b);
            at_some_moment(&pair.0.run, heal, "heals", move || a.heal(&b));
        });
    }

    /// Requires a client to return before the run ends. One that does not is a hang.
    pub fn must_finish(&self) {
        self.run
            .with_world(|world| world.record.nodes[self.id].must_finish = true);
    }

    /// Commits `fault` on every socket of the node, even those that a library owns.
    pub fn misbehave(&self, fault: PeerFault) {
        self.run.with_world(|world| {
            world.log(
                world.record.nodes[self.id].root,
                EventKind::Partition,
                |_| fault.verb().into(),
            );
            world.touch_kernel();
            world.in_kernel(|kernel, caller| kernel.misbehave(caller, self.id, fault.misconduct()));
        });
    }

    /// Makes the node [`misbehave`](Self::misbehave) at a moment that the lab chooses.
    pub fn misbehave_sometime(&self, fault: PeerFault) {
        if let Some((key, name)) = self
            .run
            .with_world(|world| (world.fresh_key(), self.name(world)))
        {
            let node = self.clone();
            at_some_moment(&self.run, key, &format!("{name} misbehaves"), move || {
                node.misbehave(fault)
            });
        }
    }

    fn name(&self, world: &World) -> String {
        world.record.nodes[self.id].name.clone()
    }

    fn log_link(&self, world: &mut World, other: &Self, verb: &str) {
        world.touch_kernel();
        world.log(
            world.record.nodes[self.id].root,
            EventKind::Partition,
            |record| format!("{verb} {}", record.nodes[other.id].name),
        );
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.id).finish()
    }
}
