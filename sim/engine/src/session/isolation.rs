//! Chooses where a session's runs are made.

use lastorders_format::token::Token;

use super::env::Env;
use super::{Session, Settings};
use crate::exec::{Options, Pool, Setup};
use crate::report::Identity;
use crate::search::{Tally, failure, job};
use crate::trace::Kind;

/// How often a search starts again because its workers were forked at a bad time.
pub(super) const MAX_FORKS: u32 = 3;

/// The workers for isolated runs, if any are needed, and a note if they are not the usual ones.
pub(super) fn open_pool(
    settings: &Settings,
    env: &Env,
    identity: &Identity,
    setup: &Setup,
    jobs: usize,
) -> Result<(Option<Pool>, Option<String>), String> {
    // Without isolation, only a token or a saved case that was made with it needs a worker.
    let shares = settings.isolate == Some(false);
    let is_own = |token: &&Token| token.scenario == identity.code;
    let count = match &env.replay {
        None if shares && !settings.keeps_cases => return Ok((None, None)),
        None if shares => 1,
        None => jobs,
        Some(_) if settings.makes_one_run(env) => return Ok((None, None)),
        Some(tokens) => match tokens.iter().find(is_own) {
            Some(_) if env.verifies => jobs,
            Some(_) => 1,
            None => return Ok((None, None)),
        },
    };
    let test = identity.test.as_deref().filter(|_| settings.is_whole_test);
    let note = match test.map(|test| Pool::restart(setup, test, count)) {
        Some(Ok(pool)) => return Ok((Some(pool), None)),
        Some(Err(error)) => Some(format!(
            "the test could not be started again ({error}), so its runs were forked from this process, \
             and see what other tests have left in statics"
        )),
        None => None,
    };
    Ok((Some(Pool::fork(setup, job, count).map_err(failure)?), note))
}

impl Session<'_> {
    /// A worker that was forked while another test's thread held a lock has that lock shut for
    /// good. If a hang goes away with new workers, keeps those, and says that they are new.
    pub(super) fn fork_again_if_wedged(&mut self, tally: &Tally) -> Result<bool, String> {
        let hangs = tally
            .suspects
            .iter()
            .filter(|(id, _)| id.kind == Kind::Hang);
        let mut witnesses = hangs.map(|(id, suspect)| (id, &suspect.witnesses[0].1));
        let on_a_lock =
            witnesses.find(|(_, record)| record.has_waiters && record.plan.mode.isolated);
        let Some((id, record)) =
            on_a_lock.filter(|_| self.workers.pool.as_ref().is_some_and(Pool::is_forked))
        else {
            return Ok(false);
        };
        let fresh = Pool::fork(&self.workers.setup, job, self.budget.jobs).map_err(failure)?;
        let old = self.workers.pool.replace(fresh);
        let is_gone = self
            .workers
            .replay(&record.plan, Options::default())?
            .fault(id)
            .is_none();
        if !is_gone {
            self.workers.pool = old;
        }
        Ok(is_gone)
    }
}
