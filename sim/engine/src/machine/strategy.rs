//! The one decision that a search makes: which enabled candidate goes next.

use super::actors::Actors;
use super::moments::Moments;
use crate::trace::{Key, Millis, Place, Point, Position};

/// A search's part in one run. Whatever it chooses, the machine records a plan that repeats it.
pub(crate) trait Strategy: Send {
    /// Chooses what happens next.
    fn pick(&mut self, offer: &Offer<'_>) -> Pick;

    /// Whether the actor gives up its turn here, so that there is a pick.
    fn switches(&mut self, point: Point, at: Checkpoint) -> bool;

    /// Chooses a value: a latency, a waiter to wake, the size of a transfer. The plain run's is 0.
    /// `size` is that of the transfer, or the number of waiters.
    fn amount(&mut self, point: Point, size: u32) -> u32;

    /// Whether it may pick any ready actor but the first. An offer costs less if not.
    fn reorders(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    /// The one at this index of the offer's `ready`.
    Actor(usize),
    /// A moment. A plan records the position given, or else wherever the run now is.
    Land(Key, Option<Position>),
    /// The clock moves towards this time, as far as the next thing that is due. Every actor that
    /// is ready stalls meanwhile.
    Wait(Millis),
}

/// An actor that could have the next turn.
#[derive(Clone, Copy)]
pub(crate) struct Ready {
    pub(crate) key: Key,
    /// Which of its turns that would be.
    pub(crate) nth: u32,
    /// How many turns in a row it has ended by yielding.
    pub(crate) yields: u32,
    /// A stall that was chosen when it woke lasts until then.
    pub(crate) not_before: Millis,
    pub(super) rank: u32,
    /// Its place in the queue.
    pub(super) index: usize,
}

/// Everything that could happen next.
pub(crate) struct Offer<'a> {
    pub(crate) now: Millis,
    /// In the order in which they woke.
    pub(crate) ready: &'a [Ready],
    /// No wait may go past this, for the sake of the profile's limits.
    pub(crate) latest: Millis,
    /// When something is next due, if nothing is ready.
    pub(crate) due: Option<Millis>,
    /// Where a moment would land. There is none if moments have been passed over here already.
    pub(crate) position: Option<Position>,
    /// How many turns have been taken, by actors, moments and the clock.
    pub(crate) turns: u64,
    /// `None` in the middle of a poll that only threads may interrupt.
    pub(super) moments: Option<&'a Moments>,
    pub(super) actors: &'a Actors,
}

impl Offer<'_> {
    /// First in, first out, but for the holds and stalls that were chosen as each actor woke.
    pub(crate) fn plain(&self) -> Pick {
        let awake = self.ready.iter().enumerate();
        let awake = awake.filter(|(_, ready)| ready.not_before <= self.now);
        match awake.min_by_key(|(_, ready)| ready.rank) {
            Some((index, _)) => Pick::Actor(index),
            None => {
                let ends = self.ready.iter().map(|ready| ready.not_before);
                Pick::Wait(ends.min().unwrap_or(Millis::MAX))
            }
        }
    }

    /// The moments that could land now, oldest first.
    pub(crate) fn moments(&self) -> impl Iterator<Item = Key> {
        self.moments.into_iter().flat_map(Moments::landable)
    }

    pub(crate) fn can_land(&self, moment: Key) -> bool {
        self.moments.is_some_and(|moments| moments.can_land(moment))
    }

    /// Whether the moment exists and has yet to fire, even if it cannot land now.
    pub(crate) fn is_pending(&self, moment: Key) -> bool {
        self.moments
            .is_some_and(|moments| moments.is_pending(moment))
    }

    /// The actors that a wait could wake: when, which, and for which of its turns.
    pub(crate) fn sleepers(&self) -> impl Iterator<Item = (Millis, Key, u32)> {
        let sleepers = self.actors.sleepers(self.now);
        let within_reach = sleepers.take_while(|&(at, _)| at <= self.latest);
        within_reach.map(|(at, actor)| (at, actor.key, actor.turns))
    }
}

/// The kinds of place in the middle of a turn at which an actor can lose it. Tokens hold these numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spot {
    BeforeAtomic = 0,
    /// Before an async lock or permit, which counts as an await.
    Acquire = 1,
    Spawn = 2,
    Wake = 3,
    Call = 4,
    /// Before a poll by the code's own runtime.
    Poll = 5,
    /// What follows an atomic operation may be one that no hook sees, in std's precompiled code.
    AfterAtomic = 6,
    File = 7,
}

impl Spot {
    /// The low bits of a place and of a mark are its spot.
    pub(crate) const BITS: u32 = 3;

    pub(crate) fn at(self, place: Place) -> Place {
        place >> Self::BITS << Self::BITS | self as Place
    }

    pub(crate) fn is_at(self, place: Place) -> bool {
        self.at(place) == place
    }
}

/// One visit to a spot.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    /// The same each time that the code comes here.
    pub(crate) place: Place,
    /// Tells this visit from every other in the turn, by counting those of its kind. Never 0.
    pub(crate) mark: u32,
}
