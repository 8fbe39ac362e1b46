//! The tree of lifetimes, and all locking that spans more than one of them.
//!
//! Lock order: a child's lock may be held while taking its parent's, never the reverse. Orders
//! travel down the tree with no lock held.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};
use std::task::{Context, Poll, Waker};
use std::{iter, mem};

use slab::Slab;

use super::runtime::Spawner;
use super::state::{Event, Order, Phase, RunnerId, State};
use super::sync::{AtomicU8, Mutex, MutexGuard};
use crate::periods::Periods;
use crate::reason::{MAX_DEPTH, Refused};
use crate::report::{Outcome, Report, Site, Work};

pub(crate) struct Node {
    pub(crate) periods: Periods,
    pub(crate) spawner: Spawner,
    /// The parent, and this node's slot among its children.
    parent: Option<(Arc<Node>, usize)>,
    /// A copy of the state's phase, written under the lock and read without it.
    phase: AtomicU8,
    locked: Mutex<Locked>,
    /// Those who wait for each [`Event`]. They have a lock of their own because most runners both
    /// wait and stop waiting, which would double the traffic on the other.
    waiters: Mutex<[Slab<Waker>; Event::ALL.len()]>,
}

#[derive(Default)]
pub(crate) struct Locked {
    pub(crate) state: State,
    pub(crate) children: Slab<Arc<Node>>,
    deposit: Option<Deposit>,
}

/// A finished child's failures, which its parent keeps apart while they can still be taken back (L17).
///
/// It is dropped with the child's last handle. The failures then join the parent's report, where
/// they are counted by site, so an open parent does not grow with each child that fails.
struct Deposit {
    parent: Arc<Node>,
    /// Its place in the parent's `unread`, until it is withdrawn.
    slot: Option<usize>,
}

impl Deposit {
    fn withdraw(mut self) {
        if let Some(slot) = self.slot.take() {
            self.parent.lock().state.unread.try_remove(slot);
        }
    }
}

impl Drop for Deposit {
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        let state = &mut self.parent.lock().state;
        if let Some(failures) = state.unread.try_remove(slot) {
            state.report.merge(&failures);
        }
    }
}

impl Locked {
    pub(crate) fn is_drained(&self) -> bool {
        self.state.in_flight() == 0 && self.children.is_empty()
    }

    /// Whether nothing but consumers is left.
    pub(crate) fn is_quiet(&self) -> bool {
        self.state.runners() == self.state.consumers() && self.children.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.runners() == 0 && self.children.is_empty()
    }
}

impl Node {
    pub(crate) fn root(periods: Periods) -> Arc<Self> {
        Self::new(periods, Spawner::here(), None)
    }

    pub(crate) fn child(self: &Arc<Self>, periods: Periods) -> Result<Arc<Self>, Refused> {
        if self.lineage().count() > MAX_DEPTH {
            return Err(Refused::TooDeep);
        }
        let mut locked = self.lock_open()?;
        let slot = locked.children.vacant_entry();
        let child = Self::new(
            periods,
            self.spawner.clone(),
            Some((self.clone(), slot.key())),
        );
        slot.insert(child.clone());
        Ok(child)
    }

    fn new(periods: Periods, spawner: Spawner, parent: Option<(Arc<Self>, usize)>) -> Arc<Self> {
        let phase = AtomicU8::new(Phase::Open as u8);
        Arc::new(Self {
            periods,
            spawner,
            parent,
            phase,
            locked: Mutex::default(),
            waiters: Mutex::default(),
        })
    }

