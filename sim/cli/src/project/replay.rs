//! `lastorders replay`.

use std::collections::BTreeMap;
use std::fs;

use lastorders_format::plan::Mode;
use lastorders_format::saved;

use super::build::Build;
use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::error::{COULD_NOT_RUN, Error};
use super::hunt;
use super::locate;
use super::options::ReplayOptions;
use super::output::Publisher;
use super::paste::{self, Case};
use super::reports::{ReportFolder, Search};
use super::summary::Summary;
use super::supervise::{Show, Supervisor};

const STILL_FAILS: u8 = 1;

/// The build in which a token was made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Plain,
    Instrumented { optimised: bool },
    Hunted { instrumented: bool },
}

impl Needs {
    fn of(mode: Mode, options: &ReplayOptions) -> Self {
        match mode {
            // A run that is not parallel is the same in both builds, so it takes the usual one.
            Mode { hunted: true, .. } => Self::Hunted {
                instrumented: mode.instrumented || !mode.parallel && !options.uninstrumented,
            },
            Mode {
                instrumented: true, ..
            } => Self::Instrumented {
                optimised: mode.optimised,
            },
            _ => Self::Plain,
        }
    }
}

pub(super) fn run(options: &ReplayOptions) -> Result<u8, Error> {
    let found = paste::read(&options.sources)?;
    let args = CargoArgs::new(&options.cargo);
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for case in &found.cases {
        let needs = Needs::of(case.mode, options);
        groups.entry(needs).or_default().push(case.clone());
    }
    let mut supervisor = Supervisor::new(options.outputs.json)?;
    let mut summary = Summary::empty("replay");
    for (needs, cases) in groups {
        if summary.is_interrupted {
            break;
        }
        let build = match needs {
            Needs::Plain => Build::plain(&project),
            Needs::Instrumented { optimised: true } => Build::parallel(&project, &args)?,
            Needs::Instrumented { optimised: false } => Build::instrumented(&project)?,
            Needs::Hunted { instrumented } => {
                let build = Build::hunted(&project, &args, instrumented)?;
                hunt::replay(
                    &project,
                    &build,
                    &args,
                    &cases,
                    &mut supervisor,
                    &mut summary,
                )?;
                continue;
            }
        };
        let args = locate::narrow(args.clone(), &cases, &project, &build, &mut supervisor)?;
        let folder = ReportFolder::create(&project.own_folder)?;
        let file = folder.path().join("cases.txt");
        let tokens = Vec::from_iter(cases.iter().map(|case| case.token.as_str()));
        fs::write(&file, tokens.join("\n")).map_err(Error::at("write", &file))?;
        let mut cargo = build.cargo_test(&args);
        cargo.env("LASTORDERS_REPLAY", &file);
        summary.add_replays(supervisor.run(cargo, folder, Show::ChosenTests)?);
    }

    summary.errors = found.damaged;
    for case in &found.cases {
        let mut searches = summary.rows.iter_mut().map(|row| &mut row.search);
        match searches.find(|search| case.names(&search.binary, &search.title)) {
            Some(search) if options.keep => {
                let kept = keep_case(case, search, &project);
                summary.errors.extend(kept.err().map(|why| why.to_string()));
            }
            None if !summary.is_interrupted => summary.errors.push(not_replayed(case)),
            _ => {}
        }
    }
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
    publisher.publish(summary)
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
    let findings = || search.findings.iter();
    let is_erratic = findings().any(|f| f.kind == "uncontrolled" || f.kind == "nondeterministic");
    if is_erratic || !search.complete {
        return Err(Error::CannotRun(format!(
            "{token} was not kept, since it does not replay faithfully"
        )));
    }
    let own = findings().find(|finding| finding.token.as_ref() == Some(token));
    let comment = own.map_or("kept from a replay".into(), |finding| finding.heading());
    let file = &search.live.saved_file;
    let path = project.root.join(file);
    let verb = if saved::holds(&path, token) {
        "already in"
    } else {
        "kept in"
    };
    saved::append(&path, token, &comment).map_err(Error::at("write", &path))?;
    search.live.search.notes.push(format!("{verb} {file}"));
    Ok(())
}
