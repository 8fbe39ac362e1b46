//! Counts the bytes that a peer makes this process hold.
//!
//! Large things may fill only seven eighths of a budget, and replies fifteen sixteenths. So a peer that takes all that it can
//! still leaves room for other peers' ordinary requests, and for their replies. Before anything is refused, what is
//! [spare](crate::spare) gives way.

use std::fmt;
use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use crate::spare::{Keeper, Keepers};
use crate::wire::{MAX_MESSAGE_BYTES, RpcError, code};

/// The default for one connection.
pub(crate) const CONNECTION_BYTES: usize = 384 << 20;
/// Up to this size a thing may use the whole budget.
pub(crate) const SMALL_BYTES: usize = 32 << 10;
/// The same for what is kept long after its request, of which there can be many more.
const SMALL_KEPT_BYTES: usize = 4 << 10;

/// A default budget grows with the limit on one message, so that raising that alone is enough.
pub(crate) fn scaled(default: usize, message_bytes: usize) -> usize {
    default.max((default / MAX_MESSAGE_BYTES).saturating_mul(message_bytes))
}

/// A limit, and what is held against it and against every budget above it. Clones share it.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Account>);

struct Account {
    limit: usize,
    owner: &'static str,
    used: AtomicUsize,
    parent: Option<Budget>,
    /// Shared with the parent.
    keepers: Arc<Keepers>,
}

impl Account {
    fn ceiling(&self, is_small: bool) -> usize {
        self.limit - if is_small { 0 } else { self.limit / 8 }
    }

    /// The most that may be held when another reply is added.
    fn reply_ceiling(&self) -> usize {
        (self.limit - self.limit / 16).saturating_sub(1)
    }

    fn shortage(&self, is_lasting: bool) -> Shortage {
        Shortage {
            limit: self.limit,
            owner: self.owner,
            is_lasting,
        }
    }
}

/// Why bytes were refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortage {
    limit: usize,
    owner: &'static str,
    /// They would not fit even if nothing else were held.
    pub(crate) is_lasting: bool,
}

impl fmt::Display for Shortage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, owner, .. } = self;
        if self.is_lasting {
            write!(
                formatter,
                "the message, once parsed, is too large for the {owner}'s limit of {limit} bytes held"
            )
        } else {
            write!(
                formatter,
                "the {owner} is at its limit of {limit} bytes held"
            )
        }
    }
}

impl From<Shortage> for RpcError {
    fn from(shortage: Shortage) -> Self {
        let code = if shortage.is_lasting {
            code::INVALID_REQUEST
        } else {
            code::BUSY
        };
        Self::new(code, shortage.to_string())
    }
}

impl Budget {
    /// `owner` names it in errors.
    pub(crate) fn new(owner: &'static str, limit: usize, parent: Option<Self>) -> Self {
        let keepers = parent.as_ref().map(|parent| parent.0.keepers.clone());
        Self(Arc::new(Account {
            limit,
            owner,
            used: AtomicUsize::new(0),
            parent,
            keepers: keepers.unwrap_or_default(),
        }))
    }

