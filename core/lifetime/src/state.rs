//! One lifetime's bookkeeping: plain data, changed only under its lock.
//!
//! Nothing here wakes, aborts or drops what belongs to the user, since any of those may call back
//! into the lifetime. Such things are handed to the caller, to deal with once it has unlocked.

use std::mem;
use std::task::Waker;

use slab::Slab;
use tokio_util::sync::CancellationToken;

use crate::hook::Hook;
use crate::reason::{Reason, Refused};
use crate::report::{Outcome, Report, Site, Work};
use crate::runtime::AbortHandle;

/// How far disposal has got. It only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Open,
    Stopping,
    Cancelled,
    Aborted,
    Disposed,
}

/// An order to move forward to `phase`.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub(crate) phase: Phase,
    pub(crate) reason: Reason,
    /// Applies only to the lifetimes that this order closes.
    pub(crate) skip_hooks: bool,
}

/// Something that happens once, and those who wait for it.
#[derive(Default)]
pub(crate) struct Event {
    pub(crate) reason: Option<Reason>,
    pub(crate) waiters: Slab<Waker>,
    pub(crate) token: Option<CancellationToken>,
}

impl Event {
    fn fire(&mut self, reason: Reason, effects: &mut Effects) {
        self.reason.get_or_insert(reason);
        effects.wakers.extend(
            mem::take(&mut self.waiters)
                .into_iter()
                .map(|(_, waker)| waker),
        );
        effects.tokens.extend(self.token.take());
    }
}

/// What a change of state leaves to be done outside the lock.
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    wakers: Vec<Waker>,
    tokens: Vec<CancellationToken>,
    aborts: Vec<AbortHandle>,
    skipped: Vec<Hook>,
}

impl Effects {
    pub(crate) fn apply(self) {
        self.tokens.iter().for_each(CancellationToken::cancel);
        self.wakers.into_iter().for_each(Waker::wake);
        self.aborts.iter().for_each(AbortHandle::abort);
        drop(self.skipped);
    }
}

/// Names one runner. Slots are reused, so the slot alone would not.
#[derive(Clone, Copy)]
pub(crate) struct RunnerId {
    slot: usize,
    serial: u64,
}

pub(crate) struct Runner {
    serial: u64,
    work: Work,
    site: Site,
    abort: Option<AbortHandle>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    runners: Slab<Runner>,
    admitted: u64,
    /// The runners that the drain waits for: all but the background ones.
    in_flight: usize,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) report: Report,
    /// Whether a driver is answerable for completing disposal.
    pub(crate) driven: bool,
    pub(crate) driver_waker: Option<Waker>,
    stopping: Event,
    cancelled: Event,
    disposed: Event,
}

impl State {
    /// The event that fires on reaching `phase`.
    pub(crate) fn event(&mut self, phase: Phase) -> &mut Event {
        match phase {
            Phase::Open | Phase::Stopping => &mut self.stopping,
            Phase::Cancelled | Phase::Aborted => &mut self.cancelled,
            Phase::Disposed => &mut self.disposed,
        }
    }

    pub(crate) fn check_open(&self) -> Result<(), Refused> {
        self.stopping
            .reason
            .map(Refused::Closed)
            .map_or(Ok(()), Err)
    }

    pub(crate) fn stop_reason(&self) -> Reason {
        self.stopping
            .reason
            .expect("only a closed lifetime is asked why it closed")
    }

    pub(crate) fn runners(&self) -> usize {
        self.runners.len()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn admit(&mut self, work: Work, site: Site) -> RunnerId {
        self.admitted += 1;
        self.in_flight += usize::from(work != Work::Background);
        let serial = self.admitted;
        let slot = self.runners.insert(Runner {
            serial,
            work,
            site,
            abort: None,
        });
        RunnerId { slot, serial }
    }

    /// Keeps the means to abort a runner. Hands it back if the runner has already left.
    pub(crate) fn attach(&mut self, id: RunnerId, abort: AbortHandle) -> Option<AbortHandle> {
        match self.runners.get_mut(id.slot) {
            Some(runner) if runner.serial == id.serial => runner.abort.replace(abort),
            _ => Some(abort),
        }
    }

    /// Takes a runner out. An abandoned guard is out already, and nothing can have taken its slot.
    pub(crate) fn release(&mut self, id: RunnerId, mut outcome: Outcome) -> Option<Runner> {
        let runner = self.runners.try_remove(id.slot)?;
        self.in_flight -= usize::from(runner.work != Work::Background);
        if outcome == Outcome::Finished && self.phase >= cancelled_at(runner.work) {
            outcome = Outcome::Cancelled;
        }
        if self.phase != Phase::Open || outcome == Outcome::Panicked {
            self.report.record(outcome, runner.work, runner.site);
        }
        Some(runner)
    }

    /// Moves forward to the order's phase, through any before it.
    pub(crate) fn advance(&mut self, order: Order) -> Effects {
        let mut effects = Effects::default();
        if self.phase == Phase::Open {
            self.driven = true;
            self.stopping.fire(order.reason, &mut effects);
            if order.skip_hooks {
                effects.skipped = self.skip_hooks();
            }
        }
        if order.phase >= Phase::Cancelled {
            self.cancelled.fire(order.reason, &mut effects);
        }
        if order.phase >= Phase::Aborted {
            self.abort_runners(&mut effects);
        }
        if order.phase == Phase::Disposed {
            self.disposed.fire(order.reason, &mut effects);
        }
        self.phase = order.phase;
        effects.wakers.extend(self.driver_waker.take());
        effects
    }

    pub(crate) fn skip_hooks(&mut self) -> Vec<Hook> {
        for hook in &self.hooks {
            self.report.record(Outcome::Skipped, Work::Hook, hook.site);
        }
        mem::take(&mut self.hooks)
    }

    fn abort_runners(&mut self, effects: &mut Effects) {
        self.runners.retain(|_, runner| {
            effects.aborts.extend(runner.abort.take());
            if runner.work == Work::Guard {
                self.in_flight -= 1;
                self.report
                    .record(Outcome::Abandoned, Work::Guard, runner.site);
            }
            runner.work != Work::Guard
        });
    }
}

/// The phase at which this kind of work has its signal fired.
pub(crate) fn cancelled_at(work: Work) -> Phase {
    match work {
        Work::Background => Phase::Stopping,
        _ => Phase::Cancelled,
    }
}
