//! Builds the test binaries, and learns how cargo would start each.
//!
//! Cargo gives each binary a folder and variables by rules of its own. So it is told to run them
//! through this command, which only records that.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::project::build::Build;
use crate::project::cargo::Project;
use crate::project::cargo_args::{CargoArgs, threads_asked_for};
use crate::project::cargo_config::CargoConfig;
use crate::project::error::Error;
use crate::project::reports::ReportFolder;
use crate::project::supervise::Supervisor;

const RECORD: &str = "LASTORDERS_BINARIES";
/// Only a binary that links libtest has the name of this variable in it.
const MARK_OF_LIBTEST: &[u8] = b"RUST_TEST_SHUFFLE_SEED";
const MARK_OF_INSTRUMENTATION: &[u8] = b"__tsan_atomic";
/// Without it, insta starts `cargo metadata` in every run.
const INSTA_ROOT: &str = "INSTA_WORKSPACE_ROOT";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Binary {
    pub(super) path: PathBuf,
    /// The filters, and the user's options for the harness.
    pub(super) args: Vec<OsString>,
    folder: PathBuf,
    variables: Vec<(OsString, OsString)>,
    /// The user's own, which comes before the path.
    runner: Vec<OsString>,
    pub(super) is_libtest: bool,
    /// A macro crate's tests are built for the compiler, and so are not.
    pub(super) is_instrumented: bool,
}

impl Binary {
    pub(super) fn command(&self) -> Command {
        let mut words = self
            .runner
            .iter()
            .map(AsRef::as_ref)
            .chain([self.path.as_os_str()]);
        let mut command = Command::new(words.next().expect("the path is among them"));
        command
            .args(words)
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command.env_clear().envs(self.variables.iter().cloned());
        command
    }

    /// Without its hash, as the lab names it.
    pub(super) fn name(&self) -> String {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy();
        file.rsplit_once('-')
            .map_or(&*file, |(name, _)| name)
            .into()
    }

    pub(super) fn variable(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.variables.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    pub(super) fn package(&self) -> Option<String> {
        Some(self.variable("CARGO_PKG_NAME")?.to_string_lossy().into())
    }

    /// How many of its tests run at once, if the user has said.
    pub(super) fn threads(&self) -> Option<usize> {
        threads_asked_for(&self.args, self.variable("RUST_TEST_THREADS"))
    }
}

/// `cargo test` builds the examples too, and a test may run one.
fn build_examples(
    project: &Project,
    build: &Build,
    args: &CargoArgs,
    supervisor: &mut Supervisor,
) -> Result<(), Error> {
    let mut targets = project.packages.iter().flat_map(|package| &package.targets);
    if args.chooses_targets() || !targets.any(|target| target.is_example()) {
        return Ok(());
    }
    let cargo = build.cargo_test(&args.clone().without("--no-run").with("--no-run"));
    let ended = supervisor.prepare(cargo, ReportFolder::create(&project.own_folder)?)?;
    match ended.status {
        0 => Ok(()),
        status => Err(Error::Cargo { status }),
    }
}

pub(super) fn build(
    project: &Project,
    build: &Build,
    args: &CargoArgs,
    supervisor: &mut Supervisor,
) -> Result<Vec<Binary>, Error> {
    build_examples(project, build, args, supervisor)?;
    let args = &super::with_test_targets(args.clone());
    let runner = CargoConfig::read(project, args)?.runner;
    // Only its owner can read it, which matters since variables may hold secrets.
    let record = NamedTempFile::new_in(&project.own_folder);
    let record = record.map_err(Error::at("write in", &project.own_folder))?;
    let ourselves = format!("/proc/{}/exe", std::process::id());
    let target = toml::Value::from(&*project.compiler.target);
    // Cargo would join a list to the user's own. It splits a string at spaces, which our path may have.
    let setting = format!("target.{target}.runner='{ourselves} record-binary --'");
    let variable = project
        .compiler
        .target
        .to_uppercase()
        .replace(['-', '.'], "_");
    let variable = format!("CARGO_TARGET_{variable}_RUNNER");
    let gives_a_runner = |option: &OsString| option.to_string_lossy().contains("runner");
    let mut cargo = match args.only("--config").any(gives_a_runner) {
        true => build.cargo_test(&args.clone().with_value("--config", &setting)),
        false => build.cargo_test(args),
    };
    cargo.env(RECORD, record.path());
    cargo.env(&variable, format!("{ourselves} record-binary --"));
    // These are for the build. A test that starts cargo must not see them.
    let mut ours = Vec::from_iter(cargo.get_envs().map(|(name, _)| name.to_owned()));
    ours.push("LASTORDERS_REPORT".into());
    let ended = supervisor.prepare(cargo, ReportFolder::create(&project.own_folder)?)?;
    if let status @ 1.. = ended.status {
        return Err(Error::Cargo { status });
    }

    let bytes = fs::read(record.path()).map_err(Error::at("read", record.path()))?;
    let binaries = serde_json::Deserializer::from_slice(&bytes).into_iter();
    let mut binaries: Vec<Binary> = (binaries.collect::<Result<_, _>>())
        .map_err(|why| Error::at("read", record.path())(why.into()))?;
    for binary in &mut binaries {
        binary.variables.retain(|(name, _)| !ours.contains(name));
        binary
            .variables
            .extend(env::vars_os().filter(|(name, _)| ours.contains(name)));
        if binary.variable(INSTA_ROOT).is_none() {
            binary
                .variables
                .push((INSTA_ROOT.into(), project.root.clone().into()));
        }
        binary.runner = runner.clone();
        let bytes = fs::read(&binary.path).map_err(Error::at("read", &binary.path))?;
        binary.is_libtest = memmem::find(&bytes, MARK_OF_LIBTEST).is_some();
        binary.is_instrumented = memmem::find(&bytes, MARK_OF_INSTRUMENTATION).is_some();
    }
    Ok(binaries)
}

/// Runs in place of the test binary that `command` starts with.
pub(in crate::project) fn record_binary(command: &[OsString]) -> Result<u8, Error> {
    let (Some(record), [path, args @ ..]) = (env::var_os(RECORD), command) else {
        return Err(Error::CannotRun("only `hunt` calls this".into()));
    };
    let append = || {
        let binary = Binary {
            path: path.into(),
            args: args.into(),
            folder: env::current_dir()?,
            variables: env::vars_os().collect(),
            ..Binary::default()
        };
        let mut file = OpenOptions::new().append(true).open(&record)?;
        file.write_all(&serde_json::to_vec(&binary)?)
    };
    append().map_err(Error::at("write", record.as_ref()))?;
    Ok(0)
}