    /// This budget, then those above it.
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |budget| budget.0.parent.as_ref())
    }

    fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.lineage().map(|budget| &*budget.0)
    }

    pub(crate) fn add_keeper(&self, keeper: Weak<impl Keeper + 'static>) {
        self.0.keepers.add(keeper);
    }

    /// Whether every account is within its ceiling, once what is spare has given way.
    fn make_room(&self, ceiling: impl Fn(&Account) -> usize) -> Result<(), Shortage> {
        for budget in self.lineage() {
            let account = &*budget.0;
            let excess = || account.used.load(Relaxed).saturating_sub(ceiling(account));
            let bytes = excess();
            if bytes > 0 {
                account.keepers.free(budget, bytes);
                if excess() > 0 {
                    return Err(account.shortage(false));
                }
            }
        }
        Ok(())
    }

    pub(crate) fn limit(&self) -> usize {
        self.0.limit
    }

    pub(crate) fn is_half_full(&self) -> bool {
        self.0.used.load(Relaxed) >= self.0.limit / 2
    }

    /// Whether this much could be taken if nothing else were held.
    pub(crate) fn check_size(&self, bytes: usize) -> Result<(), Shortage> {
        let exceeded = |account: &&Account| bytes > account.ceiling(bytes <= SMALL_BYTES);
        self.accounts()
            .find(exceeded)
            .map_or(Ok(()), |account| Err(account.shortage(true)))
    }

    /// Whether another reply may be held. Its size is no matter, since it exists already.
    pub(crate) fn check_reply(&self) -> Result<(), Shortage> {
        self.accounts()
            .find(|account| account.used.load(Relaxed) > account.reply_ceiling())
            .map_or(Ok(()), |account| Err(account.shortage(false)))
    }

    /// Like [`check_reply`](Self::check_reply), for a reply that is worth more than what is spare.
    pub(crate) fn make_room_for_reply(&self) -> Result<(), Shortage> {
        self.make_room(Account::reply_ceiling)
    }

    pub(crate) fn take(&self, bytes: usize) -> Result<Held, Shortage> {
        let mut held = self.force(0);
        held.resize(bytes).map(|()| held)
    }

    /// Like [`take`](Self::take), for what stays long after its request.
    pub(crate) fn keep(&self, bytes: usize) -> Result<Held, Shortage> {
        let mut held = self.force(0);
        held.grow(bytes, bytes <= SMALL_KEPT_BYTES).map(|()| held)
    }

    /// Counts what cannot be refused. The next request pays for it.
    pub(crate) fn force(&self, bytes: usize) -> Held {
        let mut held = Held {
            budget: self.clone(),
            bytes: 0,
        };
        held.add(bytes);
        held
    }
}

/// Bytes that count against a budget until this is dropped.
pub(crate) struct Held {
    budget: Budget,
    bytes: usize,
}

impl Held {
    /// On an error it stays as it was.
    pub(crate) fn resize(&mut self, bytes: usize) -> Result<(), Shortage> {
        if bytes > self.bytes {
            return self.grow(bytes, bytes <= SMALL_BYTES);
        }
        self.remove(self.bytes - bytes);
        Ok(())
    }

    fn grow(&mut self, bytes: usize, is_small: bool) -> Result<(), Shortage> {
        self.budget.check_size(bytes)?;
        // Counted before it is checked, so that two threads cannot both take the last of the room.
        let more = bytes - self.bytes;
        self.add(more);
        let room = self.budget.make_room(|account| account.ceiling(is_small));
        if room.is_err() {
            self.remove(more);
        }
        room
    }

    /// How much of `budget` it holds.
    pub(crate) fn share_of(&self, budget: &Budget) -> usize {
        let mut lineage = self.budget.lineage();
        if lineage.any(|each| Arc::ptr_eq(&each.0, &budget.0)) {
            self.bytes
        } else {
            0
        }
    }

    /// Adds what cannot be refused.
    pub(crate) fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        for account in self.budget.accounts() {
            account.used.fetch_add(bytes, Relaxed);
        }
    }

    fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        for account in self.budget.accounts() {
            account.used.fetch_sub(bytes, Relaxed);
        }
    }

    /// Appends to a buffer whose capacity this stands for, and which is not to pass `most` bytes.
    #[cfg(feature = "http")]
    pub(crate) fn extend(
        &mut self,
        buffer: &mut Vec<u8>,
        bytes: &[u8],
        most: usize,
    ) -> Result<(), Shortage> {
        let needed = buffer.len() + bytes.len();
        if needed > buffer.capacity() {
            let capacity = (2 * buffer.capacity()).min(most).max(needed);
            self.resize(capacity)?;
            buffer.reserve_exact(capacity - buffer.len());
        }
        buffer.extend_from_slice(bytes);
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.remove(self.bytes);
    }
}
