//! Keeps the trace of a run as it goes.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::contention::Contenders;
use super::strategy::{Checkpoint, Spot};
use crate::trace::{
    Access, Calls, Event, Key, Object, Operation, Place, Point, Record, Rival, Who,
};

/// An exhaustive search of a run this long could never finish.
const MAX_EVENTS: usize = 1 << 20;

/// How much of its trace a run keeps.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tracing {
    /// Only where losing the turn could matter.
    #[default]
    Summary,
    /// Every event, and each checkpoint that comes straight before one.
    Events,
    /// Every checkpoint too, for a search with no reduction.
    Checkpoints,
}

#[derive(Default)]
pub(super) struct Tracer {
    tracing: Tracing,
    sees_atomics: bool,
    events: Vec<Event>,
    /// The last checkpoint, while nothing has happened since.
    pending: Option<Event>,
    turns: u64,
    actor: Option<Key>,
    /// How often the current turn has come to each kind of spot.
    visits: [u32; 1 << Spot::BITS],
    contenders: Contenders,
    places: FxHashMap<Place, Calls>,
}

impl Tracer {
    pub(super) fn new(tracing: Tracing, sees_atomics: bool) -> Self {
        Self {
            tracing,
            sees_atomics,
            ..Self::default()
        }
    }

    pub(super) fn is_on(&self) -> bool {
        self.tracing != Tracing::Summary && self.events.len() < MAX_EVENTS
    }

    pub(super) fn turns(&self) -> u64 {
        self.turns
    }

    pub(super) fn begin_turn(&mut self, who: Who, rivals: Vec<Rival>) {
        self.turns += 1;
        self.visits = Default::default();
        self.pending = None;
        self.actor = match who {
            Who::Actor(key) | Who::Moment(key) => Some(key),
            Who::Clock => None,
        };
        if self.is_on() {
            self.events.push(Event::Turn { who, rivals });
            self.touch(Object::Everything, Operation::Read);
        }
    }

    /// The turn is over, so what follows cannot be put off by losing it.
    pub(super) fn end_turn(&mut self) {
        self.pending = None;
    }

    /// Code is about to run, of which a build with no hooks shows nothing.
    pub(super) fn runs_code(&mut self) {
        if !self.sees_atomics {
            self.touch(Object::UnseenMemory, Operation::Write);
        }
    }

    pub(super) fn checkpoint(&mut self, spot: Spot, place: Place) -> Checkpoint {
        let place = spot.at(place);
        if spot != Spot::AfterAtomic && !self.is_on() {
            self.contenders.visit(place);
        }
        let visits = &mut self.visits[spot as usize];
        *visits = visits.wrapping_add(1);
        let mark = *visits << Spot::BITS | spot as u32;
        Checkpoint { place, mark }
    }

    /// The actor has kept its turn at a checkpoint.
    pub(super) fn passed(&mut self, point: Point, mark: u32) {
        if self.is_on() {
            self.pending = Some(Event::Checkpoint { point, mark });
            if self.tracing == Tracing::Checkpoints {
                self.events.extend(self.pending.take());
            }
            self.runs_code();
        }
    }

    /// Returns the index by which its ways can be given later.
    pub(super) fn fork(&mut self, point: Point, ways: Vec<u32>, preempts: bool) -> Option<usize> {
        self.is_on().then(|| {
            self.events.extend(self.pending.take());
            self.events.push(Event::Fork {
                point,
                ways,
                preempts,
            });
            self.events.len() - 1
        })
    }

    pub(super) fn set_ways(&mut self, fork: usize, found: Vec<u32>) {
        if let Some(Event::Fork { ways, .. }) = self.events.get_mut(fork) {
            *ways = found;
        }
    }

    fn touch(&mut self, object: Object, operation: Operation) {
        self.access(Access { object, operation }, None);
    }

    pub(super) fn access(&mut self, access: Access, place: Option<Place>) {
        if self.is_on() {
            self.events.extend(self.pending.take());
            self.events.push(Event::Access(access, place));
        }
    }

    pub(super) fn atomic(&mut self, access: &lastorders_os::Access, place: Place, calls: &[u32]) {
        self.places.entry(place).or_insert_with(|| calls.to_vec());
        if self.is_on() {
            let operation = match (access.writes, access.new) {
                (false, _) => Operation::Read,
                (true, 0) => Operation::Zero,
                (true, _) => Operation::Write,
            };
            let object = Object::Memory(access.address, 0);
            self.access(Access { object, operation }, Some(place));
        } else if let Some(actor) = self.actor {
            self.contenders.touch(actor, place, access);
        }
    }

    pub(super) fn finish(mut self, record: &mut Record) {
        if self.events.len() >= MAX_EVENTS {
            record.ends_search = Some("one run has over a million events".into());
        }
        record.contention = self.contenders.finish();
        if self.tracing == Tracing::Summary && !record.is_detailed {
            let contested: FxHashSet<_> = record.contention.pairs.iter().flatten().collect();
            self.places.retain(|place, _| contested.contains(place));
        }
        record.stacks.extend(self.places);
        record.events = self.events;
    }
}
