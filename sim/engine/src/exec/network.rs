//! What a scenario can ask of its run's network.

use std::io;
use std::net::IpAddr;
use std::task::Waker;

use lastorders_os::{Call, Errno, Fd, Readiness, Reply};

use super::run::Run;
use super::thread::Thread;
use crate::kernel::{Kernel, Misconduct, Outcome, address_of};
use crate::machine::Machine;
use crate::trace::{LineKind, MarkKind, NodeId, Object, Operation};

fn log_link(machine: &mut Machine, [node, other]: [NodeId; 2], verb: &str) {
    machine.touch(Object::Everything, Operation::Write);
    machine.log(
        machine.record().nodes[node].root,
        LineKind::Partition,
        |record| format!("{verb} {}", record.nodes[other].name),
    );
}

impl Run {
    fn with_kernel<R>(&self, work: impl FnOnce(&mut Kernel, &mut Machine) -> R) -> Option<R> {
        self.with_state(|state| state.in_kernel(work))
    }

    /// Holds all packets between two nodes.
    pub fn partition(&self, nodes: [NodeId; 2]) {
        self.with_kernel(|kernel, machine| {
            log_link(machine, nodes, "is cut off from");
            kernel.partition(machine.record(), nodes);
        });
    }

    /// Ends a partition, and delivers what it held.
    pub fn heal(&self, nodes: [NodeId; 2]) {
        self.with_kernel(|kernel, machine| {
            log_link(machine, nodes, "can again reach");
            kernel.heal(machine, nodes);
        });
    }

    /// From now on, the node treats all of its sockets so.
    pub fn misbehave(&self, node: NodeId, how: Misconduct) {
        self.with_kernel(|kernel, machine| {
            let root = machine.record().nodes[node].root;
            machine.log(root, LineKind::Partition, |_| how.verb().into());
            machine.touch(Object::Everything, Operation::Write);
            kernel.misbehave(machine, node, how);
        });
    }

    /// The address of the node with this name, or else of the calling task's own.
    pub fn address_of(&self, node: Option<&str>) -> io::Result<IpAddr> {
        let host = self.with_machine(|machine| match node {
            Some(name) => machine.hosts().get(name).copied(),
            None => Some(machine.current_host()),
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
        self.with_kernel(|kernel, _| kernel.address_by_name(fd))
            .unwrap_or(Err(Errno::NetworkDown))
    }

    /// The two ends of a pipe that holds `capacity` bytes each way.
    pub fn pipe(&self, capacity: usize) -> Option<[Fd; 2]> {
        self.with_kernel(|kernel, machine| {
            let keys = [machine.fresh_key(), machine.fresh_key()];
            kernel.pipe(machine, keys, capacity).ok()
        })?
    }

    /// Makes a call that never blocks.
    pub fn try_call(&self, mut call: Call<'_>) -> Result<Reply, Errno> {
        Thread::current().inspect(|thread| thread.mark(MarkKind::Call));
        let outcome =
            self.with_kernel(|kernel, machine| kernel.call(machine, &mut call, &mut 0, None));
        let (Outcome::Done(result) | Outcome::Blocks(_, result)) =
            outcome.ok_or(Errno::NetworkDown)?;
        result
    }

    /// Wakes `waker` when a pipe is ready.
    pub fn wake_when(&self, fd: Fd, interest: Readiness, waker: Waker) {
        // If the run is over, the waker must be dropped outside its lock.
        let mut waker = Some(waker);
        self.with_kernel(|kernel, _| {
            if let Some(waker) = waker.take() {
                kernel.wake_when(fd, interest, waker);
            }
        });
    }
}
