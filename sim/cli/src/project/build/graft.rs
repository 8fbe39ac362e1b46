//! The small crates that send every `#[tokio::test]` to the lab.
//!
//! A stand-in for tokio-macros re-exports the real macros, and replaces `test` with one that calls
//! the lab's. That names the lab through the link crate, which the mirror adds to every package.

use std::fs;
use std::path::{Path, PathBuf};

use toml::{Table, toml};

use super::manifest::{self, by_path};
use crate::project::cargo::Package;
use crate::project::error::Error;
use crate::project::files;

pub(super) const LINK: &str = "lastorders-hunt";
const LINK_SOURCE: &str = "pub use lastorders as lab;\npub use tokio_macros::native_test;\n";
const STAND_IN_SOURCE: &str = "pub use real::{test as native_test, *};\n\
    pub use redirect::{test, test as test_rt};\n";
const REDIRECT_SOURCE: &str = include_str!("redirect.rs.in");
const CRATES_IO: &str = "registry+https://github.com/rust-lang/crates.io-index";

/// `lab` says where the `lastorders` package comes from.
pub(super) fn write_link(folder: &Path, mut lab: Table) -> Result<(), Error> {
    lab.extend(toml! { features = ["hunt"] });
    let mut manifest = package(LINK, "0.0.0");
    manifest.extend(toml! {
        [workspace]
        [dependencies]
        lastorders = lab
        tokio-macros = "2"
    });
    write_crate(folder, &manifest, LINK_SOURCE)
}

/// The dependency that leads to a lab that the project has already. Two cannot share a program.
pub(super) fn dependency_on(lab: &Package) -> Result<Table, Error> {
    if !lab.features.contains_key("hunt") {
        return Err(Error::CannotRun(format!(
            "this project uses a lastorders {} that is too old for hunt; run `cargo update lastorders`",
            lab.version
        )));
    }
    let Some(source) = &lab.source else {
        return Ok(by_path(&lab.manifest_path.with_file_name("")));
    };
    let Some(address) = source.strip_prefix("git+") else {
        return Ok(toml! { version = (lab.version.clone()) });
    };
    let address = address.split('#').next().unwrap_or(address);
    let (address, query) = address.split_once('?').unwrap_or((address, ""));
    let mut dependency = toml! { git = address };
    if let Some((kind, name)) = query.split_once('=') {
        dependency.insert(kind.into(), name.replace("%2F", "/").into());
    }
    Ok(dependency)
}

/// Writes the stand-in for the tokio-macros among `packages`, and returns its folder.
pub(super) fn write_stand_in(parent: &Path, packages: &[Package]) -> Result<PathBuf, Error> {
    let is_it = |p: &&Package| p.name == "tokio-macros" && p.version.starts_with("2.");
    let real = match Vec::from_iter(packages.iter().filter(is_it))[..] {
        [real] if real.source.as_deref() == Some(CRATES_IO) => real,
        _ => {
            let why = "hunt replaces the tokio-macros of crates.io, and this project has another";
            return Err(Error::CannotRun(why.into()));
        }
    };
    let folder = parent.join(format!("tokio-macros-{}", real.version));

    // Cargo lets no package depend on the one that it patches, so the real one gets a new name.
    let mut renamed = manifest::read(&real.manifest_path)?;
    renamed.retain(|key, _| key == "package" || key == "dependencies");
    renamed["package"]["name"] = "real-tokio-macros".into();
    renamed.extend(toml! { lib.proc-macro = true });
    files::update(&folder.join("real/Cargo.toml"), renamed.to_string())?;
    let sources = real.manifest_path.with_file_name("src");
    copy_folder(&sources, &folder.join("real/src"))?;

    let mut redirect = package("lastorders-redirect", "0.0.0");
    redirect.extend(toml! { lib.proc-macro = true });
    write_crate(&folder.join("redirect"), &redirect, REDIRECT_SOURCE)?;

    let mut stand_in = package("tokio-macros", &real.version);
    stand_in.extend(toml! {
        [workspace]
        [dependencies]
        real = { package = "real-tokio-macros", path = "real" }
        redirect = { package = "lastorders-redirect", path = "redirect" }
    });
    write_crate(&folder, &stand_in, STAND_IN_SOURCE)?;
    Ok(folder)
}

/// Changes whenever the crates do.
pub(super) fn sources() -> String {
    [LINK_SOURCE, STAND_IN_SOURCE, REDIRECT_SOURCE].concat()
}

fn package(name: &str, version: &str) -> Table {
    toml! { package = { name = name, version = version, edition = "2021" } }
}

fn write_crate(folder: &Path, manifest: &Table, source: &str) -> Result<(), Error> {
    files::update(&folder.join("Cargo.toml"), manifest.to_string())?;
    files::update(&folder.join("src/lib.rs"), source)
}

fn copy_folder(from: &Path, to: &Path) -> Result<(), Error> {
    for entry in fs::read_dir(from).map_err(Error::at("read", from))? {
        let name = entry.map_err(Error::at("read", from))?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        match from.is_dir() {
            true => copy_folder(&from, &to)?,
            false => files::update(&to, fs::read(&from).map_err(Error::at("read", &from))?)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn dependency(source: Option<&str>, feature: &str) -> Result<Table, Error> {
        let lab = json!({"name": "lastorders", "version": "0.1.0", "source": source,
            "manifest_path": "/lab/Cargo.toml", "dependencies": [], "features": {feature: []}});
        dependency_on(&serde_json::from_value(lab).unwrap())
    }

    #[test]
    fn a_projects_own_lab_is_named_by_its_source() {
        let of = |source| dependency(source, "hunt").unwrap();
        assert_eq!(of(None), toml! { path = "/lab/" });
        assert_eq!(of(Some(CRATES_IO)), toml! { version = "0.1.0" });
        assert_eq!(of(Some("git+file:///r#abc")), toml! { git = "file:///r" });
        let branch = toml! { git = "file:///r" branch = "a/b" };
        assert_eq!(of(Some("git+file:///r?branch=a%2Fb#abc")), branch);
        let error = dependency(None, "axum").unwrap_err().to_string();
        assert!(error.contains("cargo update lastorders"));
    }
}
