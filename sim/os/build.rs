//! Compiles the small library that a run's child processes preload, so that this crate can carry it.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/agent");
    let (library, target) = (
        PathBuf::from(env::var("OUT_DIR")?).join("agent.so"),
        env::var("TARGET")?,
    );
    if target != "x86_64-unknown-linux-gnu" {
        return Ok(fs::write(library, [])?);
    }
    // It gets none of the project's flags: an instrumented or sanitized copy could not load.
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args([
        "src/agent/library.rs",
        "--edition=2024",
        "--crate-type=cdylib",
        "--target",
        &target,
    ]);
    rustc.args([
        "-Copt-level=s",
        "-Cpanic=abort",
        "-Clto",
        "-Cstrip=symbols",
        "-Clink-arg=-Wl,-z,initfirst",
    ]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    match rustc.arg("-o").arg(library).status()?.success() {
        true => Ok(()),
        false => Err("rustc cannot build the library for child processes".into()),
    }
}