    /// This node, then its ancestors.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |node| {
            node.parent.as_ref().map(|(parent, _)| &**parent)
        })
    }

    pub(crate) fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::Acquire) >= phase as u8
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.lineage().any(|node| node.has_reached(Phase::Stopping))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Locked> {
        // No user code runs under the lock, so a panic cannot leave the state half changed.
        self.locked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Test the phase while holding the result: a change of phase is stored before the waiters are
    /// taken, so a waiter either sees it or is woken (L4).
    pub(crate) fn waiters(&self) -> MutexGuard<'_, [Slab<Waker>; Event::ALL.len()]> {
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes all who wait for `phase` or an earlier one.
    fn wake_waiters(&self, phase: Phase) {
        let mut waiters = self.waiters();
        let fired = Event::ALL
            .map(|event| (event.phase() <= phase).then(|| mem::take(&mut waiters[event as usize])));
        drop(waiters);
        fired
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|(_, waker)| waker.wake());
    }

    /// The door for all new work but helpers (L1): the lifetime cannot close while the result is held.
    pub(crate) fn lock_open(&self) -> Result<MutexGuard<'_, Locked>, Refused> {
        // An ancestor's stop may still be on its way down.
        for (levels_up, ancestor) in self.lineage().enumerate().skip(1) {
            if ancestor.has_reached(Phase::Stopping) && !self.has_reached(Phase::Stopping) {
                let reason = ancestor.lock().state.stop_reason();
                return Err(Refused::Closed(
                    (0..levels_up).fold(reason, |r, _| r.inherited()),
                ));
            }
        }
        let locked = self.lock();
        locked.state.check_open()?;
        Ok(locked)
    }

    /// Admits a runner, as a helper if it has a sponsor in flight.
    pub(crate) fn admit(
        &self,
        work: Work,
        site: Site,
        sponsor: Option<RunnerId>,
    ) -> Result<RunnerId, Refused> {
        if let Some(sponsor) = sponsor
            && let Some(helper) = self.lock().state.admit_helper(sponsor, site)?
        {
            return Ok(helper);
        }
        Ok(self.lock_open()?.state.admit(work, site))
    }

    /// Carries out an order here and in every descendant.
    ///
    /// Calls `closed` for each lifetime that was open until now, children first. The callee must
    /// see that lifetime's disposal through.
    pub(crate) fn advance(self: &Arc<Self>, mut order: Order, closed: fn(Arc<Self>)) {
        if self.periods.drain.is_zero() {
            order.phase = order.phase.max(Phase::Cancelled);
        }
        let mut locked = self.lock();
        let before = locked.state.phase;
        let own_drop = order.owner_dropped && !order.reason.is_inherited();
        if before >= order.phase || (own_drop && before != Phase::Open) {
            return;
        }
        let effects = locked.state.advance(order);
        self.phase.store(order.phase as u8, Ordering::Release);
        let children: Vec<_> = locked
            .children
            .iter()
            .map(|(_, child)| child.clone())
            .collect();
        drop(locked);

        effects.apply();
        self.wake_waiters(order.phase);
        order.reason = order.reason.inherited();
        for child in children {
            child.advance(order, closed);
        }
        if before == Phase::Open {
            closed(self.clone());
        }
    }

    pub(crate) fn release(&self, id: RunnerId, outcome: Outcome) {
        let mut locked = self.lock();
        let runner = locked.state.release(id, outcome);
        self.settle(locked);
        drop(runner);
    }

    /// The driver's wait, for a condition that holds only once the lifetime has drained or the
    /// phase has moved on. It yields whether there are consumers.
    pub(crate) fn poll_until(&self, cx: &Context<'_>, done: fn(&Locked) -> bool) -> Poll<bool> {
        let mut locked = self.lock();
        if done(&locked) {
            return Poll::Ready(locked.state.consumers() > 0);
        }
        locked.state.driver_waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Unlocks after something has left, and takes disposal forward if it was the last.
    pub(crate) fn settle(&self, mut locked: MutexGuard<'_, Locked>) {
        let state = &locked.state;
        if !state.driven {
            if !matches!(state.phase, Phase::Open | Phase::Disposed) && locked.is_empty() {
                self.complete(locked);
            }
        } else if locked.is_quiet() || (state.phase == Phase::Stopping && locked.is_drained()) {
            let waker = locked.state.driver_waker.take();
            drop(locked);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }

    /// The report, for a caller who thereby takes its failures off an open parent's hands (L17).
    pub(crate) fn take_report(&self) -> Report {
        let mut locked = self.lock();
        if let Some(deposit) = locked.deposit.take() {
            deposit.withdraw();
        }
        locked.state.report.clone()
    }

    /// Completes and leaves the parent under both locks, so that nobody sees one without the other.
    fn complete(&self, mut locked: MutexGuard<'_, Locked>) {
        let reason = locked.state.stop_reason();
        let order = Order {
            phase: Phase::Disposed,
            reason,
            owner_dropped: false,
        };
        let effects = locked.state.advance(order);
        self.phase.store(Phase::Disposed as u8, Ordering::Release);
        if let Some((parent, slot)) = &self.parent {
            let mut above = parent.lock();
            above.children.remove(*slot);
            if above.state.phase != Phase::Open {
                above.state.report.merge(&locked.state.report);
            } else if let Some(failures) = locked.state.report.failures() {
                locked.deposit = Some(Deposit {
                    parent: parent.clone(),
                    slot: Some(above.state.unread.insert(failures)),
                });
            }
            drop(locked);
            parent.settle(above);
        } else {
            drop(locked);
        }
        effects.apply();
        self.wake_waiters(Phase::Disposed);
    }
}
