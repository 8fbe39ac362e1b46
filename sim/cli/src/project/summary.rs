//! What a command found: each search with its verdict.

use std::path::PathBuf;

use lastorders_format::Millis;

use super::reports::{Finding, Search, stall_of};
use super::supervise::Ended;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Pass,
    /// It has findings, and its test passed: the test wants them.
    Expected,
    /// It has no finding, but did not make all its runs.
    Incomplete,
    Fail,
    /// This and those below are a hunt's.
    Steady,
    Flaky,
    /// It fails every run, and without the lab too.
    Broken,
    /// The lab cannot judge it.
    Skipped,
}

impl Verdict {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Expected => "expected",
            Self::Incomplete => "incomplete",
            Self::Fail => "fail",
            Self::Steady => "steady",
            Self::Flaky => "flaky",
            Self::Broken => "broken",
            Self::Skipped => "skipped",
        }
    }

    fn of(search: &Search, has_test_passed: Option<bool>) -> Self {
        let has_findings = !search.findings.is_empty() || search.error.is_some();
        match has_test_passed {
            Some(false) => Self::Fail,
            Some(true) if has_findings => Self::Expected,
            None if has_findings => Self::Fail,
            _ if search.complete => Self::Pass,
            _ => Self::Incomplete,
        }
    }
}

pub(super) struct Row {
    pub(super) search: Search,
    pub(super) verdict: Verdict,
    /// A hunt's reason for the verdict.
    pub(super) explanation: Option<String>,
    /// The other tests without which a hunted test does not fail.
    pub(super) with: Vec<String>,
    /// What it shares with them, and where each touches that.
    pub(super) shared: Vec<String>,
    /// The stall that the baseline has for this test, if it lists it. 0 stands for a race.
    pub(super) baseline: Option<Millis>,
    /// It is flaky, and no worse than the baseline says.
    pub(super) is_known: bool,
    /// One for each finding, once they are written.
    pub(super) pages: Vec<PathBuf>,
}

impl Row {
    pub(super) fn new(search: Search, verdict: Verdict) -> Self {
        Self {
            search,
            verdict,
            explanation: None,
            with: Vec::new(),
            shared: Vec::new(),
            baseline: None,
            is_known: false,
            pages: Vec::new(),
        }
    }

    /// The least that fails a flaky test. 0 stands for a race.
    pub(super) fn stall(&self) -> Millis {
        self.search.findings.iter().map(stall_of).min().unwrap_or(0)
    }

    /// It is flaky, and the baseline does not excuse that.
    pub(super) fn is_newly_flaky(&self) -> bool {
        self.verdict == Verdict::Flaky && !self.is_known
    }

    /// A finding always fails.
    pub(super) fn of_replay(search: Search) -> Self {
        let verdict = Verdict::of(&search, None);
        Self::new(search, verdict)
    }

    /// Why the verdict is not a pass, where no finding says it.
    pub(super) fn reason(&self) -> Option<String> {
        let search = &self.search;
        if self.explanation.is_some() {
            return self.explanation.clone();
        }
        if !search.is_done() {
            return Some(match search.suspects() {
                0 => "it ended before it could report".into(),
                _ => "it ended before it could report, and some of its runs had failed".into(),
            });
        }
        let has_no_cause = self.verdict == Verdict::Fail && search.findings.is_empty();
        let elsewhere = has_no_cause.then(|| "the test failed, but not by this search".into());
        let cut_short = (search.cut_short.as_ref()).map(|why| format!("cut short, because {why}"));
        search.error.clone().or(elsewhere).or(cut_short)
    }
}

pub(super) struct Summary {
    /// `hunt`, `test`, `replay` or `verify`.
    pub(super) command: &'static str,
    pub(super) status: u8,
    pub(super) is_interrupted: bool,
    pub(super) shard: Option<String>,
    pub(super) rows: Vec<Row>,
    /// Tests that failed and made no search.
    pub(super) other_failures: Vec<String>,
    /// Why the command failed, where no row says it.
    pub(super) errors: Vec<String>,
    pub(super) hunt: Option<HuntFacts>,
    /// The tokens whose reports cargo has printed.
    shown: Vec<String>,
}

