//! What a scenario can ask of its run's network.

use std::io;
use std::net::IpAddr;
use std::task::Waker;

use lastorders_os::{Call, Errno, Fd, Readiness, Reply};

use super::run::Run;
use crate::kernel::{Misconduct, Outcome, address_of};
use crate::trace::{EventKind, NodeId};
use crate::world::World;

fn log_link(world: &mut World, [node, other]: [NodeId; 2], verb: &str) {
    world.touch_kernel();
    world.log(
        world.record.nodes[node].root,
        EventKind::Partition,
        |record| format!("{verb} {}", record.nodes[other].name),
    );
}

impl Run {
    /// Holds all packets between two nodes.
    pub fn partition(&self, nodes: [NodeId; 2]) {
        self.with_world(|world| {
            log_link(world, nodes, "is cut off from");
            world.kernel.partition(&world.record, nodes);
        });
    }

    /// Ends a partition, and delivers what it held.
    pub fn heal(&self, nodes: [NodeId; 2]) {
        self.with_world(|world| {
            log_link(world, nodes, "can again reach");
            world.in_kernel(|kernel, caller| kernel.heal(caller, nodes));
        });
    }

    /// From now on, the node treats all of its sockets so.
    pub fn misbehave(&self, node: NodeId, how: Misconduct) {
        self.with_world(|world| {
            let root = world.record.nodes[node].root;
            world.log(root, EventKind::Partition, |_| how.verb().into());
            world.touch_kernel();
            world.in_kernel(|kernel, caller| kernel.misbehave(caller, node, how));
        });
    }

    /// The address of the node with this name, or else of the calling task's own.
    pub fn address_of(&self, node: Option<&str>) -> io::Result<IpAddr> {
        let host = self.with_world(|world| match node {
            Some(name) => world.kernel.names.hosts.get(name).copied(),
            None => Some(world.record.host_of(world.tasks.current)),
        });
        let unknown = || {
            let why = format!("there is no node named {:?}", node.unwrap_or_default());
            io::Error::new(io::ErrorKind::NotFound, why)
        };
        let host = host.ok_or(Errno::NetworkDown)?;
        host.map(address_of).ok_or_else(unknown)
    }

    /// Makes a socket's address stand for its whole node, loopback included.
    pub fn address_by_name(&self, fd: Fd) -> Result<(), Errno> {
        self.with_world(|world| world.kernel.address_by_name(fd))
            .unwrap_or(Err(Errno::NetworkDown))
    }

    /// The two ends of a pipe that holds `capacity` bytes each way.
    pub fn pipe(&self, capacity: usize) -> Option<[Fd; 2]> {
        self.with_world(|world| {
            let keys = [world.fresh_key(), world.fresh_key()];
            world.in_kernel(|kernel, caller| kernel.pipe(caller, keys, capacity).ok())
        })?
    }

    /// Makes a call that never blocks.
    pub fn try_call(&self, mut call: Call<'_>) -> Result<Reply, Errno> {
        let outcome = self.with_world(|world| {
            world.touch_kernel();
            world.in_kernel(|kernel, caller| kernel.call(caller, &mut call, &mut 0, None))
        });
        let (Outcome::Done(result) | Outcome::Blocks(_, result)) =
            outcome.ok_or(Errno::NetworkDown)?;
        result
    }

    /// Wakes `waker` when a pipe is ready.
    pub fn wake_when(&self, fd: Fd, interest: Readiness, waker: Waker) {
        // If the run is over, the waker must be dropped outside its lock.
        let mut waker = Some(waker);
        self.with_world(|world| {
            if let Some(waker) = waker.take() {
                world.in_kernel(|kernel, _| kernel.wake_when(fd, interest, waker));
            }
        });
    }
}
