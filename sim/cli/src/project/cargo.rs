//! The user's workspace, and the `cargo test` commands that build it with the tokio flag.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::cargo_args::CargoArgs;
use super::error::Error;
use super::flags;

/// Under the project's target folder. It holds our files, and the build if its flags differ.
const FOLDER: &str = "lastorders";
const SETTING: &str = "--config -Z --offline";

#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    target_directory: PathBuf,
    build_directory: Option<PathBuf>,
    workspace_members: Vec<String>,
    #[serde(default)]
    workspace_default_members: Vec<String>,
}

pub(super) struct Project {
    pub(super) root: PathBuf,
    pub(super) own_folder: PathBuf,
    /// A plain `cargo test` here leaves out some packages.
    pub(super) has_other_packages: bool,
    /// Unless the project has the flag already.
    separate_build: Option<SeparateBuild>,
}

struct SeparateBuild {
    flags: String,
    /// Where cargo keeps intermediate files, which may be outside the target folder.
    build_folder: PathBuf,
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
        let own_folder = (asked.as_ref().unwrap_or(&metadata.target_directory)).join(FOLDER);
        let build_folder = (metadata.build_directory)
            .filter(|folder| *folder != metadata.target_directory)
            .map_or(own_folder.clone(), |folder| folder.join(FOLDER));

        let mut flags = own_flags(args, own_folder.join("flags"))?;
        let separate_build = (!flags::has_tokio_flag(&flags)).then(|| {
            flags.extend(["--cfg".into(), "tokio_unstable".into()]);
            SeparateBuild {
                flags: flags.join(flags::SEPARATOR),
                build_folder,
            }
        });
        Ok(Self {
            root: metadata.workspace_root,
            own_folder,
            has_other_packages: metadata.workspace_members.len()
                > metadata.workspace_default_members.len(),
            separate_build,
        })
    }

    pub(super) fn cargo_test(&self, args: &CargoArgs) -> Command {
        let mut command = cargo("test");
        let mut args = args.clone().with("--no-fail-fast");
        if let Some(build) = &self.separate_build {
            // This variable wins over every other source of flags.
            command.env("CARGO_ENCODED_RUSTFLAGS", &build.flags);
            if build.build_folder != self.own_folder {
                command.env("CARGO_BUILD_BUILD_DIR", &build.build_folder);
            }
            command.arg("--target-dir").arg(&self.own_folder);
            args = args.without("--target-dir");
        }
        // Left over in a shell, it would make every search skip.
        command.env_remove("LASTORDERS_REPLAY").args(args.words());
        command
    }
}

fn own_flags(args: &CargoArgs, folder: PathBuf) -> Result<Vec<String>, Error> {
    let mut command = cargo("check");
    command.arg("--message-format=json-render-diagnostics");
    command.args(args.only(SETTING).chain(args.only("--target")));
    command.args(flags::write_probe(&folder)?);
    let mut lists = flags::from_messages(&output(command, "work out the project's rustflags")?);
    lists.dedup();
    let why = match <[_; 1]>::try_from(lists) {
        Ok([flags]) => return Ok(flags),
        Err(lists) if lists.is_empty() => "cargo did not say which rustflags the project has",
        Err(_) => "the targets have different rustflags; choose one with --target",
    };
    Err(Error::CannotRun(why.into()))
}

fn cargo(subcommand: &str) -> Command {
    // Under `cargo +toolchain lastorders`, this is that toolchain's cargo.
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or(OsString::from("cargo")));
    command.arg(subcommand).stdin(Stdio::null());
    command
}

fn output(mut command: Command, purpose: &str) -> Result<Vec<u8>, Error> {
    let output = command.env("CARGO_TERM_COLOR", "never").output();
    let output = output.map_err(Error::at("run", command.get_program().as_ref()))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Error::CannotRun(format!("cargo cannot {purpose}:\n{said}")))
}
