//! Builds the test binaries, and lists the tests that the user chose.
//!
//! Cargo gives each binary a folder and variables by rules of its own. So it is told to run them
//! through this command, which only records how each would have been started.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::project::build::Build;
use crate::project::cargo::{Project, output};
use crate::project::cargo_args::CargoArgs;
use crate::project::error::Error;
use crate::project::reports::ReportFolder;
use crate::project::supervise::Supervisor;

const RECORD: &str = "LASTORDERS_BINARIES";
/// Only a binary that links the lab holds this text.
const MARK_OF_THE_LAB: &[u8] = b"LASTORDERS_HUNT";

#[derive(Serialize, Deserialize)]
pub(super) struct Binary {
    path: PathBuf,
    /// The filters, and the user's options for the harness.
    args: Vec<OsString>,
    folder: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl Binary {
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.current_dir(&self.folder).stdin(Stdio::null());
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

    pub(super) fn package(&self) -> Option<String> {
        let (_, name) = (self.variables.iter()).find(|(key, _)| key == "CARGO_PKG_NAME")?;
        Some(name.to_string_lossy().into())
    }

    /// Any other has no test for us, and may have a harness that ignores `--list`.
    fn links_the_lab(&self) -> Result<bool, Error> {
        let bytes = fs::read(&self.path).map_err(Error::at("read", &self.path))?;
        Ok(memchr::memmem::find(&bytes, MARK_OF_THE_LAB).is_some())
    }

    fn list(&self, more: &[&str]) -> Result<Vec<String>, Error> {
        let mut command = self.command();
        let args = self.args.iter().filter(|arg| *arg != "--list");
        command.arg("--list").args(more).args(args);
        let said = output(command, "list its tests")?;
        let said = String::from_utf8_lossy(&said);
        let names = said.lines().filter_map(|line| line.strip_suffix(": test"));
        Ok(names.map(Into::into).collect())
    }
}

pub(super) struct Test {
    pub(super) binary: Arc<Binary>,
    pub(super) name: String,
}

#[derive(Default)]
pub(super) struct Chosen {
    pub(super) tests: Vec<Test>,
    pub(super) ignored: u64,
}

pub(super) fn build_and_list(
    project: &Project,
    build: &Build,
    args: &CargoArgs,
    supervisor: &mut Supervisor,
) -> Result<Chosen, Error> {
    let mut chosen = Chosen::default();
    for binary in build_binaries(project, build, args, supervisor)? {
        if !binary.links_the_lab()? {
            continue;
        }
        let mut names = binary.list(&[])?;
        let wants_ignored = |arg: &OsString| arg == "--ignored" || arg == "--include-ignored";
        if !binary.args.iter().any(wants_ignored) {
            let ignored = binary.list(&["--ignored"])?;
            names.retain(|name| !ignored.contains(name));
            chosen.ignored += ignored.len() as u64;
        }
        let binary = Arc::new(binary);
        chosen.tests.extend(names.into_iter().map(|name| Test {
            binary: binary.clone(),
            name,
        }));
    }
    Ok(chosen)
}

fn build_binaries(
    project: &Project,
    build: &Build,
    args: &CargoArgs,
    supervisor: &mut Supervisor,
) -> Result<Vec<Binary>, Error> {
    // Only its owner can read it, which matters since variables may hold secrets.
    let record = NamedTempFile::new_in(&project.own_folder);
    let record = record.map_err(Error::at("write in", &project.own_folder))?;
    let target = project.compiler.target.to_uppercase();
    let runner = format!("CARGO_TARGET_{}_RUNNER", target.replace(['-', '.'], "_"));
    // Cargo splits the value at spaces, which our own path may have.
    let ourselves = format!("/proc/{}/exe record-binary --", std::process::id());
    let mut cargo = build.cargo_test(args);
    cargo.env(RECORD, record.path()).env(&runner, ourselves);
    let ended = supervisor.prepare(cargo, ReportFolder::create(&project.own_folder)?)?;
    if let status @ 1.. = ended.status {
        return Err(Error::Cargo { status });
    }

    let bytes = fs::read(record.path()).map_err(Error::at("read", record.path()))?;
    let binaries = serde_json::Deserializer::from_slice(&bytes).into_iter();
    let mut binaries: Vec<Binary> = (binaries.collect::<Result<_, _>>())
        .map_err(|why| Error::at("read", record.path())(why.into()))?;
    let is_ours = |name: &OsStr| name == RECORD || *name == *runner || name == "LASTORDERS_REPORT";
    for binary in &mut binaries {
        binary.variables.retain(|(name, _)| !is_ours(name));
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
        };
        let mut file = OpenOptions::new().append(true).open(&record)?;
        file.write_all(&serde_json::to_vec(&binary)?)
    };
    append().map_err(Error::at("write", record.as_ref()))?;
    Ok(0)
}
