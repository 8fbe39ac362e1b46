//! The actors that are ready, and the holds and stalls that explain the order in which they run.
//!
//! A strategy may pick any of them, or let time pass. Each actor that it passes over is given just
//! the hold or the stall that would have had the same effect, so a plan names only actors' turns
//! and never a global step (E5).

use std::collections::VecDeque;

use super::actors::{Actor, Actors};
use super::strategy::Ready;
use crate::trace::{ActorId, Choice, Decision, Millis, NodeId, Plan};

/// A strategy sees this many of those that have waited longest, which bounds the cost of a step.
const WINDOW: usize = 256;

/// An actor that has yielded this often in a row is waiting for another.
pub(super) const EAGER_YIELDS: u32 = 3;

/// Why an actor is queued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    Woken,
    /// It goes ahead of the others, which is what lands a moment at a given step.
    WokenByMoment,
    /// It is in a busy wait, so all who are ahead of it go first.
    Spinning,
}

/// The delays that were chosen as an actor woke.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Delay {
    /// It waits behind every ready actor with a lower rank.
    pub(super) rank: u32,
    pub(super) stall: u32,
}

struct Entry {
    actor: ActorId,
    arrival: Arrival,
    since: Millis,
    /// As the plan has it so far, and as it must have it.
    recorded: Delay,
    delay: Delay,
    /// It has waited so long that it runs as soon as it can, and no strategy is asked.
    is_starved: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    /// Those on offer, as of the last call of `list`.
    listed: Vec<Ready>,
    /// By node.
    frozen_until: Vec<Millis>,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn actors(&self) -> impl Iterator<Item = ActorId> {
        self.entries.iter().map(|entry| entry.actor)
    }

    pub(super) fn push(&mut self, actor: ActorId, arrival: Arrival, now: Millis, delay: Delay) {
        let is_ahead = |entry: &&Entry| entry.arrival == Arrival::WokenByMoment;
        let index = match arrival {
            Arrival::WokenByMoment => self.entries.iter().take_while(is_ahead).count(),
            Arrival::Woken | Arrival::Spinning => self.entries.len(),
        };
        let entry = Entry {
            actor,
            arrival,
            since: now,
            recorded: delay,
            delay,
            is_starved: false,
        };
        self.entries.insert(index, entry);
    }

    pub(super) fn freeze(&mut self, node: NodeId, until: Millis) {
        if self.frozen_until.len() <= node {
            self.frozen_until.resize(node + 1, 0);
        }
        self.frozen_until[node] = until.max(self.frozen_until[node]);
    }

    /// Ends every hold, so that a spinning task cannot starve the one that it waits for.
    pub(super) fn starve_no_longer(&mut self) {
        for entry in &mut self.entries {
            entry.is_starved = true;
        }
    }

    /// Ends every delay.
    pub(super) fn release_all(&mut self) {
        self.frozen_until.clear();
        for entry in &mut self.entries {
            entry.delay = Delay::default();
            entry.recorded = Delay::default();
        }
    }

    /// Whether an actor could run now that is not waiting for another, by a loop or by yields.
    pub(super) fn has_work(
        &self,
        actors: &Actors,
        now: Millis,
        is_enabled: impl Fn(ActorId, &Actor) -> bool,
    ) -> bool {
        self.entries.iter().any(|entry| {
            let actor = &actors[entry.actor];
            entry.arrival != Arrival::Spinning
                && actor.yields < EAGER_YIELDS
                && self.not_before(entry, actor) <= now
                && is_enabled(entry.actor, actor)
        })
    }

    pub(super) fn has_a_busy_wait(&self) -> bool {
        (self.entries.iter()).any(|entry| entry.arrival == Arrival::Spinning)
    }

    fn not_before(&self, entry: &Entry, actor: &Actor) -> Millis {
        let thaw = self.frozen_until.get(actor.node).copied().unwrap_or(0);
        thaw.max(entry.since + u64::from(entry.delay.stall))
    }

