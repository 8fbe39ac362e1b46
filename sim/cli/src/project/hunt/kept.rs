//! The cases that users have kept for hunted tests. Each is replayed before its test is searched.

use std::sync::Arc;

use lastorders_format::saved;
use lastorders_format::token::Token;

use super::judge::is_a_limit;
use super::launch::{Outcome, Request, Searched};
use super::listing::Test;
use super::pack::Pack;
use crate::project::cargo::Project;
use crate::project::error::Error;
use crate::project::reports::stall_of;
use crate::project::summary::Verdict;

#[derive(Clone)]
pub(super) struct Kept {
    /// Its file and line.
    place: String,
    token: Token,
}

pub(super) fn read(project: &Project, test: &Test) -> Result<Vec<Kept>, Error> {
    let package = test.binary.package();
    let file = saved::file_of(package.as_deref(), &test.binary.name(), &test.name);
    let path = project.root.join(&file);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let mut cases = saved::read(&path).map_err(Error::CannotRun)?;
    // A lab test keeps its own cases there, and so does another test whose name is much the same.
    cases.retain(|(_, token)| token.plan.mode.hunted && token.scenario == test.code());
    let kept = |(line, token)| Kept {
        place: format!("{}:{line}", file.display()),
        token,
    };
    Ok(cases.into_iter().map(kept).collect())
}

impl Pack<'_> {
    /// Stops at the first that still fails.
    pub(super) fn try_kept_cases(&self, test: usize) -> Result<(), Error> {
        let cases = std::mem::take(&mut self.shared().standings[test].kept);
        for case in cases {
            let company = &case.token.company;
            let is_beside = |other: &usize| {
                Arc::ptr_eq(&self.tests[*other].binary, &self.tests[test].binary)
                    && company.tests.contains(&self.tests[*other].code())
            };
            let others = match company.tests.is_empty() {
                true => Vec::new(),
                false => Vec::from_iter((0..self.tests.len()).filter(is_beside)),
            };
            let threads = (company.threads as usize).clamp(1, others.len() + 1);
            let outcome = if others.len() < company.tests.len() {
                Err("a test that it failed beside is gone, renamed or filtered out".into())
            } else if !others.is_empty() && !self.searches_together {
                Err("it needs other tests, and the hunt is --alone".into())
            } else {
                self.replay_kept(&case.token, test, &others, threads)?
            };

            let standing = &mut self.shared().standings[test];
            let place = &case.place;
            match outcome {
                Err(why) => {
                    (standing.notes).push(format!("the saved case at {place} was not run: {why}"))
                }
                Ok(searched) if searched.search.findings.is_empty() => {}
                Ok(searched) => {
                    standing.add(searched.search, &searched.observed);
                    standing
                        .notes
                        .push(format!("the saved case at {place} still fails"));
                    standing.verdict = Some((Verdict::Flaky, None));
                    standing.with = others;
                    standing.threads = threads;
                    break;
                }
            }
        }
        Ok(())
    }

    /// The inner error says why the run was not made.
    fn replay_kept(
        &self,
        token: &Token,
        test: usize,
        others: &[usize],
        threads: usize,
    ) -> Result<Result<Box<Searched>, String>, Error> {
        let mut group = [others, &[test]].concat();
        group.sort();
        let text = token.to_string();
        let request = Request {
            tests: group.iter().map(|&each| &self.tests[each]).collect(),
            subject: group.iter().position(|&each| each == test),
            threads,
            token: Some(&text),
            ..Request::alone(&self.tests[test])
        };
        Ok(match self.launcher.search(&request)? {
            Outcome::Searched(mut searched) => {
                let most = self.launcher.max_stall.unwrap_or(u64::MAX);
                let search = &mut searched.search.live.search;
                // A replay knows no limit. The search that follows will meet any limit of the engine's.
                search
                    .findings
                    .retain(|finding| !is_a_limit(finding) && stall_of(finding) <= most);
                search.notes.clear();
                Ok(searched)
            }
            Outcome::Lost(why) => Err(why),
            Outcome::OutOfTime { .. } | Outcome::Interrupted => Err("there was no time".into()),
        })
    }
}
