//! What the search does to one direction of a stream: short transfers and latency.

use lastorders_format::text::{clipped, counted};

use crate::machine::Machine;
use crate::trace::{Decision, Key, LineKind, Millis, NodeId, Point};

pub(super) struct Wire {
    key: Key,
    /// Reads, and writes.
    transfers: [u32; 2],
    deliveries: u32,
    /// Nothing overtakes what was sent before it.
    last_arrival: Millis,
    reader: Option<NodeId>,
}

impl Wire {
    pub(super) fn new(key: Key) -> Self {
        Self {
            key,
            transfers: [0; 2],
            deliveries: 0,
            last_arrival: 0,
            reader: None,
        }
    }

    /// How many of `available` bytes a read takes.
    pub(super) fn read_size(
        &mut self,
        machine: &mut Machine,
        available: usize,
        may_split: bool,
    ) -> usize {
        let reader = machine.current_node();
        if self.reader.replace(reader).is_none() {
            let sent = machine
                .record_mut()
                .timeline
                .iter_mut()
                .filter(|event| event.stream == Some(self.key.0));
            sent.for_each(|event| event.target = Some(reader));
        }
        if may_split {
            self.size(machine, 0, available)
        } else {
            available
        }
    }

    /// How many of `offered` bytes a write takes.
    pub(super) fn write_size(
        &mut self,
        machine: &mut Machine,
        offered: usize,
        may_split: bool,
    ) -> usize {
        if may_split {
            self.size(machine, 1, offered)
        } else {
            offered
        }
    }

    fn size(&mut self, machine: &mut Machine, end: usize, wanted: usize) -> usize {
        let nth = self.transfers[end].wrapping_mul(2) + end as u32;
        self.transfers[end] = self.transfers[end].wrapping_add(1);
        match self.decide(machine, Decision::Short, nth, wanted.min(1 << 30) as u32) {
            0 => wanted,
            size => size as usize,
        }
    }

    fn decide(&self, machine: &mut Machine, decision: Decision, nth: u32, hint: u32) -> u32 {
        machine.decide(
            Point {
                decision,
                key: self.key,
                nth,
            },
            hint,
        )
    }

    pub(super) fn latency(&mut self, machine: &mut Machine) -> Millis {
        self.deliveries = self.deliveries.wrapping_add(1);
        self.decide(
            machine,
            Decision::Latency,
            self.deliveries.wrapping_sub(1),
            0,
        )
        .into()
    }

    /// How many copies of the next datagram arrive.
    pub(super) fn copies(&self, machine: &mut Machine) -> u32 {
        [1, 0, 2][self.decide(machine, Decision::Loss, self.deliveries, 0) as usize]
    }

    /// When something sent now arrives, in order.
    pub(super) fn arrival(&mut self, machine: &mut Machine, may_be_late: bool) -> Millis {
        let latency = if may_be_late {
            self.latency(machine)
        } else {
            0
        };
        self.last_arrival = self.last_arrival.max(machine.now() + latency);
        self.last_arrival
    }

    /// `to` is the node that the bytes are addressed to, which is right until another reads them.
    pub(super) fn log_send(&self, machine: &mut Machine, bytes: &[u8], to: Option<NodeId>) {
        if let Some(event) = machine.note(LineKind::Send, || format!("sends {}", preview(bytes))) {
            (event.target, event.stream) = (self.reader.or(to), Some(self.key.0));
        }
    }
}

/// The most telling few characters of a message: a JSON-RPC method and id, or else its first line.
pub(super) fn preview(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]);
    let field = |name: &str| {
        let (_, rest) = text.split_once(&format!("\"{name}\":"))?;
        Some(rest.split([',', '}']).next()?.trim_matches([' ', '"']))
    };
    let is_rpc = field("jsonrpc").is_some();
    let summary = match (field("method"), field("id").filter(|_| is_rpc)) {
        (Some(method), Some(id)) => Some(format!("{method} #{id}")),
        (Some(method), None) => Some(method.to_owned()),
        (None, Some(id)) if field("error").is_some() => Some(format!("an error for #{id}")),
        (None, Some(id)) => Some(format!("the reply to #{id}")),
        (None, None) => text
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .map(str::to_owned),
    };
    match summary {
        Some(line) if !line.contains(|c: char| c.is_control() || c == '\u{FFFD}') => {
            clipped(&line, 120)
        }
        _ => counted(bytes.len() as u64, "byte"),
    }
}
