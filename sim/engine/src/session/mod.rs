//! One call of `check` or `explore`, from top to bottom: replay or search, investigate, report.

mod claim;
mod env;
mod files;
mod findings;
mod isolation;
mod saved;
mod settings;
mod verify;

use std::io::Write;
use std::sync::Arc;

use lastorders_format::text::shell_word;

use self::env::Env;
pub use self::env::{is_under_a_hunt, overriding_rustflags, variable};
pub use self::settings::{Settings, Sight};
use crate::exec::{Program, Setup, serve_parent};
use crate::report::{Context, Identity, LiveReport, Outcome, count_passed_check};
use crate::search::{Budget, Tally, Workers, job, search};
use crate::trace::{Genre, Kind, Site};

/// Searches `program`, which is written at `site`. `type_name` names it if nothing else does.
/// An error means that the lab could not run at all.
pub fn conduct(
    settings: &Settings,
    program: Arc<dyn Program>,
    site: Site,
    type_name: &str,
) -> Result<Outcome, String> {
    let env = Env::read()?;
    let identity = &Identity::new(env.package.clone(), settings.name.as_deref(), type_name);
    // A hunt cannot search a search, and must save no case in the user's files.
    if is_under_a_hunt() && !settings.is_hunted {
        let _ = std::io::stderr().write_all(lastorders_format::hunt::OWN_SEARCH.as_bytes());
        let mut outcome = Outcome::new(identity);
        outcome.skipped = true;
        return Ok(outcome);
    }
    let rules = Arc::new(settings.rules_under(&env)?);
    let setup = Setup {
        rules,
        program,
        site,
        always_forks: settings.always_forks,
    };
    if env.is_server && settings.is_whole_test {
        serve_parent(&setup, job);
    }
    let (budget, mode) = (settings.budget(&env)?, settings.mode(&env));
    let (pool, note) = isolation::open_pool(settings, &env, identity, &setup, budget.jobs)?;
    let test = identity.test.as_deref().map(shell_word).unwrap_or_default();
    let command = settings
        .command
        .clone()
        .unwrap_or_else(|| format!("cargo test {test}").trim_end().to_owned());
    let mut session = Session {
        env: &env,
        workers: Workers::new(setup, mode, pool, settings.captures),
        budget,
        identity,
        command,
        sight: settings.sight,
        makes_one_run: settings.makes_one_run(&env),
        keeps_cases: settings.keeps_cases && !mode.hunted,
    };
    session.run(note).inspect(|outcome| {
        if outcome.skipped {
            announce(outcome);
        }
    })
}

/// Shows a passing outcome, and fails the calling test with any other.
#[track_caller]
pub fn enforce(outcome: &Outcome) {
    if !outcome.findings.is_empty() || outcome.error.is_some() {
        panic!("{outcome}\n");
    }
    count_passed_check();
    if !outcome.skipped && (!outcome.is_complete() || !outcome.notes.is_empty()) {
        announce(outcome);
    } else {
        println!("{outcome}");
    }
}

/// Writes past the test harness, which hides the output of a test that passes.
fn announce(outcome: &Outcome) {
    let _ = std::io::stderr().write_all(format!("lastorders: {outcome}\n").as_bytes());
}

struct Session<'a> {
    env: &'a Env,
    workers: Workers,
    budget: Budget,
    identity: &'a Identity,
    /// The command that runs the test.
    command: String,
    sight: Sight,
    /// It is a replay for a debugger.
    makes_one_run: bool,
    /// `check` reads and writes saved cases. `explore` does neither.
    keeps_cases: bool,
}

