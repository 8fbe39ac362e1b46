//! The user's workspace, as cargo describes it.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use cargo_metadata::{Metadata, Package};

use super::cargo_args::CargoArgs;
use super::error::Error;
use super::flags::{self, Compiler};

/// Under the project's target folder. It holds our files, and each build whose flags differ.
const FOLDER: &str = "lastorders";
/// The user's options that every call of cargo needs.
const SETTING: &str = "--config -Z --offline";

pub(super) struct Project {
    pub(super) root: PathBuf,
    pub(super) own_folder: PathBuf,
    /// Where cargo keeps our intermediate files, which may be outside the target folder.
    pub(super) build_folder: PathBuf,
    /// A plain `cargo test` here leaves out some packages.
    pub(super) has_other_packages: bool,
    pub(super) compiler: Compiler,
    pub(super) has_several_targets: bool,
    /// The workspace's own.
    pub(super) packages: Vec<Package>,
    /// What its manifest has under `[workspace.metadata]`.
    pub(super) metadata: serde_json::Value,
}

impl Project {
    pub(super) fn find(args: &CargoArgs) -> Result<Self, Error> {
        let mut command = cargo("metadata");
        command.args(["--no-deps", "--format-version=1"]);
        command.args(args.only(SETTING).chain(args.only("--manifest-path")));
        let metadata: Metadata = serde_json::from_slice(&output(command, "read the project")?)
            .map_err(|why| Error::CannotRun(format!("cannot read cargo's metadata: {why}")))?;

        let asked = args.only("--target-dir").nth(1);
        let asked = asked.and_then(|folder| path::absolute(folder).ok());
        let own_folder = (asked.unwrap_or(metadata.target_directory.clone().into())).join(FOLDER);
        let build_folder = (metadata.build_directory)
            .filter(|folder| *folder != metadata.target_directory)
            .map_or(own_folder.clone(), |folder| folder.join(FOLDER).into());

        let mut compilers = compilers(args, own_folder.join("flags"))?;
        Ok(Self {
            root: metadata.workspace_root.into(),
            own_folder,
            build_folder,
            has_other_packages: metadata.workspace_members.len()
                > metadata.workspace_default_members.len(),
            has_several_targets: compilers.len() > 1,
            compiler: compilers.remove(0),
            packages: metadata.packages,
            metadata: metadata.workspace_metadata,
        })
    }
}

/// At least one, and all with the same flags.
fn compilers(args: &CargoArgs, folder: PathBuf) -> Result<Vec<Compiler>, Error> {
    let mut command = cargo("check");
    command.arg("--message-format=json-render-diagnostics");
    command.args(args.only(SETTING).chain(args.only("--target")));
    command.args(flags::write_probe(&folder)?);
    let all = flags::from_messages(&output(command, "work out the project's rustflags")?);
    let why = match all.first() {
        Some(first) if all.iter().all(|other| other.flags == first.flags) => return Ok(all),
        Some(_) => "the targets have different rustflags; choose one with --target",
        None => "cargo did not say which rustflags the project has",
    };
    Err(Error::CannotRun(why.into()))
}

pub(super) fn cargo(subcommand: &str) -> Command {
    // Under `cargo +toolchain lastorders`, this is that toolchain's cargo.
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or(OsString::from("cargo")));
    command.arg(subcommand).stdin(Stdio::null());
    command
}

pub(super) fn output(mut command: Command, purpose: &str) -> Result<Vec<u8>, Error> {
    let output = command.env("CARGO_TERM_COLOR", "never").output();
    let program = path::Path::new(command.get_program());
    let output = output.map_err(Error::at("run", program))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let name = program.file_stem().unwrap_or_default().display();
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Error::CannotRun(format!(
        "{name} cannot {purpose}:\n{said}"
    )))
}
