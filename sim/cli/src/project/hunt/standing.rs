//! What a hunt has learnt of one test so far.

use lastorders_format::Millis;
use lastorders_format::hunt::Observed;
use lastorders_format::token::Odds;

use super::agenda::{Budget, FIRST_RUNS, Progress};
use super::groups::Touches;
use super::judge::is_a_limit;
use super::kept::Kept;
use super::launch::Native;
use crate::project::reports::{Finding, Search, stall_of};
use crate::project::summary::Verdict;
use crate::project::text::{counted, grouped};

#[derive(Clone, Default)]
pub(super) struct Standing {
    /// None while every run has passed, or none has ended.
    pub(super) verdict: Option<(Verdict, Option<String>)>,
    /// It makes a search of its own with the lab.
    pub(super) is_other_test: bool,
    pub(super) has_choices: bool,
    /// Its saved cases, until they have been tried.
    pub(super) kept: Vec<Kept>,
    /// What the hunt itself has to say of it.
    pub(super) notes: Vec<String>,
    /// It is flaky with a longer stall, and is now searched with this at most.
    pub(super) max_stall: Option<Millis>,
    /// The latest that found anything, with the runs of all the others added.
    pub(super) search: Search,
    /// How many of those runs passed, leaks aside.
    pub(super) passes: u64,
    /// A run had to be ended, though enough others had fitted their time. It may have been a hang.
    pub(super) has_an_endless_run: bool,
    /// How it fared without the engine.
    pub(super) natively: Vec<Native>,
    /// What it has touched, and whether to write.
    pub(super) touches: Touches,
    /// The tests that it fails beside, and what it shares with them.
    pub(super) with: Vec<usize>,
    pub(super) shared: Vec<String>,
    /// How many tests ran at once in that failure.
    pub(super) threads: usize,
}

pub(super) fn is_a_leak(finding: &Finding) -> bool {
    finding.kind == "leak" || finding.kind == "outlived"
}

impl Standing {
    pub(super) fn add(&mut self, mut search: Search, observed: &Observed) {
        // The search that was ended has been made again.
        self.has_an_endless_run = false;
        self.has_choices |= observed.has_choices;
        self.is_other_test |= observed.has_own_search;
        for touch in &observed.touches {
            *self.touches.entry(touch.resource.clone()).or_default() |= touch.writes;
        }
        let failures = search.findings.iter().filter(|f| !is_a_leak(f));
        let failing_runs = match search.findings.iter().any(is_a_leak) {
            true => failures.map(|finding| finding.failing_runs).sum(),
            false => search.failing_runs,
        };
        self.passes += search.runs.saturating_sub(failing_runs);

        let (before, now) = (&mut self.search.live.search, &mut search.live.search);
        let all_runs = before.runs + now.runs;
        let (counted_among, runs_before) = match now.findings.is_empty() {
            true => (before.runs, 0),
            false => (now.runs, before.runs),
        };
        if now.findings.is_empty() {
            now.findings = std::mem::take(&mut before.findings);
        }
        for finding in &mut now.findings {
            let own = origin(finding, counted_among);
            finding.first_run = finding.first_run.map(|run| run + runs_before);
            let is_it = |old: &&Finding| (&old.kind, &old.site) == (&finding.kind, &finding.site);
            if let Some(old) = before.findings.iter().find(is_it) {
                finding.first_run = old.first_run;
                finding.failing_runs += old.failing_runs;
            }
            finding.text = finding.text.replacen(&own, &origin(finding, all_runs), 1);
            if finding.first_run.is_some() {
                let (failing_runs, runs) = (finding.failing_runs, all_runs);
                finding.amend_token(|token| token.history.odds = Some(Odds { failing_runs, runs }));
            }
        }
        now.runs = all_runs;
        now.failing_runs += before.failing_runs;
        self.search = search;
    }

    /// The test is flaky. Unless that is a race already, a rarer failure may need less of a stall.
    pub(super) fn look_for_a_shorter_stall(&mut self) -> Progress {
        let least = self.search.findings.iter().map(stall_of).min();
        self.max_stall = least.and_then(|least| least.checked_sub(1));
        match self.max_stall {
            Some(_) if self.with.is_empty() => Progress::Stalled,
            _ => Progress::Settled,
        }
    }

    /// Takes in such a search that has findings. One that has none says nothing of the test's rate.
    pub(super) fn add_shorter(&mut self, mut search: Search) -> Progress {
        let findings = &mut search.live.search.findings;
        findings.retain(|new| !is_a_limit(new) && Some(stall_of(new)) <= self.max_stall);
        if findings.is_empty() {
            return Progress::Settled;
        }
        let mut older = std::mem::take(&mut self.search.live.search.findings);
        let is_same = |a: &Finding, b: &Finding| (&a.site, &a.cause) == (&b.site, &b.cause);
        older.retain(|old| !findings.iter().any(|new| is_same(old, new)));
        findings.extend(older);
        self.search = search;
        self.look_for_a_shorter_stall()
    }

