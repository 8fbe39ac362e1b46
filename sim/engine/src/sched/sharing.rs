//! Which actors touch the same memory: where a switch can matter, and when two orders are one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::choices::Checkpoint;
use crate::trace::{Key, Race, Record, fold};

/// Past this many checkpoints, a run teaches the search nothing new.
const MAX_VISITS: usize = 1 << 16;
const MAX_PLACES_EACH: usize = 32;
const MAX_RACES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touch {
    Read,
    Write,
    /// A change that commutes with others like it, as to a reference count.
    Count,
}

#[derive(Default)]
struct Location {
    /// Stands for every write so far, in order.
    history: u64,
    value: u64,
    /// Who has touched it from where, and whether to write. `None` stands for several actors.
    users: Vec<(u32, Option<Key>, bool)>,
}

/// One read or write of an atomic.
pub(crate) struct Access {
    pub(crate) address: usize,
    pub(crate) writes: bool,
    pub(crate) place: u32,
    /// It is on a lock or a flag. tokio's own state is nearly all whole words.
    pub(crate) is_narrow: bool,
    pub(crate) step: usize,
    /// How many tasks had been spawned.
    pub(crate) tasks: usize,
}

#[derive(Default)]
pub(crate) struct Sharing {
    pub(crate) is_on: bool,
    actor: Option<Key>,
    locations: FxHashMap<usize, Location>,
    /// For each actor, a digest of all that it has done and seen.
    histories: FxHashMap<Key, u64>,
    contested: FxHashSet<u32>,
    /// Places that release a lock. To switch before one only makes the rival wait.
    pub(crate) releases: FxHashSet<u32>,
    /// How often the current turn has come to each place.
    visits_in_turn: FxHashMap<u32, u32>,
    /// Every place that was come to, with 0 between turns.
    visits: Vec<u32>,
    /// The mark of the checkpoint that the next access comes straight after.
    mark: Option<u32>,
    accesses: Vec<(Access, Option<u32>)>,
}

impl Sharing {
    pub(crate) fn begin_turn(&mut self, actor: Key) {
        (self.actor, self.mark) = (Some(actor), None);
        if !self.visits_in_turn.is_empty() {
            self.visits_in_turn.clear();
            self.visit(0);
        }
    }

    fn visit(&mut self, place: u32) {
        if self.visits.len() < MAX_VISITS {
            self.visits.push(place);
        }
    }

    pub(crate) fn checkpoint(&mut self, place: u32) -> Checkpoint {
        self.visit(place);
        let counted = if Checkpoint::is_atomic(place) {
            place
        } else {
            place & 7
        };
        let visits = self.visits_in_turn.entry(counted).or_default();
        *visits += 1;
        let mark = match Checkpoint::is_atomic(place) {
            true => (fold(place.into(), (*visits).into()) >> 36) as u32 | 1 << 27,
            false => *visits * 8 + counted,
        };
        self.mark = Checkpoint::is_atomic(place).then_some(mark);
        Checkpoint { place, mark }
    }

    /// Adds something that only the current actor knows of to its history.
    pub(crate) fn private(&mut self, what: u64) {
        if let Some(actor) = self.actor.filter(|_| self.is_on) {
            let history = self.histories.entry(actor).or_insert(actor.0.into());
            *history = fold(*history, what);
        }
    }

    /// Notes an event that every actor may see, such as a moment.
    pub(crate) fn barrier(&mut self, what: u64) {
        self.actor = Some(Key::STOP);
        self.private(fold(self.state(), what));
    }

    /// Forgets a location whose value is not the one that was left there: its memory was reused.
    pub(crate) fn expect(&mut self, address: usize, old: u64, new: u64) {
        let location = self.locations.entry(address).or_default();
        if std::mem::replace(&mut location.value, new) != old {
            (location.history, location.users) = Default::default();
        }
    }

    pub(crate) fn touch(&mut self, address: usize, touch: Touch, place: u32) {
        let Some(actor) = self.actor.filter(|_| self.is_on) else {
            return;
        };
        let location = self.locations.entry(address).or_default();
        let history = self.histories.entry(actor).or_insert(actor.0.into());
        *history = fold(*history, place.into());
        if touch == Touch::Count {
            location.history = location.history.wrapping_add(*history);
            return;
        }
        *history = fold(*history, location.history);
        let writes = touch == Touch::Write;
        if writes {
            location.history = *history;
        }
        let users = &mut location.users;
        let known = users
            .iter()
            .position(|user| (user.0, user.2) == (place, writes));
        match known {
            Some(index) if users[index].1.is_none_or(|user| user == actor) => return,
            Some(index) => users[index].1 = None,
            None if users.len() < MAX_PLACES_EACH => users.push((place, Some(actor), writes)),
            None => {}
        }
        for &(other, user, wrote) in &*users {
            if user != Some(actor) && (writes || wrote) {
                self.contested.extend([place, other]);
            }
        }
    }

