//! `--changed`: the packages that some changed files can affect. In doubt, that is all of them.

mod git;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cargo_metadata::{DependencyKind, Package};
use lastorders_format::saved;

use self::git::Difference;
use crate::project::cargo::Project;
use crate::project::error::Error;
use crate::project::lockfile::{self, Locked};

/// At the workspace's root, these steer every package's build.
const SHARED: [&str; 4] = [
    "Cargo.toml",
    ".cargo",
    "rust-toolchain",
    "rust-toolchain.toml",
];
/// In a package, these are no part of what others depend on.
const PRIVATE: [&str; 3] = ["tests", "benches", "examples"];
const PROSE: [&str; 3] = ["md", "rst", "adoc"];
const PAPERWORK: [&str; 7] = [
    "README",
    "CHANGELOG",
    "LICENSE",
    "COPYING",
    "CODEOWNERS",
    ".github",
    ".gitignore",
];
const NAMES_SHOWN: usize = 8;

pub(super) struct Affected {
    pub(super) packages: BTreeSet<String>,
    /// For the user: what is hunted, and why.
    pub(super) notice: String,
}

#[derive(Default)]
struct Touched {
    /// Packages whose own tests may have changed, and nothing else.
    tests: BTreeSet<String>,
    /// Packages, of the workspace or not, whose users may notice.
    code: BTreeSet<String>,
}

/// `ours` are files and folders that the command itself writes.
pub(super) fn since(revision: &str, project: &Project, ours: &[&Path]) -> Result<Affected, Error> {
    let root = real(&project.root);
    let difference = Difference::since(revision, &root)?;
    let lock = root.join(lockfile::NAME);
    let locked = lockfile::read(&root);
    let mut ours = Vec::from_iter(ours.iter().map(|path| real(path)));
    ours.extend(
        [&project.own_folder, &project.build_folder].map(|own| real(&own.with_file_name(""))),
    );
    ours.retain(|path| !root.starts_with(path));

    let mut files = difference.untracked()?;
    // Cargo makes one for a project that commits none.
    files.retain(|file| *file != lock);
    files.extend(difference.tracked()?);
    files.retain(|file| !ours.iter().any(|own| file.starts_with(own)));

    let members = Vec::from_iter(project.packages.iter().map(Member::new));
    let mut touched = Touched::default();
    for file in files {
        let is_placed = if file == lock {
            let before = difference
                .before(&lock)
                .and_then(|text| lockfile::parse(&text));
            touched.add_relocked(before.as_deref(), locked.as_deref())
        } else {
            touched.add(&file, &root, &members)
        };
        if !is_placed {
            let file = file.strip_prefix(&root).unwrap_or(&file).display();
            return Ok(Affected {
                packages: members.iter().map(|member| member.name.into()).collect(),
                notice: format!(
                    "{file} has changed since {revision}, and can affect every package"
                ),
            });
        }
    }
    let packages = touched.with_users(&project.packages, &locked.unwrap_or_default());
    let mut names = Vec::from_iter(packages.iter().take(NAMES_SHOWN).cloned());
    if packages.len() > NAMES_SHOWN {
        names.push(format!("and {} more", packages.len() - NAMES_SHOWN));
    }
    let names = match packages.len() {
        0 => "no package".into(),
        count => format!(
            "{count} of {} packages: {}",
            members.len(),
            names.join(", ")
        ),
    };
    let notice = format!("the changes since {revision} affect {names}");
    Ok(Affected { packages, notice })
}

/// Git gives paths with no link in them.
fn real(path: &Path) -> PathBuf {
    let real = fs::canonicalize(path).or_else(|_| std::path::absolute(path));
    real.unwrap_or_else(|_| path.into())
}

struct Member<'a> {
    name: &'a str,
    folder: PathBuf,
    /// The folders of targets that lie outside its own.
    elsewhere: Vec<PathBuf>,
}

