//! What the lab does to one direction of any stream: short transfers, latency and the timeline.

use crate::engine::record::{EventKind, NodeId};
use crate::engine::world::World;
use crate::plan::{Decision, Key, Point};
use crate::rules::Millis;
use crate::text::{clipped, counted};

pub(super) struct Wire {
    key: Key,
    transfers: [u32; 2],
    deliveries: u32,
    /// Nothing overtakes what was sent before it.
    last_arrival: Millis,
    reader: Option<NodeId>,
    /// Timeline events that do not yet know which node they go to.
    unaddressed: Vec<usize>,
}

impl Wire {
    pub(super) fn new(key: Key) -> Self {
        Self {
            key,
            transfers: [0; 2],
            deliveries: 0,
            last_arrival: 0,
            reader: None,
            unaddressed: Vec::new(),
        }
    }

    /// How many of `available` bytes a read takes.
    pub(super) fn read_size(&mut self, world: &mut World, available: usize) -> usize {
        let reader = *self.reader.insert(world.current_node());
        for index in self.unaddressed.drain(..) {
            let event = world.record.events.get_mut(index);
            if let Some(event) = event.filter(|event| event.kind == EventKind::Send) {
                event.target.get_or_insert(reader);
            }
        }
        self.size(world, 0, available)
    }

    /// How many of `offered` bytes a write takes.
    pub(super) fn write_size(&mut self, world: &mut World, offered: usize) -> usize {
        self.size(world, 1, offered)
    }

    fn size(&mut self, world: &mut World, end: usize, wanted: usize) -> usize {
        let nth = self.transfers[end].wrapping_mul(2) + end as u32;
        self.transfers[end] = self.transfers[end].wrapping_add(1);
        match self.pull(world, Decision::Short, nth, wanted.min(1 << 30) as u32) {
            0 => wanted,
            size => size as usize,
        }
    }

    fn pull(&self, world: &mut World, decision: Decision, nth: u32, hint: u32) -> u32 {
        let key = self.key;
        world.pull(world.current, Point { decision, key, nth }, hint)
    }

    /// When something sent now arrives. Only what the peer can notice is worth delaying.
    pub(super) fn arrival(&mut self, world: &mut World, is_noticeable: bool) -> Millis {
        let mut latency = 0;
        if is_noticeable {
            latency = self.pull(world, Decision::Latency, self.deliveries, 0);
            self.deliveries = self.deliveries.wrapping_add(1);
        }
        self.last_arrival = self.last_arrival.max(world.now + u64::from(latency));
        self.last_arrival
    }

    pub(super) fn log_send(&mut self, world: &mut World, bytes: &[u8]) {
        let text = |_: &_| format!("sends {}", preview(bytes));
        if let Some(event) = world.log(world.current, EventKind::Send, text) {
            event.target = self.reader;
            if self.reader.is_none() {
                self.unaddressed.push(world.record.events.len() - 1);
            }
        }
    }
}

pub(super) fn log_link(world: &mut World, text: &str) {
    world.log(world.current, EventKind::Link, |_| text.to_owned());
}

/// The most telling few characters of a message: a JSON `method`, or else its first line.
fn preview(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(512)]);
    let method = text
        .split_once(r#""method":""#)
        .and_then(|(_, rest)| rest.split_once('"'));
    let line = text.lines().find(|line| !line.trim().is_empty());
    match method.map(|(method, _)| method).or(line) {
        Some(line) if !line.contains(|c: char| c.is_control() || c == '\u{FFFD}') => {
            clipped(line.trim(), 120)
        }
        _ => counted(bytes.len() as u64, "byte"),
    }
}
