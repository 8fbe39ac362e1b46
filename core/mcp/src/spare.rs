//! What a server keeps only while it has the room: idle sessions, and finished tasks.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Instant;

use crate::budget::Budget;
use crate::state::sync::{Mutex, lock};

/// Something that can be given up.
pub(crate) struct Spare {
    pub(crate) id: String,
    /// What giving it up would free.
    pub(crate) bytes: usize,
    /// Whether a client may still want it. That is not so of a result that has been fetched.
    pub(crate) is_wanted: bool,
    pub(crate) idle_since: Instant,
}

/// A table of such things. Its methods are called by whoever is short of room, so nobody may ask a
/// budget for room while holding a lock that they take.
pub(crate) trait Keeper: Send + Sync {
    /// What it could give up, with the bytes that each holds against `budget`.
    fn spares(&self, budget: &Budget) -> Vec<Spare>;

    /// Gives one up, unless it has come back into use.
    fn give_up(&self, id: &str);
}

/// A server's keepers. They are held weakly, since what they keep holds the budget that holds this.
#[derive(Default)]
pub(crate) struct Keepers(Mutex<Vec<Weak<dyn Keeper>>>);

impl Keepers {
    pub(crate) fn add(&self, keeper: Weak<dyn Keeper>) {
        lock(&self.0).push(keeper);
    }

    /// Frees `bytes` of `budget`, or nothing if all that is spare would not be enough.
    ///
    /// What nobody wants goes first, and then the largest, so that the fewest clients lose something.
    pub(crate) fn free(&self, budget: &Budget, mut bytes: usize) {
        let keepers: Vec<Arc<_>> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let mut spares = Vec::new();
        for keeper in &keepers {
            let useful = keeper.spares(budget).into_iter().filter(|it| it.bytes > 0);
            spares.extend(useful.map(|spare| (spare, keeper)));
        }
        if spares.iter().map(|(it, _)| it.bytes).sum::<usize>() < bytes {
            return;
        }
        spares.sort_by_key(|(it, _)| (it.is_wanted, Reverse(it.bytes), it.idle_since));
        for (spare, keeper) in spares {
            if bytes == 0 {
                break;
            }
            keeper.give_up(&spare.id);
            bytes = bytes.saturating_sub(spare.bytes);
        }
    }
}
