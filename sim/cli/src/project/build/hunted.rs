//! The build in which every `#[tokio::test]` runs under the lab, with no edit to the user's files.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use lastorders_format::hash::{fold, hash};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::mirror::Mirror;
use super::{Build, atomics, carried, graft, manifest};
use crate::project::cargo::{Metadata, Package, Project, SETTING, cargo, output};
use crate::project::cargo_args::CargoArgs;
use crate::project::error::Error;
use crate::project::files;

const LOCKFILE_OPTIONS: &str = "--manifest-path --lockfile-path --locked --frozen";

impl Build {
    pub(in crate::project) fn hunted(
        project: &Project,
        args: &CargoArgs,
        instrumented: bool,
    ) -> Result<Self, Error> {
        if !cfg!(target_os = "linux") {
            return Err(Error::CannotRun("hunt runs only on Linux".into()));
        }
        // Our flag and features may wake a lint that the project denies.
        let mut flags = vec!["--cap-lints=allow".to_owned()];
        let is_possible = atomics::is_possible(project);
        if instrumented && is_possible {
            flags.extend(atomics::prepare(project)?.flags);
        }
        let mut build = Self::separate(project, "hunt", &flags);
        build.name_target(project)?;
        if instrumented && !is_possible {
            build.notify(atomics::IMPOSSIBLE.into());
        }

        let site = Site::new(project, args)?;
        let _alone = files::lock(&site.shared)?;
        let stand_in = site.prepare()?;
        if let Some(notice) = site.newer_tokio() {
            build.notify(notice);
        }
        build.displaced = LOCKFILE_OPTIONS;
        build.options = site.lockfile_options(&site.chosen_manifest()?);
        for setting in profile_settings(args).into_iter().chain([patch(&stand_in)]) {
            build.configure(setting);
        }
        build.optimise_the_lab();
        Ok(build)
    }
}

fn profile_settings(args: &CargoArgs) -> [String; 2] {
    let profile = match args.only("--profile").nth(1) {
        Some(name) => name.to_string_lossy(),
        None if args.has("-r --release") => "release".into(),
        None => "test".into(),
    };
    let profile = Value::from(&*profile);
    // Wait sites need file and line, and any more slows the link and each fork.
    [
        format!("profile.{profile}.debug='line-tables-only'"),
        format!("profile.{profile}.strip=false"),
    ]
}

fn patch(stand_in: &Path) -> String {
    format!("patch.crates-io.tokio-macros.path={}", quoted(stand_in))
}

/// An older cargo warns of the setting, and ignores it.
fn reads_lockfile_setting(args: &CargoArgs) -> Result<bool, Error> {
    let said = output(cargo("--version"), "tell its version")?;
    let said = String::from_utf8_lossy(&said);
    let minor = said.split('.').nth(1).and_then(|minor| minor.parse().ok());
    Ok(minor.is_none_or(|minor: u32| minor >= 97) || said.contains("nightly") || args.has("-Z"))
}

fn quoted(path: &Path) -> Value {
    path.display().to_string().into()
}

/// What cargo last resolved for the mirror. It is only a cache, so one of another version is dropped.
#[derive(Serialize, Deserialize)]
struct Resolved {
    version: u32,
    /// A digest of all that the result depends on.
    inputs: u64,
    stand_in: PathBuf,
}

impl Resolved {
    const VERSION: u32 = 1;
}

/// Where one project's mirror is made.
struct Site<'a> {
    project: &'a Project,
    args: &'a CargoArgs,
    /// Projects with one target folder share what is here, and so its build.
    shared: PathBuf,
    own: PathBuf,
    mirror: Mirror,
    reads_lockfile_setting: bool,
}

impl<'a> Site<'a> {
    fn new(project: &'a Project, args: &'a CargoArgs) -> Result<Self, Error> {
        let shared = project.own_folder.join("hunt/sources");
        let root = project.root.as_os_str().as_encoded_bytes();
        let own = shared.join(format!("{:08x}", hash(root) as u32));
        Ok(Self {
            project,
            args,
            mirror: Mirror::new(project, own.join("mirror")),
            shared,
            own,
            reads_lockfile_setting: reads_lockfile_setting(args)?,
        })
    }

    /// Returns the folder of the stand-in for tokio-macros.
    fn prepare(&self) -> Result<PathBuf, Error> {
        self.mirror.refresh()?;
        let carried_lab = carried::unpack(&self.shared.join("lastorders"))?;
        let mut manifests = Vec::new();
        for original in &self.mirror.manifests {
            let manifest = manifest::mirrored(original, &self.mirror)?;
            manifests.push((self.mirror.image_of(original), manifest));
        }
        let lock = fs::read_to_string(&self.mirror.lockfile).unwrap_or_default();
        let settings = Vec::from_iter(self.args.only("--config"));
        let inputs = format!("{manifests:?} {settings:?} {lock} {}", graft::sources());
        let inputs = fold(carried::digest(), hash(inputs.as_bytes()));

        let record = self.own.join("resolved.json");
        let last = fs::read(&record).ok();
        let last = last.and_then(|bytes| serde_json::from_slice::<Resolved>(&bytes).ok());
        if let Some(last) = last.filter(|l| (l.version, l.inputs) == (Resolved::VERSION, inputs))
            && last.stand_in.exists()
        {
            return Ok(last.stand_in);
        }
        // An interruption from here on must not leave the old record standing.
        files::update(&record, "")?;
        let resolved = Resolved {
            version: Resolved::VERSION,
            inputs,
            stand_in: self.resolve(manifests, &lock, &carried_lab)?,
        };
        files::update(&record, serde_json::json!(resolved).to_string())?;
        Ok(resolved.stand_in)
    }

