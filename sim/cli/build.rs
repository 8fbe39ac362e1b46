//! Builds the library that `lastorders hunt` preloads, since `cargo install` installs none.
//!
//! `carried/` holds links to its sources, which `cargo package` follows. It would leave out any
//! folder with a `Cargo.toml`, so those are linked as `manifest.toml`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use toml::{Table, toml};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Their files do not travel.
const UNWANTED: [&str; 5] = ["dev-dependencies", "test", "bench", "example", "profile"];
/// With this, a debug build of the command can have the engine that users get.
const OPT_LEVEL: &str = "CARGO_PROFILE_PRELOAD_OPT_LEVEL";
const FLAGS: &str =
    "--cfg\u{1f}tokio_unstable\u{1f}-Cforce-frame-pointers=yes\u{1f}--cap-lints=allow";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=carried");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("TARGET")?;
    let library = match target.ends_with("-linux-gnu") {
        true => build(&workshop(&out), &target)?,
        false => Vec::new(),
    };
    Ok(fs::write(out.join("preload.so"), library)?)
}

/// Cargo gives `check`, `build` and each choice of packages an `OUT_DIR` of its own. They share
/// one build of the library, beside their `build` folder.
fn workshop(out: &Path) -> PathBuf {
    let builds = out.ancestors().find(|folder| folder.ends_with("build"));
    builds.and_then(Path::parent).unwrap_or(out).join("preload")
}

fn build(workshop: &Path, target: &str) -> Result<Vec<u8>> {
    let carried = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("carried");
    let sources = workshop.join("sources");
    unpack(&carried, &sources)?;
    println!("cargo::rerun-if-env-changed={OPT_LEVEL}");
    let is_release = env::var("PROFILE")? == "release";
    let opt_level = env::var(OPT_LEVEL).unwrap_or(if is_release { "3" } else { "1" }.into());
    let cargo = |subcommand: &str| {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.arg(subcommand).args(["--target", target]);
        cargo.arg("--manifest-path").arg(sources.join("Cargo.toml"));
        cargo.stdout(Stdio::null());
        cargo
    };
    // Cargo does not tell a build script whether it may use the network.
    let fetched = cargo("fetch").arg("--offline").output()?;
    let mut cargo = cargo("build");
    cargo.args(fetched.status.success().then_some("--offline"));
    cargo.args([
        "--profile=preload",
        "--package=lastorders-preload",
        "--features=preload",
    ]);
    cargo.env(OPT_LEVEL, opt_level);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", FLAGS);
    // With the outer build's folder, it would wait for that build's lock.
    cargo.env("CARGO_TARGET_DIR", workshop.join("target"));
    cargo.env("CARGO_BUILD_BUILD_DIR", workshop.join("target"));
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.status()?.success() {
        return Err("cargo cannot build the library that `lastorders hunt` preloads".into());
    }
    let built = format!("target/{target}/preload/liblastorders_preload.so");
    Ok(fs::read(workshop.join(built))?)
}

fn unpack(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(to)? {
        let old = entry?.path();
        let is_gone = old
            .file_name()
            .is_some_and(|name| !from.join(name).exists());
        if is_gone && old.is_dir() {
            fs::remove_dir_all(old)?;
        } else if is_gone && old.extension().is_some_and(|kind| kind == "rs") {
            fs::remove_file(old)?;
        }
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let from = from.join(&name);
        match name.to_str() {
            _ if from.is_dir() => unpack(&from, &to.join(&name))?,
            Some("manifest.toml") => update(&to.join("Cargo.toml"), manifest(&from)?.as_bytes())?,
            Some("lock.toml") => update(&to.join("Cargo.lock"), &fs::read(&from)?)?,
            _ => update(&to.join(&name), &fs::read(&from)?)?,
        }
    }
    Ok(())
}

fn manifest(file: &Path) -> Result<String> {
    let mut table: Table = fs::read_to_string(file)?.parse()?;
    table.retain(|key, _| !UNWANTED.contains(&key));
    if let Some(workspace) = table.get_mut("workspace").and_then(|w| w.as_table_mut()) {
        workspace.extend(toml! { members = ["sim/preload"] });
        table.extend(toml! {
            [profile.preload]
            inherits = "release"
            debug = false
            strip = false
            lto = false
            panic = "unwind"
        });
    }
    Ok(table.to_string())
}

/// Cargo rebuilds whatever has a new date.
fn update(file: &Path, content: &[u8]) -> Result<()> {
    if fs::read(file).ok().as_deref() != Some(content) {
        fs::write(file, content)?;
    }
    Ok(())
}
