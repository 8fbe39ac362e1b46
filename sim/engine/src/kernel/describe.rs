//! Sockets in words, for a report.

use lastorders_format::text::counted;
use lastorders_os::Address;

use super::Kernel;
use super::connection::{End, Transport};
use super::listener::Listener;
use super::names::address_of;
use super::socket::State;
use crate::machine::Machine;
use crate::trace::{LineKind, Record, TaskId};

const SOCKETS_SHOWN: usize = 3;

/// An address, with a node's name in place of its number.
pub(super) fn place(record: &Record, address: &Address) -> String {
    match address {
        Address::Inet(at) => match record
            .nodes
            .iter()
            .find(|node| address_of(node.host) == at.ip())
        {
            Some(node) => format!("{}:{}", node.name, at.port()),
            None => at.to_string(),
        },
        Address::Unix(path) => String::from_utf8_lossy(path).replace('\0', "@"),
    }
}

impl Kernel {
    pub(super) fn log_backlog(&self, machine: &mut Machine, listener: &Listener, fate: &str) {
        for &end in listener.backlog.iter().take(SOCKETS_SHOWN) {
            let Some(dialer) = self.side(end.peer()).users[0] else {
                continue;
            };
            machine.log(dialer, LineKind::Backlog, |record| {
                format!(
                    "its connection to {} {fate}",
                    place(record, &self.side(end).address)
                )
            });
        }
    }

    /// Adds the connections that nobody has accepted to the timeline.
    pub(crate) fn log_backlogs(&self, machine: &mut Machine) {
        for file in 0..self.files.all.len() {
            if let Ok(State::Listening(listener)) = self.socket(file).map(|socket| &socket.state) {
                self.log_backlog(machine, listener, "is left in the backlog, never accepted");
            }
        }
    }

    /// Why `task` may be waiting on each open stream that it used last.
    pub(crate) fn sockets_of(&self, record: &Record, task: TaskId) -> Vec<String> {
        let ends = (0..self.connections.len() as u64 * 2).map(End);
        let describe = |end: End| {
            let (side, peer) = (self.side(end), self.side(end.peer()));
            let who = peer.node.or(peer
                .users
                .iter()
                .flatten()
                .next()
                .map(|&task| record.tasks[task].node));
            let who = match (who, peer.users.iter().flatten().next()) {
                // The node's name would read as waiting for itself.
                (Some(node), Some(&user)) if node == record.tasks[task].node => {
                    record.task_name(user)
                }
                (Some(node), _) => format!("{:?}", record.nodes[node].name),
                (None, _) if self.services.has(end.peer()) => "the service".into(),
                (None, _) => "its peer".into(),
            };
            let which = match self.transport(end) {
                Transport::Tcp(_) => format!(
                    "socket ({} to {})",
                    place(record, &side.address),
                    place(record, &peer.address)
                ),
                Transport::Unix => "socket".into(),
                Transport::Pipe(_) => "pipe".into(),
            };
            match side.users.map(|user| user == Some(task)) {
                _ if side.is_closed || side.is_reset => None,
                [true, _] if !side.is_established => {
                    Some(format!("connecting a {which}: there is no answer"))
                }
                [_, true] if side.wants_room => {
                    let unread = counted(peer.inbox.len() as u64, "byte");
                    Some(format!(
                        "writing to a full {which}: {who} has not read {unread}"
                    ))
                }
                [true, _] if side.saw_fin || side.arrived > 0 => None,
                [true, _]
                    if peer.file.is_none() && !peer.is_closed && !self.services.has(end.peer()) =>
                {
                    Some(format!("reading a {which} that {who} has not accepted"))
                }
                [true, _] => Some(format!("reading a {which}: the peer, {who}, is silent")),
                _ => None,
            }
        };
        let mut lines: Vec<_> = ends
            .filter(|&end| self.side(end).users.contains(&Some(task)))
            .filter_map(describe)
            .collect();
        lines.extend(self.pipes_of(record, task));
        lines.extend(self.ports_of(record, task));
        lines.truncate(SOCKETS_SHOWN);
        lines
    }

    /// The listeners and datagram sockets of `task` that have nothing for it.
    fn ports_of(&self, record: &Record, task: TaskId) -> impl Iterator<Item = String> {
        let sockets = (0..self.files.all.len()).filter_map(|file| self.socket(file).ok());
        let own = sockets.filter(move |socket| socket.user == Some(task));
        own.filter_map(|socket| {
            let at = place(record, socket.local.as_ref()?);
            match &socket.state {
                State::Listening(listener) if !listener.has_backlog() => {
                    Some(format!("listening on {at}: no connection is waiting"))
                }
                State::Datagrams(mailbox) if mailbox.next_size().is_none() => {
                    Some(format!("receiving on {at}: no datagram is waiting"))
                }
                _ => None,
            }
        })
    }

    /// A task that accepts a connection and then spawns has most likely handed it over. tokio makes
    /// no call on a socket until it is ready, so nothing else would show who waits on a silent one.
    pub(crate) fn adopt_reads(&mut self, from: TaskId, task: TaskId) {
        let newest = self
            .connections
            .iter_mut()
            .rev()
            .take(SOCKETS_SHOWN * 8)
            .flat_map(|connection| &mut connection.sides);
        if let Some(side) = { newest }.find(|side| side.users == [Some(from), None]) {
            side.users[0] = Some(task);
        }
    }
}
