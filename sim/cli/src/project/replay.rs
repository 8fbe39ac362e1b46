//! `lastorders replay`, and the part of it that `verify` shares: finding each token's test.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;
use lastorders_format::plan::Mode;
use lastorders_format::saved;

use super::build::Build;
use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::debugger::Debugger;
use super::error::{COULD_NOT_RUN, Error};
use super::hunt;
use super::locate;
use super::options::ReplayOptions;
use super::output::Publisher;
use super::paste::{self, Case, Found};
use super::reports::{ReportFolder, Search};
use super::summary::Summary;
use super::supervise::{Show, Supervisor};

pub(super) const STILL_FAILS: u8 = 1;

#[derive(Args, Debug)]
pub(super) struct Inspection {
    /// Then make the run again under gdb, lldb, rust-gdb or rust-lldb, stopped just before the
    /// choice that matters
    #[arg(long, value_name = "PROGRAM", value_parser = Debugger::named, conflicts_with = "json")]
    debugger: Option<Debugger>,

    /// Copy the files that the run leaves behind into this folder
    #[arg(long, value_name = "FOLDER")]
    files: Option<PathBuf>,
}

/// What is asked of each token's test.
#[derive(Default)]
pub(super) struct Task {
    pub(super) is_uninstrumented: bool,
    pub(super) variables: Vec<(&'static str, OsString)>,
    pub(super) verifies: Option<Wide>,
}

/// The search that a verification ends with.
#[derive(Clone, Copy)]
pub(super) struct Wide {
    pub(super) runs: Option<u64>,
    pub(super) seed: u64,
}

/// The build in which a token was made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Plain,
    Instrumented { optimised: bool },
    Hunted { instrumented: bool },
}

impl Needs {
    fn of(mode: Mode, task: &Task) -> Self {
        match mode {
            // A run that is not parallel is the same in both builds, so it takes the usual one.
            Mode { hunted: true, .. } => Self::Hunted {
                instrumented: mode.instrumented || !mode.parallel && !task.is_uninstrumented,
            },
            Mode {
                instrumented: true, ..
            } => Self::Instrumented {
                optimised: mode.optimised,
            },
            _ => Self::Plain,
        }
    }

    fn build(self, project: &Project, args: &CargoArgs) -> Result<Build, Error> {
        match self {
            Self::Plain => Ok(Build::plain(project)),
            Self::Instrumented { optimised: true } => Build::parallel(project, args),
            Self::Instrumented { optimised: false } => Build::instrumented(project),
            Self::Hunted { instrumented } => Build::hunted(project, args, instrumented),
        }
    }
}

/// Runs tokens in their tests.
pub(super) struct Replayer<'a> {
    pub(super) project: &'a Project,
    pub(super) args: CargoArgs,
    pub(super) task: Task,
    pub(super) supervisor: Supervisor,
}

pub(super) fn run(options: &ReplayOptions) -> Result<u8, Error> {
    let Inspection { debugger, files } = &options.inspection;
    let reads_input =
        options.sources.is_empty() || options.sources.iter().any(|source| source == "-");
    if debugger.is_some() && reads_input && !io::stdin().is_terminal() {
        let why =
            "the debugger needs standard input, so give the token as an argument or in a file";
        return Err(Error::CannotRun(why.into()));
    }
    let found = paste::read(&options.sources)?;
    if found.cases.len() > 1 && (debugger.is_some() || files.is_some()) {
        let count = found.cases.len();
        let why = format!("--debugger and --files take one token, and there are {count}");
        return Err(Error::CannotRun(why));
    }
    debugger.as_ref().map(Debugger::check).transpose()?;
    let args = CargoArgs::new(&options.cargo);
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let files = files.as_deref().map(folder_for_files).transpose()?;
    let mut replayer = Replayer {
        project: &project,
        args,
        task: Task {
            is_uninstrumented: options.uninstrumented,
            variables: Vec::from_iter(files.map(|folder| ("LASTORDERS_FILES", folder.into()))),
            verifies: None,
        },
        supervisor: Supervisor::new(options.outputs.json)?,
    };
    let mut summary = replayer.run("replay", &found, |case, search| match options.keep {
        true => keep_case(case, search, &project),
        false => Ok(()),
    })?;
    if !summary.is_interrupted {
        let searches = || summary.rows.iter().map(|row| &row.search);
        summary.status = if searches().any(|search| !search.findings.is_empty()) {
            STILL_FAILS
        } else if summary.errors.is_empty() && searches().all(|search| search.complete) {
            0
        } else {
            COULD_NOT_RUN
        };
    }
    let replayed = summary.rows.first().filter(|_| !summary.is_interrupted);
    let replayed = replayed.map(|row| row.search.clone());
    let status = publisher.publish(summary)?;
    if let Some((debugger, search)) = debugger.as_ref().zip(replayed) {
        let case = &found.cases[0];
        let build = Needs::of(case.mode, &replayer.task).build(&project, &replayer.args)?;
        hunt::debug(&mut replayer, &build, case, &search, debugger)?;
    }
    Ok(status)
}

