//! The flags that make rustc call a hook in place of every atomic operation.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::process::Command;

use lastorders_format::hash::hash;

use crate::project::cargo::{Project, output};
use crate::project::error::Error;
use crate::project::files;
use crate::project::flags::SEPARATOR;

pub(super) const IMPOSSIBLE: &str = "atomic operations can be instrumented only on x86-64 Linux, \
    so parallel runs switch only at spawns, wakes, waits and system calls";

/// With no sanitizer attribute on any function, LLVM's `tsan` pass touches atomics only. It skips
/// `fetch_max` and its like, so `atomic-expand` turns those into compare-exchange loops for a second
/// round. That cannot be the only round, as it also turns some decrements into what `tsan` skips.
const PASS: [&str; 4] = [
    "-Cpasses=tsan atomic-expand tsan",
    "-Cforce-frame-pointers=yes",
    "-Cllvm-args=-tsan-instrument-func-entry-exit=0",
    "-Cllvm-args=-tsan-instrument-memintrinsics=0",
];
const PLAIN_HOOKS: &str = include_str!("plain_hooks.s");
const CRATE: &str =
    "#![no_std]\ncore::arch::global_asm!(include_str!(\"hooks.s\"), options(raw));\n";

pub(super) struct Instrumentation {
    pub(super) flags: Vec<String>,
    /// Doctests link instrumented libraries, and do not get rustc's flags.
    pub(super) doctest_variables: [(&'static str, OsString); 2],
}

pub(super) fn is_possible(project: &Project) -> bool {
    let target = &project.compiler.target;
    target.starts_with("x86_64-") && target.contains("-linux-")
}

/// Compiles the hooks for programs that do not link the lab.
pub(super) fn prepare(project: &Project) -> Result<Instrumentation, Error> {
    let folder = project.own_folder.join("atomics");
    let name = format!("lastorders-{:08x}.o", hash(PLAIN_HOOKS.as_bytes()) as u32);
    let object = folder.join(&name);
    let _alone = files::lock(&folder)?;
    if !object.exists() {
        files::update(&folder.join("hooks.s"), PLAIN_HOOKS)?;
        files::update(&folder.join("hooks.rs"), CRATE)?;
        let draft = folder.join("draft.o");
        let mut rustc = Command::new(&project.compiler.program);
        rustc.args(["--crate-type=lib", "--emit=obj", "--edition=2021"]);
        rustc.args(["--target", &project.compiler.target]);
        rustc.arg(folder.join("hooks.rs")).arg("-o").arg(&draft);
        output(rustc, "compile the hooks for atomic operations")?;
        fs::rename(&draft, &object).map_err(Error::at("write", &object))?;
    }

    let mut flags = Vec::from(PASS.map(String::from));
    flags.push(format!("-Clink-arg={}", object.display()));
    // The variables that add to a project's rustdoc flags split at spaces, so they get no path.
    let (variable, separator) = [
        ("CARGO_ENCODED_RUSTDOCFLAGS", SEPARATOR),
        ("RUSTDOCFLAGS", " "),
    ]
    .into_iter()
    .find(|(name, _)| env::var_os(name).is_some())
    .unwrap_or(("CARGO_BUILD_RUSTDOCFLAGS", " "));
    let doctest_variables = [
        appended(variable, separator, format!("-Clink-arg=-l:{name}").into()),
        appended("LIBRARY_PATH", ":", folder.into()),
    ];
    Ok(Instrumentation {
        flags,
        doctest_variables,
    })
}

fn appended(name: &'static str, separator: &str, more: OsString) -> (&'static str, OsString) {
    let old = env::var_os(name).filter(|value| !value.is_empty());
    let parts = Vec::from_iter(old.into_iter().chain([more]));
    (name, parts.join(separator.as_ref()))
}