/// What a hunt reports beside its rows.
#[derive(Default)]
pub(super) struct HuntFacts {
    pub(super) seed: u64,
    /// Tests that were chosen, and turned out to make searches of their own with the lab.
    pub(super) other_tests: u64,
    /// `None` if they could not be counted.
    pub(super) doctests: Option<u64>,
    pub(super) ignored_tests: u64,
    /// What limits the meaning of the whole hunt.
    pub(super) notices: Vec<String>,
    pub(super) max_stall: Option<Millis>,
    pub(super) baseline: Option<BaselineFacts>,
}

/// Tests are named as in the file.
pub(super) struct BaselineFacts {
    pub(super) file: PathBuf,
    /// Known tests that have passed every run.
    pub(super) now_steady: Vec<String>,
    /// Known tests that the project no longer has.
    pub(super) gone: Vec<String>,
    /// How many tests were new, if the file has been updated. It then lacks those above.
    pub(super) added: Option<u64>,
}

impl Summary {
    pub(super) fn empty(command: &'static str) -> Self {
        Self {
            command,
            status: 0,
            is_interrupted: false,
            shard: None,
            rows: Vec::new(),
            other_failures: Vec::new(),
            errors: Vec::new(),
            hunt: None,
            shown: Vec::new(),
        }
    }

    /// A finding fails only if its test does.
    pub(super) fn of_tests(ended: Ended) -> Self {
        let is_searched = |(binary, test): &(Option<&str>, &str)| {
            let mut searches = ended.searches.iter();
            searches
                .any(|s| s.test.as_deref() == Some(test) && binary.is_none_or(|b| b == s.binary))
        };
        let others = ended.transcript.failed().filter(|test| !is_searched(test));
        let others = others.map(|(binary, test)| match binary {
            Some(binary) => format!("{binary} {test}"),
            None => test.to_owned(),
        });
        let other_failures = others.filter(|_| ended.status != 0).collect();
        let mut summary = Self::empty("test");
        summary.add(ended, |ended, search| match ended.status {
            0 => Some(true),
            // A test that expects findings fails when Ctrl-C comes before them.
            _ if ended.is_interrupted && !search.complete && search.findings.is_empty() => None,
            _ => (ended.transcript).has_passed(
                search.live.package.as_deref(),
                &search.binary,
                search.test.as_ref()?,
            ),
        });
        summary.other_failures = other_failures;
        summary
    }

    /// A finding always fails. The test's own result means little when its other searches skip.
    pub(super) fn add_replays(&mut self, ended: Ended) {
        self.add(ended, |_, _| None);
    }

    fn add(&mut self, mut ended: Ended, has_passed: impl Fn(&Ended, &Search) -> Option<bool>) {
        let mut searches = std::mem::take(&mut ended.searches);
        searches.retain(|search| !search.skipped);
        searches.sort_by_cached_key(|search| (search.suite(), search.test.clone()));
        let findings = searches.iter().flat_map(|search| &search.findings);
        let tokens = findings.filter_map(|finding| finding.token.clone());
        (self.shown).extend(tokens.filter(|token| ended.transcript.has_shown(token)));
        self.rows.extend(searches.into_iter().map(|search| {
            let verdict = Verdict::of(&search, has_passed(&ended, &search));
            Row::new(search, verdict)
        }));
        (self.status, self.is_interrupted) = (ended.status, ended.is_interrupted);
    }

    pub(super) fn rows_with(&self, verdict: Verdict) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.verdict == verdict)
    }

    pub(super) fn was_shown(&self, finding: &Finding) -> bool {
        (finding.token.as_ref()).is_some_and(|token| self.shown.contains(token))
    }
}
