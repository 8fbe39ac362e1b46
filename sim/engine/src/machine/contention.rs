//! A summary of the trace that is cheap enough for every run: where losing the turn could matter.

use rustc_hash::{FxHashMap, FxHashSet};

use super::strategy::Spot;
use crate::trace::{Contention, Key, Place};

const MAX_USERS_EACH: usize = 32;
const MAX_PAIRS: usize = 4_096;

struct User {
    place: Place,
    /// `None` stands for several actors.
    actor: Option<Key>,
    writes: bool,
}

#[derive(Default)]
struct Word {
    value: u64,
    users: Vec<User>,
}

#[derive(Default)]
pub(super) struct Contenders {
    words: FxHashMap<usize, Word>,
    visits: FxHashMap<Place, u32>,
    pairs: FxHashSet<[Place; 2]>,
}

impl Contenders {
    pub(super) fn visit(&mut self, place: Place) {
        *self.visits.entry(place).or_default() += 1;
    }

    pub(super) fn touch(&mut self, actor: Key, place: Place, access: &lastorders_os::Access) {
        let word = self.words.entry(access.address).or_default();
        if std::mem::replace(&mut word.value, access.new) != access.old {
            match access.size {
                // std changes the words of its locks and of `Once` in code that no hook sees.
                4 => word.users.iter_mut().for_each(|user| user.writes = true),
                // Its memory has been used again.
                _ => word.users.clear(),
            }
        }
        let (users, writes) = (&mut word.users, access.writes);
        let has_room = users.len() < MAX_USERS_EACH;
        let known = users
            .iter_mut()
            .find(|user| user.place == place && (user.writes || !writes));
        match known {
            Some(user) if user.actor.is_none_or(|user| user == actor) => return,
            Some(user) => user.actor = None,
            None if has_room => users.push(User {
                place,
                actor: Some(actor),
                writes,
            }),
            None => {}
        }
        for other in &*users {
            if other.actor != Some(actor)
                && (writes || other.writes)
                && self.pairs.len() < MAX_PAIRS
            {
                self.pairs.insert([other.place, place]);
            }
        }
    }

    pub(super) fn finish(self) -> Contention {
        let contested: FxHashSet<Place> = self.pairs.iter().flatten().copied().collect();
        let matters = |&(place, _): &(Place, u32)| {
            !Spot::BeforeAtomic.is_at(place) || contested.contains(&place)
        };
        let mut visits = Vec::from_iter(self.visits.into_iter().filter(matters));
        let mut pairs = Vec::from_iter(self.pairs);
        visits.sort_unstable();
        pairs.sort_unstable();
        Contention { visits, pairs }
    }
}