impl<'a> Member<'a> {
    fn new(package: &'a Package) -> Self {
        let folder = real(package.manifest_path.with_file_name("").as_ref());
        let targets = package.targets.iter();
        let folders = targets.map(|target| real(target.src_path.as_ref()).with_file_name(""));
        Self {
            name: &package.name,
            elsewhere: folders
                .filter(|other| !other.starts_with(&folder))
                .collect(),
            folder,
        }
    }
}

fn starts_with_any(path: &Path, folder: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| path.starts_with(folder.join(name)))
}

fn is_paperwork(file: &Path, root: &Path) -> bool {
    let common = root.ancestors().find(|folder| file.starts_with(folder));
    let path = common
        .and_then(|folder| file.strip_prefix(folder).ok())
        .unwrap_or(file);
    let is_named = |part: &std::ffi::OsStr| {
        let part = part.to_string_lossy();
        PAPERWORK.iter().any(|name| part.starts_with(name))
    };
    let extension = file.extension().unwrap_or_default();
    PROSE.iter().any(|kind| extension == *kind) || path.iter().any(is_named)
}

impl Touched {
    /// Returns false if the file could affect any package.
    fn add(&mut self, file: &Path, root: &Path, members: &[Member<'_>]) -> bool {
        if starts_with_any(file, root, &SHARED) {
            return false;
        }
        let cases =
            |member: &&Member<'_>| file.starts_with(root.join(saved::FOLDER).join(member.name));
        if let Some(member) = members.iter().find(cases) {
            self.tests.insert(member.name.into());
            return true;
        }
        // A submodule changes as a whole.
        let borrowers = members.iter().filter(|member| {
            member.folder.starts_with(file)
                || member.elsewhere.iter().any(|own| file.starts_with(own))
        });
        self.code.extend(borrowers.map(|member| member.name.into()));

        let owners = members
            .iter()
            .filter(|member| file.starts_with(&member.folder));
        let Some(owner) = owners.max_by_key(|member| member.folder.as_os_str().len()) else {
            return is_paperwork(file, root);
        };
        let mut between = file
            .ancestors()
            .take_while(|folder| *folder != owner.folder);
        if starts_with_any(file, &owner.folder, &PRIVATE) {
            self.tests.insert(owner.name.into());
        } else if between.any(|folder| folder.join("Cargo.toml").exists()) {
            // It is in a package outside the workspace, which any member may reach through a patch.
            return false;
        } else {
            self.code.insert(owner.name.into());
        }
        true
    }

    /// Returns false if the two lockfiles cannot be compared.
    fn add_relocked(&mut self, before: Option<&[Locked]>, now: Option<&[Locked]>) -> bool {
        let (Some(before), Some(now)) = (before, now) else {
            return false;
        };
        let changed = now.iter().filter(|package| !before.contains(package));
        self.code
            .extend(changed.map(|package| package.name.clone()));
        true
    }

    /// The members among these, and those that depend on one, however indirectly.
    fn with_users(mut self, members: &[Package], locked: &[Locked]) -> BTreeSet<String> {
        let is_member = |name: &str| members.iter().any(|member| member.name == name);
        let mut pending = Vec::from_iter(self.code.iter().cloned());
        while let Some(used) = pending.pop() {
            // The lockfile does not tell a member's dev-dependencies from its others.
            let is_foreign =
                |package: &&Locked| package.source.is_some() || !is_member(&package.name);
            let foreign = locked
                .iter()
                .filter(|package| package.uses(&used))
                .filter(is_foreign);
            let mut users = Vec::from_iter(foreign.map(|package| package.name.clone()));
            for member in members {
                for dependency in member.dependencies.iter().filter(|each| each.name == used) {
                    if dependency.kind == DependencyKind::Development {
                        self.tests.insert(member.name.to_string());
                    } else {
                        users.push(member.name.to_string());
                    }
                }
            }
            pending.extend(
                users
                    .into_iter()
                    .filter(|user| self.code.insert(user.clone())),
            );
        }
        let all = self.code.into_iter().chain(self.tests);
        all.filter(|name| is_member(name)).collect()
    }
}
