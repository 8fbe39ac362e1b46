//! One call of `check` or `explore`, from top to bottom: replay or search, investigate, report.

mod env;
mod findings;
mod saved;
mod settings;

use std::io::Write;
use std::sync::Arc;

use lastorders_format::text::{counted, shell_word};

use self::env::Env;
pub use self::env::{is_under_a_hunt, overriding_rustflags, variable};
pub use self::settings::{Settings, Sight};
use crate::exec::{Program, Setup};
use crate::report::{Context, Identity, LiveReport, Outcome, count_passed_check};
use crate::search::{Budget, Nursery, Tally, Workers, probe, search, serve_parent};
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
    };
    if env.is_server && settings.is_whole_test {
        serve_parent(&setup);
    }
    let (budget, mode) = (settings.budget(&env)?, settings.mode(&env));
    let needs_nursery = match &env.replay {
        Some(tokens) => tokens
            .iter()
            .any(|token| token.scenario == identity.code && token.plan.mode.isolated),
        None => settings.isolate != Some(false),
    };
    // The command has given the test a process to itself already.
    let restartable = identity
        .test
        .as_deref()
        .filter(|_| settings.is_whole_test && !mode.hunted);
    let nursery = needs_nursery
        .then(|| Nursery::open(&setup, restartable, budget.jobs))
        .transpose()?;
    let test = identity.test.as_deref().map(shell_word).unwrap_or_default();
    let command = settings
        .command
        .clone()
        .unwrap_or_else(|| format!("cargo test {test}").trim_end().to_owned());
    let mut session = Session {
        env: &env,
        workers: Workers::new(setup, mode, nursery),
        budget,
        context: Context {
            identity,
            workspace: &env.workspace,
            command,
        },
        sight: settings.sight,
        keeps_cases: settings.keeps_cases && !mode.hunted,
    };
    session.run().inspect(|outcome| {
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
    context: Context<'a>,
    sight: Sight,
    /// `check` reads and writes saved cases. `explore` does neither.
    keeps_cases: bool,
}

impl Session<'_> {
    /// An error means that the lab could not run at all.
    fn run(&mut self) -> Result<Outcome, String> {
        let open = |folder: &std::path::PathBuf| {
            LiveReport::open(folder, self.context.identity, self.budget.own_runs())
        };
        let live = self.env.report_folder.as_ref().map(open).transpose()?;
        let mut outcome = Outcome::new(self.context.identity);
        if let Some(tokens) = &self.env.replay {
            self.replay_tokens(tokens, &mut outcome)?;
        } else {
            if self.keeps_cases {
                self.replay_saved(&mut outcome)?;
            }
            if outcome.findings.is_empty() {
                outcome.runs = 0;
                outcome = self.search_isolating(live.as_ref(), &outcome)?;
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

    /// Searches, and starts again with a process for each run if runs turn out not to be alike.
    fn search_isolating(
        &mut self,
        live: Option<&LiveReport>,
        so_far: &Outcome,
    ) -> Result<Outcome, String> {
        let may_isolate = self.workers.nursery.is_some() && !self.workers.mode.isolated;
        let probed = may_isolate
            .then(|| probe(&self.workers, &self.budget))
            .transpose()?
            .flatten();
        let mut why = probed.and_then(|plain| plain.needs_process);
        if why.is_none() {
            let mut outcome = so_far.clone();
            why = self.search(live, &mut outcome)?.filter(|_| may_isolate);
            if why.is_none() {
                return Ok(outcome);
            }
        }
        self.workers.mode.isolated = true;
        let mut outcome = so_far.clone();
        self.search(live, &mut outcome)?;
        // Signals always need it, so there is nothing for the user to look into.
        let note = why.filter(|why| !why.contains("signal") || why.contains("ends the process"));
        outcome.notes.extend(note.map(|why| {
            format!("the search was isolated, because {why}; with `isolate(true)` there is no note")
        }));
        Ok(outcome)
    }

    /// Returns why a process for each run might give a truer outcome, if it might.
    fn search(
        &self,
        live: Option<&LiveReport>,
        outcome: &mut Outcome,
    ) -> Result<Option<String>, String> {
        // A failed write shows up again, as an error, when the outcome is written.
        let observer = |tally: &Tally| {
            live.is_none_or(|live| live.running(tally).is_ok() && !live.is_asked_to_stop())
        };
        let mut tally = search(&self.workers, self.budget, &observer)?;
        if tally.needs_process.is_some() {
            return Ok(tally.needs_process);
        }
        // Whoever keeps the time must know that there is something to shrink.
        observer(&tally);
        (outcome.seed, outcome.cut_short) = (Some(self.budget.seed), tally.cut_short.clone());
        outcome.is_isolated =
            self.workers.mode.isolated && self.workers.setup.rules.genre == Genre::Scenario;
        self.report_suspects(&mut tally, None, true, outcome)?;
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
            (tally.is_exhaustive && !diverges && !lost_control).then(|| self.claim(tally.runs));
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
        Ok(diverges.then(|| "a replay of a failing run took another course".into()))
    }

    fn claim(&self, schedules: u64) -> String {
        let (bound, mode) = (
            self.budget.exhaustive.map_or(0, |bound| bound.preemptions),
            self.workers.mode,
        );
        let places = match (mode.parallel, mode.instrumented) {
            _ if self.workers.setup.rules.genre == Genre::Test => {
                "between the threads of the test's runtime"
            }
            (true, true) => "at any atomic operation",
            (true, false) => "at awaits, spawns, wakes and system calls",
            (false, _) => "at awaits",
        };
        let selects = match self.workers.setup.rules.genre == Genre::Test {
            true => "one order of each select!",
            false => {
                "every landing of the stop, and every start of a task's select! of up to 6 branches"
            }
        };
        format!(
            "{}, with up to {} {places}, {selects}. It assumes sequential consistency and no injected delay, \
             with this seed's inputs and hash order",
            counted(schedules, "schedule"),
            counted(bound.into(), "preemption"),
        )
    }
}