/// Each test runs in its own package's folder, so the path must hold from anywhere.
fn folder_for_files(folder: &Path) -> Result<PathBuf, Error> {
    let made = fs::create_dir_all(folder).and_then(|()| std::path::absolute(folder));
    made.map_err(Error::at("create", folder))
}

impl Replayer<'_> {
    /// Calls `then` with each case and its test's search. The status is left to the caller.
    pub(super) fn run(
        &mut self,
        command: &'static str,
        found: &Found,
        mut then: impl FnMut(&Case, &mut Search) -> Result<(), Error>,
    ) -> Result<Summary, Error> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for case in &found.cases {
            let needs = Needs::of(case.mode, &self.task);
            groups.entry(needs).or_default().push(case.clone());
        }
        let mut summary = Summary::empty(command);
        for (needs, cases) in groups {
            if summary.is_interrupted {
                break;
            }
            let build = needs.build(self.project, &self.args)?;
            match needs {
                Needs::Hunted { .. } => hunt::replay(self, &build, &cases, &mut summary)?,
                _ => self.in_lab_tests(&build, &cases, &mut summary)?,
            }
        }
        summary.errors = found.damaged.clone();
        // A hunted test has a row for each of its cases, and a lab test has one for all.
        let mut taken = Vec::new();
        for case in &found.cases {
            let is_its = |&row: &usize| {
                let search = &summary.rows[row].search;
                case.names(&search.binary, &search.title) && !taken.contains(&row)
            };
            match (0..summary.rows.len()).find(is_its) {
                Some(row) => {
                    taken.extend(case.mode.hunted.then_some(row));
                    let done = then(case, &mut summary.rows[row].search);
                    summary.errors.extend(done.err().map(|why| why.to_string()));
                }
                None if !summary.is_interrupted => summary.errors.push(not_replayed(case)),
                None => {}
            }
        }
        Ok(summary)
    }

    fn in_lab_tests(
        &mut self,
        build: &Build,
        cases: &[Case],
        summary: &mut Summary,
    ) -> Result<(), Error> {
        let args = locate::narrow(
            self.args.clone(),
            cases,
            self.project,
            build,
            &mut self.supervisor,
        )?;
        let folder = ReportFolder::create(&self.project.own_folder)?;
        let file = folder.path().join("cases.txt");
        let tokens = Vec::from_iter(cases.iter().map(|case| case.token.as_str()));
        fs::write(&file, tokens.join("\n")).map_err(Error::at("write", &file))?;
        let mut cargo = build.cargo_test(&args);
        cargo
            .env("LASTORDERS_REPLAY", &file)
            .envs(self.task.variables.iter().cloned());
        if let Some(Wide { runs, seed }) = self.task.verifies {
            cargo.envs(runs.map(|runs| ("LASTORDERS_RUNS", runs.to_string())));
            cargo.env("LASTORDERS_SEED", seed.to_string());
        }
        summary.add_replays(self.supervisor.run(cargo, folder, Show::ChosenTests)?);
        Ok(())
    }
}

fn not_replayed(case: &Case) -> String {
    let test = (case.test.as_ref()).map_or(String::new(), |test| format!(", from {test}"));
    format!(
        "no test replayed {}{test}. A token belongs to one test of one binary: check the commit \
         and the features, and that the test is not renamed, ignored or failing before its search",
        case.token
    )
}

fn keep_case(case: &Case, search: &mut Search, project: &Project) -> Result<(), Error> {
    let token = &case.token;
    if !is_faithful(search) {
        return Err(Error::CannotRun(format!(
            "{token} was not kept, since it does not replay faithfully. After a fix, use \
             `lastorders verify --keep`"
        )));
    }
    let own = search
        .findings
        .iter()
        .find(|finding| finding.token.as_ref() == Some(token));
    let comment = own.map_or("kept from a replay".into(), |finding| finding.heading());
    save(token, &comment, search, project)
}

/// Whether the lab had the code under control, and made all its runs.
pub(super) fn is_faithful(search: &Search) -> bool {
    let mut kinds = search.findings.iter().map(|finding| &*finding.kind);
    search.complete && !kinds.any(|kind| kind == "uncontrolled" || kind == "nondeterministic")
}

/// Adds `token` to the saved cases of the test that has made `search`.
pub(super) fn save(
    token: &str,
    comment: &str,
    search: &mut Search,
    project: &Project,
) -> Result<(), Error> {
    let file = &search.live.saved_file;
    let path = project.root.join(file);
    let is_there = saved::holds(&path, token);
    // It may have been saved as it was found, with a comment that no longer holds.
    if is_there && comment.starts_with(saved::FIXED) {
        saved::remove(&path, token).map_err(Error::at("write", &path))?;
    }
    saved::append(&path, token, comment).map_err(Error::at("write", &path))?;
    let verb = if is_there { "already in" } else { "kept in" };
    search.live.search.notes.push(format!("{verb} {file}"));
    Ok(())
}