impl Session<'_> {
    fn context(&self) -> Context<'_> {
        Context {
            identity: self.identity,
            workspace: &self.env.workspace,
            symbols: &self.workers.symbols,
            command: &self.command,
        }
    }

    /// An error means that the lab could not run at all.
    fn run(&mut self, note: Option<String>) -> Result<Outcome, String> {
        let open = |folder: &std::path::PathBuf| {
            LiveReport::open(folder, self.identity, self.budget.own_runs())
        };
        let live = self.env.report_folder.as_ref().map(open).transpose()?;
        let mut outcome = Outcome::new(self.identity);
        outcome.notes.extend(note);
        if let Some(tokens) = &self.env.replay {
            let own = tokens
                .iter()
                .filter(|token| token.scenario == self.identity.code);
            let own = Vec::from_iter(own);
            outcome.skipped = own.is_empty();
            for token in own {
                if token.plan.mode.instrumented && !self.sight.atomics {
                    return Err(
                        "this token is from an instrumented build, and this build is not one. \
                        `lastorders replay` makes it"
                            .into(),
                    );
                }
                match self.env.verifies {
                    true => self.verify(token, live.as_ref(), &mut outcome)?,
                    false => self.replay_token(token, &mut outcome)?,
                }
            }
        } else {
            if self.keeps_cases {
                self.replay_saved(&mut outcome)?;
            }
            if outcome.findings.is_empty() {
                outcome.runs = 0;
                self.search(live.as_ref(), &mut outcome)?;
                if self.keeps_cases {
                    self.save(&mut outcome);
                }
            } else {
                outcome.cut_short = Some("a saved case still fails".into());
            }
            if self.env.is_strict
                && outcome.findings.is_empty()
                && !(outcome.notes.is_empty() && outcome.is_complete())
            {
                outcome.error = Some(
                    "LASTORDERS_STRICT is set, and this pass has a note or was cut short".into(),
                );
            }
        }
        live.map(|live| live.done(&outcome)).transpose()?;
        Ok(outcome)
    }

    fn tally(&mut self, live: Option<&LiveReport>) -> Result<Tally, String> {
        // A failed write shows up again, as an error, when the outcome is written.
        let observer = |tally: &Tally| {
            live.is_none_or(|live| live.running(tally).is_ok() && !live.is_asked_to_stop())
        };
        let mut tally = search(&self.workers, self.budget, &observer)?;
        for _ in 0..isolation::MAX_FORKS {
            if !self.fork_again_if_wedged(&tally)? {
                break;
            }
            tally = search(&self.workers, self.budget, &observer)?;
        }
        // Whoever keeps the time must know that there is something to shrink.
        observer(&tally);
        Ok(tally)
    }

    fn search(&mut self, live: Option<&LiveReport>, outcome: &mut Outcome) -> Result<(), String> {
        let mut tally = self.tally(live)?;
        (outcome.seed, outcome.cut_short) = (Some(self.budget.seed), tally.cut_short.clone());
        outcome.is_isolated =
            self.workers.mode.isolated && self.workers.setup.rules.genre == Genre::Scenario;
        self.report_suspects(&mut tally, None, !self.budget.is_hasty, outcome)?;
        self.report_labels(&mut tally, outcome);
        let has = |kind| {
            outcome
                .findings
                .iter()
                .any(|finding| finding.kind() == kind)
                || tally.allowed.contains_key(&kind)
        };
        let (diverges, lost_control) = (has(Kind::Nondeterministic), has(Kind::Uncontrolled));
        outcome.exhaustive =
            (tally.is_exhaustive && !diverges && !lost_control).then(|| self.claim(&tally));
        if outcome.findings.is_empty() {
            outcome.error = claim::unfinished(&tally);
        }
        if self.workers.mode.parallel && !self.sight.atomics {
            outcome.notes.push(
                "this build is not instrumented, so tasks switched at spawns, wakes, system calls and tokio's locks, \
                 but not at atomic operations or std's locks; `lastorders test --parallel` makes the build that can"
                    .into(),
            );
        }
        if outcome.findings.is_empty() {
            print!("{}", String::from_utf8_lossy(&tally.output));
        }
        outcome.absorb(tally);
        Ok(())
    }
}