    /// Lists those that `is_enabled` accepts: all that fit the window, or else only the first.
    pub(super) fn list(
        &mut self,
        actors: &Actors,
        wants_all: bool,
        is_enabled: impl Fn(ActorId, &Actor) -> bool,
    ) {
        self.listed.clear();
        for (index, entry) in self.entries.iter().enumerate() {
            let actor = &actors[entry.actor];
            let must_wait = entry.arrival == Arrival::Spinning && !self.listed.is_empty();
            if must_wait || !is_enabled(entry.actor, actor) {
                continue;
            }
            self.listed.push(Ready {
                key: actor.key,
                nth: actor.turns,
                yields: actor.yields,
                not_before: self.not_before(entry, actor),
                rank: entry.delay.rank,
                index,
            });
            if !wants_all || self.listed.len() == WINDOW {
                break;
            }
        }
    }

    pub(super) fn listed(&self) -> &[Ready] {
        &self.listed
    }

    pub(super) fn actor_of(&self, ready: &Ready) -> ActorId {
        self.entries[ready.index].actor
    }

    /// The listed actor that must run now, if one must.
    pub(super) fn starved(&self, now: Millis) -> Option<usize> {
        let is_due =
            |ready: &Ready| self.entries[ready.index].is_starved && ready.not_before <= now;
        self.listed.iter().position(is_due)
    }

    /// How long all who are listed can be kept waiting, if none may stall for over `longest`.
    pub(super) fn latest(&self, longest: u32) -> Millis {
        let latest = |ready: &Ready| {
            let entry = &self.entries[ready.index];
            let longest = if entry.is_starved { 0 } else { longest };
            ready.not_before.max(entry.since + u64::from(longest))
        };
        self.listed.iter().map(latest).min().unwrap_or(Millis::MAX)
    }

    /// When the next stall or freeze ends.
    pub(super) fn stalled_until(&self, now: Millis) -> Option<Millis> {
        let stalls = self
            .entries
            .iter()
            .map(|entry| entry.since + u64::from(entry.delay.stall));
        let ends = stalls.chain(self.frozen_until.iter().copied());
        ends.filter(|&end| end > now).min()
    }

    /// Keeps all who are listed waiting until then.
    pub(super) fn stall_to(&mut self, until: Millis) {
        for ready in self.listed.iter().filter(|ready| ready.not_before < until) {
            let entry = &mut self.entries[ready.index];
            // Whoever it was held behind has run in the meantime.
            entry.delay = Delay {
                rank: 0,
                stall: (until - entry.since) as u32,
            };
        }
    }

    /// Holds each listed actor that would have run before the one at `picked` behind it.
    pub(super) fn pass_over_others(&mut self, picked: usize, now: Millis) {
        let rank = self.listed[picked].rank;
        for (index, ready) in self.listed.iter().enumerate() {
            if index != picked && ready.not_before <= now {
                let behind = rank.saturating_add(u32::from(index < picked));
                let own = &mut self.entries[ready.index].delay.rank;
                *own = behind.max(*own);
            }
        }
    }

    /// Takes the listed actor at `picked` out, with its delays written into the plan.
    pub(super) fn take(&mut self, picked: usize, actors: &Actors, plan: &mut Plan) {
        if let Some(mut entry) = self.entries.remove(self.listed[picked].index) {
            entry.record(actors, plan);
        }
    }

    /// Writes the delays of all who are still waiting into the plan.
    pub(super) fn record_all(&mut self, actors: &Actors, plan: &mut Plan) {
        for entry in &mut self.entries {
            entry.record(actors, plan);
        }
    }
}

impl Entry {
    fn record(&mut self, actors: &Actors, plan: &mut Plan) {
        let (old, new) = (self.recorded, self.delay);
        self.recorded = new;
        for (decision, old, amount) in [
            (Decision::Hold, old.rank, new.rank),
            (Decision::Stall, old.stall, new.stall),
        ] {
            if old == amount {
                continue;
            }
            let point = actors[self.actor].point(decision);
            if old > 0 {
                let outdated = Choice::Depart { point, amount: old };
                plan.choices.retain(|choice| *choice != outdated);
            }
            if amount > 0 {
                plan.choices.push(Choice::Depart { point, amount });
            }
        }
    }
}
