//! A hunt's build: the project's own, with its atomic operations shown and hooks in its tokio.

use std::path::PathBuf;

use super::{Build, atomics, profile, wrapper};
use crate::project::cargo::Project;
use crate::project::cargo_args::CargoArgs;
use crate::project::cargo_config::CargoConfig;
use crate::project::error::Error;
use crate::project::flags::has_tokio_flag;
use crate::project::lockfile;

impl Build {
    pub(in crate::project) fn hunted(
        project: &Project,
        args: &CargoArgs,
        instrumented: bool,
    ) -> Result<Self, Error> {
        let target = &project.compiler.target;
        if !target.ends_with("-linux-gnu") || !target.starts_with(std::env::consts::ARCH) {
            let why = format!("hunt runs only this machine's Linux with glibc, and not {target}");
            return Err(Error::CannotRun(why));
        }
        let flags = project.compiler.flags.clone();
        if flags.iter().any(|flag| flag.contains("+crt-static")) {
            let why =
                "hunt preloads a library, which a test that is built with +crt-static ignores";
            return Err(Error::CannotRun(why.into()));
        }
        let mut build = if instrumented && atomics::is_possible(project) {
            let instrumentation = atomics::prepare(project)?;
            // With that flag, `test --parallel` has the same ones, and shares what it can.
            let folder = match has_tokio_flag(&flags) {
                true => "parallel",
                false => "hunt",
            };
            let mut build = Self::separate(project, folder, flags, &instrumentation.flags);
            build.variables.extend(instrumentation.doctest_variables);
            build
        } else {
            Self::separate(project, "hunt", flags, &[])
        };
        if instrumented && !atomics::is_possible(project) {
            build.notify(atomics::IMPOSSIBLE.into());
        }
        build.name_target(project)?;
        build.keep_line_tables(args);

        let users = CargoConfig::read(project, args)?.rustc_wrapper;
        (build.variables).extend(wrapper::install(&marks(project), users)?);
        let units = wrapper::codegen_units();
        for package in wrapper::PACKAGES {
            let profile = profile(args);
            build.configure(format!(
                "profile.{profile}.package.{package}.codegen-units={units}"
            ));
        }
        Ok(build)
    }
}

/// Where the wrapper leaves its marks.
fn marks(project: &Project) -> PathBuf {
    project.own_folder.join("wrapper")
}

/// The releases of tokio that the project has, and that were built without the hooks.
pub(in crate::project) fn unhooked_tokios(project: &Project) -> Vec<String> {
    let packages = lockfile::read(&project.root)
        .unwrap_or_default()
        .into_iter();
    let versions = packages
        .filter(|package| package.name == "tokio")
        .map(|tokio| tokio.version);
    versions
        .filter(|version| wrapper::unhooked_mark(&marks(project), version).exists())
        .collect()
}
