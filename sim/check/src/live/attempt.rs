//! Repeating a trial until its result can be trusted.

use std::cell::Cell;

use lastorders_sim_mcp::rules::{Ruling, Verdict};
use lastorders_sim_mcp::wire::Era;
use tokio::sync::Notify;

use super::context::Context;
use super::server::Server;
use crate::basis::{Basis, Judgement};
use crate::error::Error;

/// Why one run's ruling may be the checker's doing, or the machine's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    /// Other copies of the server may have caused it, by sharing a file.
    Crash,
    /// The load of other copies may have made the trial miss its moment.
    Missed,
    Hang,
    /// A message may have crossed one of ours.
    Crossing,
}

/// What one run showed.
pub(super) struct Observation {
    pub(super) ruling: Ruling,
    pub(super) basis: Basis,
    pub(super) doubt: Option<Doubt>,
}

impl Observation {
    pub(super) fn doubting(doubt: Doubt, judgement: impl Into<Judgement>) -> Self {
        Self {
            doubt: Some(doubt),
            ..judgement.into().into()
        }
    }

    fn judgement(self) -> Judgement {
        Judgement::new(self.basis, self.ruling)
    }

    pub(super) fn and(self, other: impl Into<Option<Ruling>>) -> Self {
        Self {
            ruling: self.ruling.and(other),
            ..self
        }
    }
}

impl From<Judgement> for Observation {
    fn from(Judgement { ruling, basis }: Judgement) -> Self {
        Self {
            ruling,
            basis,
            doubt: None,
        }
    }
}

impl From<Ruling> for Observation {
    fn from(ruling: Ruling) -> Self {
        Judgement::from(ruling).into()
    }
}

/// One run of a trial.
pub(super) struct Attempt<'a> {
    context: &'a Context<'a>,
    alone: Cell<bool>,
    minds_hangs: Cell<bool>,
    suspicion: Notify,
}

impl<'a> Attempt<'a> {
    fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            alone: Cell::new(!context.is_shared()),
            minds_hangs: Cell::new(true),
            suspicion: Notify::new(),
        }
    }

    /// Has no other copy of the server run beside this one.
    pub(super) fn isolate(&self) {
        self.alone.set(true);
    }

    pub(super) async fn start(&self, era: Era) -> Result<Server<'a>, Error> {
        Server::start(self.context, era, self.alone.get()).await
    }

    /// Starts the run that would confirm a hang, so that the two wait side by side.
    pub(super) fn suspect_hang(&self) {
        if self.minds_hangs.get() {
            self.suspicion.notify_one();
        }
    }

    pub(super) fn ignore_hangs(&self) {
        self.minds_hangs.set(false);
    }

    /// Runs `trial`, and runs it again alone if its company may be to blame.
    async fn run(
        &self,
        trial: &impl AsyncFn(&Attempt<'a>) -> Result<Observation, Error>,
    ) -> Result<Observation, Error> {
        let first = trial(self).await;
        let trouble = match &first {
            _ if self.alone.get() => return first,
            Ok(Observation {
                doubt: Some(Doubt::Missed),
                ..
            }) => None,
            Ok(Observation {
                doubt: Some(Doubt::Crash),
                ruling,
                ..
            }) => Some(ruling.evidence.clone()),
            Ok(_) | Err(Error::Flood { .. }) => return first,
            Err(error) => Some(error.summary()),
        };
        self.isolate();
        let second = trial(self).await?;
        if let Some(trouble) = trouble.filter(|_| second.doubt != Some(Doubt::Crash)) {
            self.context.stop_sharing(&trouble);
        }
        Ok(second)
    }
}

/// Runs `trial` in a fresh process, and confirms what is doubtful in further ones.
pub(super) async fn confirmed<'a>(
    context: &'a Context<'a>,
    trial: impl AsyncFn(&Attempt<'a>) -> Result<Observation, Error>,
) -> Result<Judgement, Error> {
    let again = async || Attempt::new(context).run(&trial).await;
    let attempt = Attempt::new(context);
    let first = async {
        match attempt.run(&trial).await {
            Ok(observed) if observed.doubt == Some(Doubt::Hang) => {
                attempt.suspicion.notify_one();
                Ok(observed)
            }
            // There is no hang to confirm, so this cuts the second run short.
            other => Err(other),
        }
    };
    let second = async {
        attempt.suspicion.notified().await;
        Ok(again().await)
    };
    match tokio::try_join!(Box::pin(first), Box::pin(second)) {
        Ok((hang, second)) => {
            let verdict = hang.ruling.verdict;
            let hung = |observed: Observation| observed.doubt == Some(Doubt::Hang);
            Ok(if hung(second?) {
                hang.and(verdict.because("a second run confirmed the hang"))
                    .judgement()
            } else if hung(Box::pin(again()).await?) {
                hang.and(verdict.because("it hung in 2 runs of 3"))
                    .judgement()
            } else {
                // The machine may be to blame, so this shows no rule to be broken.
                let evidence = format!("in 1 run of 3, so unconfirmed: {}", hang.ruling.evidence);
                Verdict::Warn.because(evidence).into()
            })
        }
        Err(first) => {
            let mut observed = first?;
            // A crossing is chance, and a fault is not, so it must show three times running.
            for _ in 0..2 {
                if observed.doubt == Some(Doubt::Crossing) {
                    observed = Box::pin(again()).await?;
                }
            }
            Ok(observed.judgement())
        }
    }
}