    pub(crate) fn log(&mut self, access: Option<Access>) {
        let mark = self.mark.take();
        let is_wanted = self.is_on && self.accesses.len() < MAX_VISITS;
        self.accesses
            .extend(access.filter(|_| is_wanted).map(|access| (access, mark)));
    }

    /// Each access in the middle of a turn that a later one conflicts with, by a task that could
    /// have come first.
    pub(crate) fn races(&self, record: &Record) -> Vec<Race> {
        let matters = |(access, _): &&(Access, _)| {
            self.contested.contains(&access.place) && access.step < record.steps.len()
        };
        let accesses = Vec::from_iter(self.accesses.iter().filter(matters));
        let task = |access: &Access| record.steps[access.step].task;
        // For each address, the next few accesses of other turns, latest first.
        let (mut later, mut races) = (FxHashMap::<usize, Vec<&Access>>::default(), Vec::new());
        for (index, (access, mark)) in accesses.iter().enumerate().rev() {
            let later = later.entry(access.address).or_default();
            let conflicts = |other: &&&Access| {
                (access.writes || other.writes)
                    && task(other) != task(access)
                    && task(other) < access.tasks
            };
            // To lose the turn before its first access is only to have started later.
            let is_mid_turn = index > 0 && accesses[index - 1].0.step == access.step;
            let mark = mark.filter(|_| is_mid_turn && !self.releases.contains(&access.place));
            if let Some((mark, rival)) = mark.zip(later.iter().rev().find(conflicts)) {
                races.push(Race {
                    step: access.step,
                    mark,
                    rival: rival.step,
                    rivals_place: rival.place,
                    is_narrow: access.is_narrow,
                });
            }
            later.retain(|other| (other.step, other.writes) != (access.step, access.writes));
            later.drain(..later.len().saturating_sub(3));
            later.push(access);
        }
        let mut seen = FxHashSet::default();
        races.reverse();
        races.retain(|race| seen.insert((race.mark, race.rivals_place)) && seen.len() <= MAX_RACES);
        races
    }

    /// The same for two runs whose actors have each seen the same writes.
    pub(crate) fn state(&self) -> u64 {
        self.histories
            .values()
            .fold(0, |sum, &history| sum.wrapping_add(history))
    }

    /// The contested places, each with how often it came after another in the same turn. To lose
    /// the turn before the first is only to have started later.
    pub(crate) fn contested(&self) -> Vec<(u32, u32)> {
        let mut counts: FxHashMap<u32, u32> =
            self.contested.iter().map(|&place| (place, 0)).collect();
        for turn in self.visits.split(|&place| place == 0) {
            let matters =
                |place: &&u32| !Checkpoint::is_atomic(**place) || self.contested.contains(place);
            for (nth, &place) in turn.iter().filter(matters).enumerate() {
                *counts.entry(place).or_default() += u32::from(
                    (nth > 0 || !Checkpoint::is_atomic(place)) && !self.releases.contains(&place),
                );
            }
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable();
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::Touch::{Count, Read, Write};
    use super::*;

    /// Each operation is an actor, an address and a touch. Its place is 8 times its actor.
    fn after(operations: &[(u32, usize, Touch)]) -> Sharing {
        let mut sharing = Sharing {
            is_on: true,
            ..Sharing::default()
        };
        for &(actor, address, touch) in operations {
            sharing.begin_turn(Key(actor));
            sharing.touch(address, touch, actor * 8);
        }
        sharing
    }

    #[test]
    fn only_operations_that_conflict_have_an_order() {
        for (first, second, conflicts) in [
            ((1, 8, Read), (2, 8, Read), false),
            ((1, 8, Write), (2, 16, Write), false),
            ((1, 8, Count), (2, 8, Count), false),
            ((1, 8, Read), (2, 8, Write), true),
            ((1, 8, Write), (2, 8, Write), true),
        ] {
            let (one, other) = (after(&[first, second]), after(&[second, first]));
            assert_eq!(one.state() != other.state(), conflicts);
            assert_eq!(one.contested().len(), 2 * usize::from(conflicts));
        }
    }
}
