//! One lifetime's bookkeeping: plain data, changed only under its lock.
//!
//! Nothing here wakes, aborts or drops what belongs to the user, since any of those may call back
//! into the lifetime. Such things are handed to the caller, to deal with once it has unlocked.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;

use slab::Slab;
use tokio_util::sync::CancellationToken;

use super::runtime::AbortHandle;
use crate::hook::Hook;
use crate::reason::{MAX_HELPERS, Reason, Refused};
use crate::report::{Outcome, Report, Site, Work};

/// How far disposal has got. It only moves forward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Open,
    Stopping,
    Cancelled,
    Aborted,
    /// Only consumers are left.
    WindingDown,
    ConsumersAborted,
    Disposed,
}

impl Phase {
    /// The phase that aborts this kind of work.
    pub(crate) fn aborting(work: Work) -> Self {
        match work {
            Work::Consumer => Self::ConsumersAborted,
            _ => Self::Aborted,
        }
    }
}

/// An order to move forward to `phase`.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub(crate) phase: Phase,
    pub(crate) reason: Reason,
    /// The order is void if disposal has begun, and the lifetimes that it closes run no hooks (L7).
    pub(crate) owner_dropped: bool,
}

/// The phases that a signal can wait for.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Stopping,
    Cancelled,
    WindingDown,
    Disposed,
}

impl Event {
    pub(crate) const ALL: [Self; 4] = [
        Self::Stopping,
        Self::Cancelled,
        Self::WindingDown,
        Self::Disposed,
    ];

    /// The event that cancels this kind of work.
    pub(crate) fn cancelling(work: Work) -> Self {
        match work {
            Work::Background => Self::Stopping,
            Work::Consumer => Self::WindingDown,
            _ => Self::Cancelled,
        }
    }

    pub(crate) fn phase(self) -> Phase {
        match self {
            Self::Stopping => Phase::Stopping,
            Self::Cancelled => Phase::Cancelled,
            Self::WindingDown => Phase::WindingDown,
            Self::Disposed => Phase::Disposed,
        }
    }
}

/// What a change of state leaves to be done outside the lock.
#[derive(Default)]
#[must_use]
pub(crate) struct Effects {
    driver: Option<Waker>,
    tokens: Vec<CancellationToken>,
    aborts: Vec<AbortHandle>,
    skipped: Vec<Hook>,
}

impl Effects {
    pub(crate) fn apply(self) {
        self.tokens.iter().for_each(CancellationToken::cancel);
        self.driver.into_iter().for_each(Waker::wake);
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
    /// Its own serial or, for a helper started during the drain, its sponsor's family.
    family: u64,
    work: Work,
    site: Site,
    abort: Option<AbortHandle>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) phase: Phase,
    runners: Slab<Runner>,
    admitted: u64,
    /// The runners that the drain waits for.
    in_flight: usize,
    consumers: usize,
    /// How many helpers each family has started during the drain.
    helpers: BTreeMap<u64, usize>,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) report: Report,
    /// The failures of finished children whose reports may yet be taken (L17). Closing empties it
    /// for good, so a child's slot is never another's.
    pub(crate) unread: Slab<Report>,
    /// Whether a driver is answerable for completing disposal.
    pub(crate) driven: bool,
    pub(crate) driver_waker: Option<Waker>,
    /// Why each [`Event`] happened, once it has.
    reasons: [Option<Reason>; Event::ALL.len()],
    /// Each event's token, from when it is first asked for until the event.
    tokens: [Option<CancellationToken>; Event::ALL.len()],
}

impl State {
    pub(crate) fn reason(&self, event: Event) -> Option<Reason> {
        self.reasons[event as usize]
    }

    pub(crate) fn token(&mut self, event: Event) -> CancellationToken {
        if self.phase < event.phase() {
            return self.tokens[event as usize]
                .get_or_insert_default()
                .child_token();
        }
        let token = CancellationToken::new();
        token.cancel();
        token
    }

    pub(crate) fn check_open(&self) -> Result<(), Refused> {
        self.reason(Event::Stopping)
            .map(Refused::Closed)
            .map_or(Ok(()), Err)
    }

    pub(crate) fn stop_reason(&self) -> Reason {
        self.reason(Event::Stopping)
            .expect("only a closed lifetime is asked why it closed")
    }

