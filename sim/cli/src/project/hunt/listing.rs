//! The tests that the user has chosen, as their harnesses list them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use lastorders_format::hash::scenario_code;
use serde::Deserialize;

use super::binaries::Binary;
use super::launch::Launcher;
use crate::project::build::Build;
use crate::project::cargo::{Project, output};
use crate::project::cargo_args::CargoArgs;
use crate::project::error::Error;

/// A harness that does not know `--list` runs its tests instead.
const OTHER_HARNESS_LIMIT: Duration = Duration::from_secs(5);
const LIBTEST_LIMIT: Duration = Duration::from_secs(120);

/// The file and line of each test, by its name.
type Sites = BTreeMap<String, (String, u32)>;

pub(super) struct Test {
    pub(super) binary: Arc<Binary>,
    pub(super) name: String,
    pub(super) is_ignored: bool,
    /// Its file and line.
    pub(super) site: (String, u32),
}

impl Test {
    /// What a token calls it.
    pub(super) fn code(&self) -> u32 {
        scenario_code(&self.binary.name(), &self.name, 0)
    }
}

#[derive(Default)]
pub(super) struct Chosen {
    /// Those of one binary are together, and in its harness's order.
    pub(super) tests: Vec<Test>,
    pub(super) ignored: u64,
    /// The binaries whose harness is their own, and lists no test.
    pub(super) unlisted: Vec<String>,
    pub(super) inventory: Inventory,
}

/// By package and name, every test of each binary that can say, whether it is chosen or not.
#[derive(Default)]
pub(super) struct Inventory(BTreeMap<(String, String), Vec<BTreeSet<String>>>);

impl Inventory {
    /// Whether there is surely no such test: every target of that name is listed, and lacks it.
    pub(super) fn lacks(&self, project: &Project, package: &str, binary: &str, test: &str) -> bool {
        let packages = project.packages.iter().filter(|own| own.name == package);
        let targets = packages.flat_map(|package| &package.targets);
        let targets = targets.filter(|target| target.name.replace('-', "_") == binary);
        let listed = self.0.get(&(package.into(), binary.into()));
        let listed = listed.map_or(&[][..], Vec::as_slice);
        listed.len() >= targets.count() && !listed.iter().any(|tests| tests.contains(test))
    }
}

pub(super) fn list(
    binaries: Vec<Binary>,
    launcher: &Launcher<'_>,
    takes_ignored: bool,
) -> Result<Chosen, Error> {
    let mut chosen = Chosen::default();
    for binary in binaries.into_iter().map(Arc::new) {
        let has = |flag: &str| binary.args.iter().any(|arg| arg == flag);
        let names = listed(&binary, launcher, &[])?;
        let sites = sites(&binary, launcher)?;
        if let (Some(sites), Some(package)) = (&sites, binary.package()) {
            let listed = chosen
                .inventory
                .0
                .entry((package, binary.name()))
                .or_default();
            listed.push(sites.keys().cloned().collect());
        }
        if names.is_empty() {
            if !binary.is_libtest {
                chosen.unlisted.push(binary.name());
            }
            continue;
        }
        let ignored = BTreeSet::from_iter(match has("--ignored") {
            true => names.clone(),
            false => listed(&binary, launcher, &["--ignored"])?,
        });
        let takes_ignored = takes_ignored || has("--ignored") || has("--include-ignored");
        let mut sites = sites.unwrap_or_default();
        for name in names {
            let is_ignored = ignored.contains(&name);
            if is_ignored && !takes_ignored {
                chosen.ignored += 1;
                continue;
            }
            chosen.tests.push(Test {
                binary: binary.clone(),
                site: sites.remove(&name).unwrap_or((binary.name(), 0)),
                name,
                is_ignored,
            });
        }
    }
    Ok(chosen)
}

/// The user's arguments, less those that libtest refuses beside ours.
fn filters(binary: &Binary) -> Vec<&OsString> {
    let mut kept = Vec::new();
    let mut args = binary.args.iter();
    while let Some(arg) = args.next() {
        match &*arg.to_string_lossy() {
            "--format" => drop(args.next()),
            "--include-ignored" | "--list" => {}
            word if word.starts_with("--format=") => {}
            _ => kept.push(arg),
        }
    }
    kept
}

fn listed(binary: &Binary, launcher: &Launcher<'_>, more: &[&str]) -> Result<Vec<String>, Error> {
    let mut command = binary.command();
    command
        .args(["--list", "--format", "terse"])
        .args(more)
        .args(filters(binary));
    let limit = match binary.is_libtest {
        true => LIBTEST_LIMIT,
        false => OTHER_HARNESS_LIMIT,
    };
    match launcher.output(command, limit)? {
        Ok(said) => Ok(names_in(&said).map(Into::into).collect()),
        Err(_) if !binary.is_libtest => Ok(Vec::new()),
        Err(why) => {
            let name = binary.name();
            Err(Error::CannotRun(format!(
                "{name} cannot list its tests: {why}"
            )))
        }
    }
}

fn names_in(listing: &str) -> impl Iterator<Item = &str> {
    listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
}

/// libtest gives these only in an unstable format, so any failure just means none.
fn sites(binary: &Binary, launcher: &Launcher<'_>) -> Result<Option<Sites>, Error> {
    #[derive(Deserialize)]
    struct Line {
        name: String,
        source_path: String,
        start_line: u32,
    }
    if !binary.is_libtest {
        return Ok(None);
    }
    let mut command = binary.command();
    command.args(["--list", "--format=json", "-Zunstable-options"]);
    command.env("RUSTC_BOOTSTRAP", "1");
    let sites = launcher.output(command, LIBTEST_LIMIT)?.map(|said| {
        let lines = said.lines().flat_map(serde_json::from_str::<Line>);
        Sites::from_iter(lines.map(|line| (line.name, (line.source_path, line.start_line))))
    });
    Ok(sites.ok().filter(|sites| !sites.is_empty()))
}

/// How many `cargo test` would run. `None` if rustdoc cannot say.
pub(super) fn count_doctests(build: &Build, args: &CargoArgs) -> Option<u64> {
    if args.chooses_targets() {
        return Some(0);
    }
    let mut args = args.clone().with("--doc");
    args.harness.push("--list".into());
    let cargo = build.cargo_test(&args);
    match output(cargo, "list the doctests") {
        Ok(said) => Some(names_in(&String::from_utf8_lossy(&said)).count() as u64),
        Err(why) => why.to_string().contains("no library targets").then_some(0),
    }
}
