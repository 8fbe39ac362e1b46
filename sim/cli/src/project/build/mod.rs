//! The three ways in which we have cargo build a project. None disturbs its ordinary build.

mod atomics;
mod hunted;
mod tokio_copy;
mod wrapper;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

pub(super) use self::hunted::unhooked_tokios;
pub(super) use self::wrapper::wrap_rustc;
use super::cargo::{Project, cargo};
use super::cargo_args::CargoArgs;
use super::error::Error;
use super::flags::{SEPARATOR, has_tokio_flag};
use super::options::EnvOptions;
use super::text::printable;

/// A search spends most of its time in these.
const OPTIMISED: &str =
    "lastorders lastorders-engine lastorders-os lastorders-format tokio tracing tracing-core";

#[derive(Default)]
pub(super) struct Build {
    variables: BTreeMap<&'static str, OsString>,
    /// Unless the project's own build serves.
    folder: Option<PathBuf>,
    /// Naming it keeps the flags off build scripts and macros.
    target: Option<String>,
    /// Options for cargo.
    options: Vec<OsString>,
    /// How this build differs from the project's, where the user would want to know.
    pub(super) notices: Vec<String>,
}

impl Build {
    /// The project as it is, with the tokio flag.
    pub(super) fn plain(project: &Project) -> Self {
        match has_tokio_flag(&project.compiler.flags) {
            true => Self::default(),
            false => Self::separate(project, "", with_tokio_flag(project), &[]),
        }
    }

    /// An instrumented build that is fit to search in. Unoptimised, each atomic operation costs microseconds.
    pub(super) fn parallel(project: &Project, args: &CargoArgs) -> Result<Self, Error> {
        let mut build = Self::instrumented(project)?;
        if build.target.is_some() {
            build.optimise_the_lab();
            build.keep_line_tables(args);
            build.variables.insert("LASTORDERS_OPTIMISED", "1".into());
        }
        Ok(build)
    }

    /// The plain build, with every atomic operation shown to the lab if the target allows.
    pub(super) fn instrumented(project: &Project) -> Result<Self, Error> {
        if !atomics::is_possible(project) {
            let mut build = Self::plain(project);
            build.notify(atomics::IMPOSSIBLE.into());
            return Ok(build);
        }
        let instrumentation = atomics::prepare(project)?;
        let flags = with_tokio_flag(project);
        let mut build = Self::separate(project, "parallel", flags, &instrumentation.flags);
        build.variables.extend(instrumentation.doctest_variables);
        build.name_target(project)?;
        Ok(build)
    }

    /// A change of flags makes cargo rebuild everything, so each set of them gets a folder.
    fn separate(
        project: &Project,
        name: &str,
        mut flags: Vec<String>,
        more_flags: &[String],
    ) -> Self {
        // They are there already after `lastorders env`.
        flags.retain(|flag| !more_flags.contains(flag));
        flags.extend_from_slice(more_flags);
        // This variable wins over every other source of flags.
        let flags = ("CARGO_ENCODED_RUSTFLAGS", flags.join(SEPARATOR).into());
        let mut variables = BTreeMap::from([flags]);
        if project.build_folder != project.own_folder {
            let folder = project.build_folder.join(name);
            variables.insert("CARGO_BUILD_BUILD_DIR", folder.into());
        }
        Self {
            variables,
            folder: Some(project.own_folder.join(name)),
            ..Self::default()
        }
    }

    fn configure(&mut self, setting: String) {
        self.options.extend(["--config".into(), setting.into()]);
    }

    fn optimise_the_lab(&mut self) {
        for name in OPTIMISED.split(' ') {
            self.configure(format!("profile.dev.package.{name}.opt-level=1"));
            self.configure(format!("profile.dev.package.{name}.incremental=false"));
        }
    }

    /// Wait sites need file and line, and any more slows the link and each report.
    fn keep_line_tables(&mut self, args: &CargoArgs) {
        let profile = profile(args);
        self.configure(format!("profile.{profile}.debug='line-tables-only'"));
        self.configure(format!("profile.{profile}.strip=false"));
    }

    fn name_target(&mut self, project: &Project) -> Result<(), Error> {
        if project.has_several_targets {
            let why = "this build is for one target; choose it with --target";
            return Err(Error::CannotRun(why.into()));
        }
        self.target = Some(project.compiler.target.clone());
        Ok(())
    }

    pub(super) fn notify(&mut self, notice: String) {
        let _ = writeln!(io::stderr(), "lastorders: {}", printable(&notice));
        self.notices.push(notice);
    }

    pub(super) fn cargo_test(&self, args: &CargoArgs) -> Command {
        let mut command = cargo("test");
        let mut args = args.clone().with("--no-fail-fast");
        if let Some(folder) = &self.folder {
            command.arg("--target-dir").arg(folder);
            args = args.without("--target-dir");
        }
        if let Some(target) = &self.target {
            command.args(["--target", target]);
            args = args.without("--target");
        }
        let mut words = args.words();
        // Ours come last, since the last `--config` wins.
        let end = words.len() - args.harness.len() - 1;
        words.splice(end..end, self.options.iter().cloned());
        // Left over in a shell, it would make every search skip.
        command.env_remove("LASTORDERS_REPLAY");
        command.env_remove("LASTORDERS_VERIFY");
        command.envs(&self.variables).args(words);
        command
    }
}

fn with_tokio_flag(project: &Project) -> Vec<String> {
    let mut flags = project.compiler.flags.clone();
    if !has_tokio_flag(&flags) {
        flags.extend(["--cfg".into(), "tokio_unstable".into()]);
    }
    flags
}

/// The profile that cargo builds the tests with, quoted as a key.
fn profile(args: &CargoArgs) -> toml::Value {
    match args.only("--profile").nth(1) {
        Some(name) => (*name.to_string_lossy()).into(),
        None if args.has("-r --release") => "release".into(),
        None => "test".into(),
    }
}

/// `lastorders env`.
pub(super) fn print_variables(options: &EnvOptions) -> Result<u8, Error> {
    let build = Build::instrumented(&Project::find(&CargoArgs::new(&options.cargo))?)?;
    let mut variables = build.variables;
    variables.insert("LASTORDERS_PARALLEL", "1".into());
    variables.extend((build.folder).map(|folder| ("CARGO_TARGET_DIR", folder.into())));
    variables.extend((build.target).map(|target| ("CARGO_BUILD_TARGET", target.into())));
    let export = |(name, value): (&&str, &OsString)| {
        let value = value.to_string_lossy().replace('\'', r"'\''");
        format!("export {name}='{value}'\n")
    };
    let text: String = variables.iter().map(export).collect();
    let written = io::stdout().write_all(text.as_bytes());
    written.map_err(Error::at("write to", "standard output".as_ref()))?;
    Ok(0)
}