    pub(crate) fn runners(&self) -> usize {
        self.runners.len()
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub(crate) fn consumers(&self) -> usize {
        self.consumers
    }

    fn runner(&mut self, id: RunnerId) -> Option<&mut Runner> {
        self.runners
            .get_mut(id.slot)
            .filter(|runner| runner.serial == id.serial)
    }

    pub(crate) fn admit(&mut self, work: Work, site: Site) -> RunnerId {
        self.admitted += 1;
        self.in_flight += usize::from(work.is_in_flight());
        self.consumers += usize::from(work == Work::Consumer);
        let serial = self.admitted;
        let slot = self.runners.insert(Runner {
            serial,
            family: serial,
            work,
            site,
            abort: None,
        });
        RunnerId { slot, serial }
    }

    /// Admits a helper unless the drain is over. Gives `None` if `sponsor` is not in flight.
    ///
    /// The drain cannot have ended for want of work while the sponsor is here (L15).
    pub(crate) fn admit_helper(
        &mut self,
        sponsor: RunnerId,
        site: Site,
    ) -> Result<Option<RunnerId>, Refused> {
        if self.phase > Phase::Stopping {
            return Err(Refused::Closed(self.stop_reason()));
        }
        let sponsor = self.runner(sponsor).filter(|it| it.work.is_in_flight());
        let Some(family) = sponsor.map(|sponsor| sponsor.family) else {
            return Ok(None);
        };
        if self.phase == Phase::Open {
            return Ok(Some(self.admit(Work::InFlight, site)));
        }
        let started = self.helpers.entry(family).or_default();
        if *started == MAX_HELPERS {
            return Err(Refused::TooManyHelpers);
        }
        *started += 1;
        let id = self.admit(Work::InFlight, site);
        self.runners[id.slot].family = family;
        Ok(Some(id))
    }

    /// Notes the error of a runner that is about to leave.
    pub(crate) fn explain(&mut self, id: RunnerId, error: String) {
        if let Some(site) = self.runner(id).map(|runner| runner.site) {
            self.report.explain(site, error);
        }
    }

    /// Keeps the means to abort a runner. Hands it back if the runner has already left.
    pub(crate) fn attach(&mut self, id: RunnerId, abort: AbortHandle) -> Option<AbortHandle> {
        match self.runner(id) {
            Some(runner) => runner.abort.replace(abort),
            None => Some(abort),
        }
    }

    /// Takes a runner out. An abandoned guard is out already, and nothing can have taken its slot.
    pub(crate) fn release(&mut self, id: RunnerId, mut outcome: Outcome) -> Option<Runner> {
        let runner = self.runners.try_remove(id.slot)?;
        self.in_flight -= usize::from(runner.work.is_in_flight());
        self.consumers -= usize::from(runner.work == Work::Consumer);
        if outcome == Outcome::Finished && self.phase >= Event::cancelling(runner.work).phase() {
            outcome = Outcome::Cancelled;
        }
        if self.phase != Phase::Open || matches!(outcome, Outcome::Panicked | Outcome::Failed) {
            self.report.record(outcome, runner.work, runner.site);
        }
        Some(runner)
    }

    /// Moves forward to the order's phase, through any before it.
    pub(crate) fn advance(&mut self, order: Order) -> Effects {
        let mut effects = Effects::default();
        if self.phase == Phase::Open {
            self.driven = true;
            for (_, failures) in mem::take(&mut self.unread) {
                self.report.merge(&failures);
            }
            if order.owner_dropped {
                effects.skipped = self.skip_hooks();
            }
        }
        for event in Event::ALL
            .into_iter()
            .filter(|event| event.phase() <= order.phase)
        {
            self.reasons[event as usize].get_or_insert(order.reason);
            effects.tokens.extend(self.tokens[event as usize].take());
        }
        if matches!(order.phase, Phase::Aborted | Phase::ConsumersAborted) {
            self.abort_runners(order.phase, &mut effects);
        }
        self.phase = order.phase;
        effects.driver = self.driver_waker.take();
        effects
    }

    pub(crate) fn skip_hooks(&mut self) -> Vec<Hook> {
        for hook in &self.hooks {
            self.report.record(Outcome::Skipped, Work::Hook, hook.site);
        }
        mem::take(&mut self.hooks)
    }

    fn abort_runners(&mut self, phase: Phase, effects: &mut Effects) {
        self.runners.retain(|_, runner| {
            if phase >= Phase::aborting(runner.work) {
                effects.aborts.extend(runner.abort.take());
            }
            if runner.work == Work::Guard {
                self.in_flight -= 1;
                self.report
                    .record(Outcome::Abandoned, Work::Guard, runner.site);
            }
            runner.work != Work::Guard
        });
    }
}