    /// A search was ended in the middle of a run.
    pub(super) fn lose_a_run(&mut self) {
        self.has_an_endless_run |= self.search.runs >= FIRST_RUNS;
    }

    pub(super) fn is_flaky(&self) -> bool {
        matches!(self.verdict, Some((Verdict::Flaky, _)))
    }

    /// It has passed every run of its own, so a failure in company would be news.
    pub(super) fn is_sound_alone(&self) -> bool {
        let is_unjudged = self.verdict.is_none() && self.passes > 0 && !self.is_other_test;
        is_unjudged || !self.with.is_empty()
    }

    /// The last word. `why_short` says what has kept it from its runs, if anything has.
    pub(super) fn conclude(
        &mut self,
        budget: &Budget,
        why_short: &str,
    ) -> (Verdict, Option<String>) {
        let search = &mut self.search.live.search;
        search.notes.append(&mut self.notes);
        let wanted = match budget.runs {
            None if !self.has_choices => 1,
            runs => runs.unwrap_or(FIRST_RUNS),
        };
        // Later visits are meant to end when their time does.
        search.complete = search.runs >= wanted && search.error.is_none();
        search.cut_short =
            (search.runs < wanted && self.verdict.is_none()).then(|| why_short.into());
        let needed = wanted.min(FIRST_RUNS);
        self.verdict.take().unwrap_or_else(|| match search.runs {
            0 => (
                Verdict::Skipped,
                Some(format!("{why_short} before it had made a run")),
            ),
            runs if runs < needed => {
                let why =
                    format!("{why_short} after {runs} of the {needed} runs that a verdict needs");
                (Verdict::Skipped, Some(why))
            }
            _ if self.has_an_endless_run => {
                let why = "one run went on far longer than the others, and had to be ended";
                (Verdict::Skipped, Some(why.into()))
            }
            _ => (Verdict::Steady, None),
        })
    }
}

/// As the heading of the lab's report has it.
fn origin(finding: &Finding, runs: u64) -> String {
    let [first, failing] = [finding.first_run.unwrap_or(0), finding.failing_runs].map(grouped);
    format!("run {first}; {failing} of {}", counted(runs, "run"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_finding_counts_the_runs_before_it_and_after_it() {
        let finding = serde_json::json!({"kind": "panic", "first_run": 7, "failing_runs": 2,
            "text": "found in run 7; 2 of 80 runs"});
        let mut standing = Standing::default();
        for (runs, findings) in [(20, vec![]), (80, vec![finding]), (50, vec![])] {
            let search = serde_json::json!({"version": 1, "runs": runs,
                "failing_runs": 2 * findings.len(), "findings": findings});
            let search = Search::parse(search.to_string().as_bytes()).unwrap();
            standing.add(search, &Observed::default());
        }
        let text = &standing.search.findings[0].text;
        assert_eq!(text, "found in run 27; 2 of 150 runs");
        assert_eq!(standing.passes, 148);
    }

    #[test]
    fn a_run_that_had_to_be_ended_counts_unless_all_are_slow() {
        let verdict = |runs_before| {
            let mut standing = Standing::default();
            standing.search.live.search.runs = runs_before;
            standing.lose_a_run();
            standing.search.live.search.runs += FIRST_RUNS;
            let budget = Budget {
                runs: None,
                time: None,
                jobs: 1,
                seed: 0,
            };
            standing.conclude(&budget, "").0
        };
        assert_eq!(
            [0, FIRST_RUNS].map(verdict),
            [Verdict::Steady, Verdict::Skipped]
        );
    }

    #[test]
    fn a_test_is_steady_only_with_the_runs_for_it() {
        let verdict = |runs, has_choices, asked| {
            let mut standing = Standing {
                has_choices,
                ..Standing::default()
            };
            standing.search.live.search.runs = runs;
            let budget = Budget {
                runs: asked,
                time: None,
                jobs: 1,
                seed: 0,
            };
            (
                standing.conclude(&budget, "time ran out").0,
                standing.search.complete,
            )
        };
        assert_eq!(verdict(20, true, None), (Verdict::Steady, true));
        assert_eq!(verdict(19, true, None), (Verdict::Skipped, false));
        assert_eq!(verdict(5, false, None), (Verdict::Steady, true));
        assert_eq!(verdict(0, false, None), (Verdict::Skipped, false));
        assert_eq!(verdict(3, true, Some(3)), (Verdict::Steady, true));
        assert_eq!(verdict(50, true, Some(99)), (Verdict::Steady, false));
    }
}
