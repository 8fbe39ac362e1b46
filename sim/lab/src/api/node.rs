use std::fmt;
use std::sync::Arc;

use lastorders_engine::{NodeId, Run};

use super::PeerFault;
use super::moment::at_some_moment;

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

    /// Does `act` at a moment that the lab chooses. `label` makes its line from the node's name.
    fn sometime(&self, label: fn(String) -> String, act: impl Fn(&Self) + Send + Sync + 'static) {
        if let Some((key, name)) = self.run.fresh_key().zip(self.run.node_name(self.id)) {
            let node = self.clone();
            at_some_moment(&self.run, key, &label(name), move || act(&node));
        }
    }

    /// Drops all of the node's tasks, once the calling task next waits. Its threads stop, its
    /// processes die, its streams close, it is not judged, and its promises stay owed.
    ///
    /// What it has written to files is kept, and from now on it changes none, even in a destructor.
    pub fn crash(&self) {
        self.run.crash(self.id, false);
    }

    /// Crashes the node at a moment that the lab chooses.
    pub fn crash_sometime(&self) {
        self.sometime(|name| format!("crashes {name}"), Self::crash);
    }

    /// A [`crash`](Self::crash) in which what the node has not synced may be lost, torn or
    /// reordered, names in folders included. The lab chooses what survives.
    pub fn lose_power(&self) {
        self.run.crash(self.id, true);
    }

    /// Makes the node [lose its power](Self::lose_power) at a moment that the lab chooses, which
    /// may fall between any two of its changes to files.
    pub fn lose_power_sometime(&self) {
        self.sometime(|name| format!("cuts the power of {name}"), Self::lose_power);
    }

    /// From a moment that the lab chooses, the node can neither write to a file nor make one. Those
    /// calls fail with `ENOSPC`, and so do those of a later node of the same name.
    pub fn fill_disk_sometime(&self) {
        self.sometime(
            |name| format!("fills the disk of {name}"),
            |node| node.run.fill_disk(node.id),
        );
    }

    /// Holds all TCP packets, and drops all datagrams, between
    /// the two nodes until [`heal`](Self::heal). Pipes still work.
    pub fn partition(&self, other: &Self) {
        self.run.partition([self.id, other.id]);
    }

    /// Ends a partition, and delivers what it held.
    pub fn heal(&self, other: &Self) {
        self.run.heal([self.id, other.id]);
    }

    /// Partitions the two nodes at a moment that the lab chooses, and heals them at a later one.
    pub fn partition_sometime(&self, other: &Self) {
        let keys = self.run.fresh_key().zip(self.run.fresh_key());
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
        self.run.must_finish(self.id);
    }

    /// Commits `fault` on every socket of the node, even those that a library owns.
    pub fn misbehave(&self, fault: PeerFault) {
        self.run.misbehave(self.id, fault.misconduct());
    }

    /// Makes the node [`misbehave`](Self::misbehave) at a moment that the lab chooses.
    pub fn misbehave_sometime(&self, fault: PeerFault) {
        self.sometime(
            |name| format!("{name} misbehaves"),
            move |node| node.misbehave(fault),
        );
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.id).finish()
    }
}
