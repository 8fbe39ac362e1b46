//! The gate: which flaky tests are known and which are new, and what the baseline should now hold.

mod baseline;

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use lastorders_format::Millis;

use self::baseline::{Baseline, TestName};
use super::listing::{Inventory, Test};
use crate::project::cargo::Project;
use crate::project::error::Error;
use crate::project::files;
use crate::project::options::HuntOptions;
use crate::project::summary::{BaselineFacts, Row, Verdict};

/// The engine's limit for a whole run, unless a profile has another.
const USUAL_STALL: Millis = 1_000;

pub(super) struct Gate {
    file: PathBuf,
    baseline: Baseline,
    /// This hunt says nothing of a test that needs a longer stall.
    reach: Millis,
}

/// One seed may find a somewhat shorter stall than another, so only under half is news.
fn is_much_shorter(stall: Millis, than: Millis) -> bool {
    stall * 2 < than
}

fn name(package: Option<&str>, binary: &str, test: &str) -> TestName {
    TestName {
        package: package.unwrap_or(binary).into(),
        binary: binary.into(),
        test: test.into(),
    }
}

fn name_of(row: &Row) -> TestName {
    let search = &row.search;
    name(
        search.live.package.as_deref(),
        &search.binary,
        &search.title,
    )
}

impl Gate {
    /// `None` if the hunt has no baseline.
    pub(super) fn open(options: &HuntOptions) -> Result<Option<Self>, Error> {
        let Some(file) = &options.baseline else {
            let why = "--update-baseline needs a file: give --baseline FILE, or set `baseline` \
                under [workspace.metadata.lastorders]";
            return match options.update_baseline {
                true => Err(Error::CannotRun(why.into())),
                false => Ok(None),
            };
        };
        let place = file.display();
        let baseline = match fs::read(file) {
            Ok(bytes) => {
                Baseline::parse(&bytes).map_err(|why| Error::CannotRun(format!("{place}:{why}")))?
            }
            Err(why) if why.kind() != ErrorKind::NotFound => {
                return Err(Error::at("read", file)(why));
            }
            Err(_) if options.update_baseline => Baseline::default(),
            Err(_) => {
                return Err(Error::CannotRun(format!(
                    "there is no baseline {place}; write it with --update-baseline"
                )));
            }
        };
        let of_profile = match options.profile.as_deref().map(str::to_lowercase).as_deref() {
            Some("calm") => 0,
            Some("ci") => Millis::MAX,
            _ => USUAL_STALL,
        };
        Ok(Some(Self {
            file: file.clone(),
            baseline,
            reach: of_profile.min(options.max_stall.unwrap_or(Millis::MAX)),
        }))
    }

    pub(super) fn file(&self) -> &Path {
        &self.file
    }

    /// Whether this hunt should be able to make the test fail.
    pub(super) fn expects(&self, test: &Test) -> bool {
        let name = name(
            test.binary.package().as_deref(),
            &test.binary.name(),
            &test.name,
        );
        (self.baseline.tests.get(&name)).is_some_and(|known| known.stall <= self.reach)
    }

    /// Marks the rows of known tests.
    pub(super) fn compare(
        &self,
        rows: &mut [Row],
        inventory: &Inventory,
        project: &Project,
    ) -> BaselineFacts {
        for row in rows.iter_mut() {
            row.baseline = (self.baseline.tests.get(&name_of(row))).map(|known| known.stall);
            row.is_known = row.verdict == Verdict::Flaky
                && (row.baseline).is_some_and(|known| !is_much_shorter(row.stall(), known));
        }
        let gone = self.gone(inventory, project);
        BaselineFacts {
            file: self.file.clone(),
            now_steady: self
                .now_steady(rows)
                .iter()
                .map(ToString::to_string)
                .collect(),
            gone: gone.iter().map(ToString::to_string).collect(),
            added: None,
        }
    }

    /// Known tests that had all their runs, and stalls as long as they needed, and never failed.
    fn now_steady(&self, rows: &[Row]) -> Vec<TestName> {
        // A library and a program of one name give their tests the same names.
        let mut are_steady = BTreeMap::new();
        for row in rows {
            if row.baseline.is_some_and(|stall| stall <= self.reach) {
                *are_steady.entry(name_of(row)).or_insert(true) &=
                    row.verdict == Verdict::Steady && row.search.complete;
            }
        }
        are_steady.retain(|_, is_steady| *is_steady);
        are_steady.into_keys().collect()
    }

    fn gone(&self, inventory: &Inventory, project: &Project) -> Vec<TestName> {
        let names = self.baseline.tests.keys();
        let is_gone =
            |name: &&TestName| inventory.lacks(project, &name.package, &name.binary, &name.test);
        names.filter(is_gone).cloned().collect()
    }

    /// Writes the file, after `compare`. Every flaky test is then known. Returns how many were new.
    ///
    /// The line of a test that this hunt has not judged stays, and so does a stall that is about right.
    pub(super) fn update(
        &self,
        rows: &mut [Row],
        inventory: &Inventory,
        project: &Project,
    ) -> Result<u64, Error> {
        let mut baseline = self.baseline.clone();
        for name in [self.now_steady(rows), self.gone(inventory, project)].concat() {
            baseline.tests.remove(&name);
        }
        let mut flaky = Vec::from_iter(rows.iter_mut().filter(|row| row.verdict == Verdict::Flaky));
        flaky.sort_by_key(|row| row.stall());
        let mut least = BTreeMap::new();
        for row in &flaky {
            least.entry(name_of(row)).or_insert(row.stall());
        }
        for (name, stall) in least {
            let is_listed = baseline.tests.contains_key(&name);
            let known = &mut baseline.tests.entry(name).or_default().stall;
            if !is_listed || is_much_shorter(stall, *known) || is_much_shorter(*known, stall) {
                *known = stall;
            }
        }
        if baseline != self.baseline || !self.file.exists() {
            // A link to the file stays one.
            let file = fs::canonicalize(&self.file).or_else(|_| std::path::absolute(&self.file));
            files::update(
                &file.map_err(Error::at("write", &self.file))?,
                baseline.to_string(),
            )?;
        }
        let added = flaky.iter().filter(|row| !row.is_known).count();
        flaky.iter_mut().for_each(|row| row.is_known = true);
        Ok(added as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_half_of_a_known_stall_is_news_and_so_is_none() {
        let cases = [(0, 0), (5, 10), (90, 10), (1, 2), (4, 10), (0, 1)];
        let are_news = cases.map(|(stall, known)| is_much_shorter(stall, known));
        assert_eq!(are_news, [false, false, false, false, true, true]);
    }
}