    /// Starts from the user's lockfile, so that cargo moves only the versions that it must.
    fn resolve(
        &self,
        mut manifests: Vec<(PathBuf, Table)>,
        lock: &str,
        carried_lab: &Path,
    ) -> Result<PathBuf, Error> {
        let write = |(path, table): &(PathBuf, Table)| files::update(path, table.to_string());
        files::update(&self.mirror.image_of(&self.mirror.lockfile), lock)?;
        let mut lab = manifest::by_path(carried_lab);
        let dependencies = self.project.members.iter().flat_map(|m| &m.dependencies);
        if lock.contains("lastorders") || { dependencies }.any(|d| d.name.contains("lastorders")) {
            manifests.iter().try_for_each(write)?;
            if let Some(own) = self.packages(None)?.iter().find(|p| p.name == "lastorders") {
                lab = graft::dependency_on(own)?;
            }
        }
        let link = self.own.join("link");
        graft::write_link(&link, lab)?;
        for (_, manifest) in &mut manifests {
            manifest::add_for_tests(manifest, graft::LINK, &link);
        }
        manifests.iter().try_for_each(write)?;
        let stand_in = graft::write_stand_in(&self.shared, &self.packages(None)?)?;
        // The build would lock it too, but tell the user of packages that are not theirs.
        self.packages(Some(&stand_in))?;
        Ok(stand_in)
    }

    fn packages(&self, stand_in: Option<&Path>) -> Result<Vec<Package>, Error> {
        let mut command = cargo("metadata");
        command.args(["--filter-platform", &self.project.compiler.target]);
        command.args(self.args.only(SETTING));
        command.args(self.lockfile_options(&self.project.root.join("Cargo.toml")));
        if let Some(stand_in) = stand_in {
            command.args(["--config", &patch(stand_in)]);
        }
        let purpose = "add the lab and its tokio to a copy of the project";
        Ok(Metadata::read(command, purpose)?.packages)
    }

    /// The manifest that a plain `cargo test` would start from, which chooses the packages.
    fn chosen_manifest(&self) -> Result<PathBuf, Error> {
        let mut command = cargo("locate-project");
        command.arg("--message-format=plain");
        command.args(self.args.only("--manifest-path"));
        let said = output(command, "find the project")?;
        Ok(String::from_utf8_lossy(&said).trim_end_matches('\n').into())
    }

    /// Points cargo at the mirror's version of `manifest`, and at the mirror's lockfile.
    fn lockfile_options(&self, manifest: &Path) -> Vec<OsString> {
        let manifest = self.mirror.image_of(manifest);
        let mut options = vec!["--manifest-path".into(), manifest.into()];
        if self.args.has("--frozen") && !self.args.has("--offline") {
            options.push("--offline".into());
        }
        // The user's setting may name a lockfile of their own, which cargo would write to.
        if self.reads_lockfile_setting {
            let lockfile = quoted(&self.mirror.image_of(&self.mirror.lockfile));
            let setting = format!("resolver.lockfile-path={lockfile}");
            options.extend(["--config".into(), setting.into()]);
        }
        options
    }

    fn newer_tokio(&self) -> Option<String> {
        let ours = locked_tokio(&self.mirror.image_of(&self.mirror.lockfile))?;
        let dependencies = self.project.members.iter().flat_map(|m| &m.dependencies);
        let mut pins = dependencies.filter(|d| d.name == "tokio" && manifest::is_a_pin(&d.req));
        let theirs = locked_tokio(&self.mirror.lockfile);
        let theirs = theirs.or_else(|| Some(pins.next()?.req.trim_start_matches('=').into()))?;
        (theirs != ours).then(|| {
            format!(
                "for the lab's sake, this build alone uses tokio {ours} in place of {theirs}. \
                 Your Cargo.lock is unchanged"
            )
        })
    }
}

fn locked_tokio(lockfile: &Path) -> Option<String> {
    let lock = manifest::read(lockfile).ok()?;
    lock.get("package")?.as_array()?.iter().find_map(|package| {
        let text = |key| package.get(key).and_then(Value::as_str);
        let version = text("version").filter(|version| version.starts_with("1."))?;
        (text("name")? == "tokio").then(|| version.into())
    })
}
