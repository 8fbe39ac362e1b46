//! The project's own rustflags, as cargo itself works them out.
//!
//! Variables, config files, `cfg` tables and `--config` override each other by rules that change
//! between releases. So we build an empty crate in the user's setting, and its build script
//! repeats what cargo tells it.

use std::ffi::OsString;
use std::path::Path;

use serde_json::Value;

use super::error::Error;
use super::files;

pub(super) const SEPARATOR: &str = "\u{1f}";

const MANIFEST: &str = "Cargo.toml";
const CONFIG: &str = ".cargo/config.toml";

const PROBE: [(&str, &str); 4] = [
    // The user's setting may name their own lockfile and build folder, which cargo would write to.
    (
        CONFIG,
        "resolver.lockfile-path = 'Cargo.lock'\nbuild.build-dir = 'target'\n",
    ),
    (
        MANIFEST,
        "[package]\nname = 'lastorders-flags'\nversion = '0.0.0'\nedition = '2021'\n\
         [lib]\npath = 'lib.rs'\n[workspace]\n",
    ),
    ("lib.rs", "//! Empty.\n"),
    (
        "build.rs",
        r#"//! Repeats the flags. The last character keeps cargo from trimming them.
#![allow(warnings, unused)]
fn main() {
    let flags = std::env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    println!("cargo:rustc-env=FLAGS={flags}.");
    for name in ["TARGET", "RUSTC"] {
        println!("cargo:rustc-env={name}={}", std::env::var(name).unwrap());
    }
    println!("cargo:rerun-if-changed=build.rs");
}
"#,
    ),
];

/// Returns the options that make cargo build the probe and write only in `folder`. They must come
/// after the user's, since the last `--config` wins.
pub(super) fn write_probe(folder: &Path) -> Result<Vec<OsString>, Error> {
    for (name, text) in PROBE {
        files::update(&folder.join(name), text)?;
    }
    Ok(vec![
        "--manifest-path".into(),
        folder.join(MANIFEST).into(),
        "--target-dir".into(),
        folder.join("target").into(),
        "--config".into(),
        folder.join(CONFIG).into(),
    ])
}

/// How cargo compiles the project for one target.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Compiler {
    pub(super) flags: Vec<String>,
    pub(super) target: String,
    pub(super) program: String,
}

/// One for each target, from cargo's JSON messages about the probe.
pub(super) fn from_messages(messages: &[u8]) -> Vec<Compiler> {
    let messages = messages.split(|&byte| byte == b'\n');
    let messages = messages.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let compilers = messages.filter_map(|message| {
        let said = |nth: usize| message["env"][nth][1].as_str();
        let flags = said(0)?.strip_suffix('.')?.split_terminator(SEPARATOR);
        Some(Compiler {
            flags: flags.map(Into::into).collect(),
            target: said(1)?.into(),
            program: said(2)?.into(),
        })
    });
    compilers.collect()
}

pub(super) fn has_tokio_flag(flags: &[String]) -> bool {
    flags.iter().any(|flag| flag == "--cfg=tokio_unstable")
        || flags.windows(2).any(|w| w == ["--cfg", "tokio_unstable"])
}
