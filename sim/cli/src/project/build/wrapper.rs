//! This command as cargo's `RUSTC_WRAPPER`. It changes how two packages are built, and no other.
//!
//! tokio alone gets `--cfg tokio_unstable`, its feature `tracing`, and a stand-in for that crate. So
//! it tells of its tasks, and the project sees no new dependency, `impl` or span.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

use lastorders_format::hash::hash;

use super::tokio_copy;
use crate::project::error::Error;
use crate::project::files;

pub(super) const PACKAGES: [&str; 2] = ["tokio", "lastorders-os"];
/// Cargo passes a wrapper no argument of our choosing, so the name of a link tells what it wants.
const NAME: &str = "lastorders-rustc";
const FOLDER: &str = "LASTORDERS_WRAPPER_FOLDER";
const USERS_WRAPPER: &str = "LASTORDERS_WRAPPER_INNER";
/// Before 1.18, tokio's spans lack what the stand-in reads.
const OLDEST_MINOR: u32 = 18;

/// Returns the variables that make cargo call the wrapper, and the wrapper call `users`.
pub(super) fn install(
    folder: &Path,
    users: Option<OsString>,
) -> Result<[(&'static str, OsString); 3], Error> {
    let command = env::current_exe().map_err(Error::at("find", "this command".as_ref()))?;
    let own = folder.join(format!(
        "{:08x}",
        hash(command.as_os_str().as_encoded_bytes()) as u32
    ));
    let link = own.join(NAME);
    let _alone = files::lock(&own)?;
    if !link.is_symlink() {
        files::link(&command, &link)?;
    }
    // A test that starts a hunt has this very wrapper as its own.
    let users = users.filter(|users| !Path::new(users).ends_with(NAME));
    Ok([
        ("RUSTC_WRAPPER", link.into()),
        (FOLDER, folder.into()),
        (USERS_WRAPPER, users.unwrap_or_default()),
    ])
}

/// Cargo knows nothing of what a wrapper does. With this setting, it keeps [`PACKAGES`] apart from
/// their ordinary builds, and builds them again for other hooks.
pub(super) fn codegen_units() -> u64 {
    257 + tokio_copy::digest() % 30_000
}

/// The file that says that this release of tokio was built without the hooks.
pub(super) fn unhooked_mark(folder: &Path, version: &str) -> PathBuf {
    folder.join(format!("unhooked-tokio-{version}"))
}

/// `None` unless this command was called as the wrapper.
pub(in crate::project) fn wrap_rustc(args: &[OsString]) -> Option<Result<u8, Error>> {
    let [name, program, args @ ..] = args else {
        return None;
    };
    let call = Call {
        program,
        args: args.into(),
    };
    Path::new(name).ends_with(NAME).then(|| call.compile())
}

#[derive(Clone)]
struct Call<'a> {
    program: &'a OsStr,
    args: Vec<OsString>,
}

impl Call<'_> {
    fn compile(mut self) -> Result<u8, Error> {
        // Build scripts and macros have no `--target`, and a library's own tests no `--crate-type`.
        let is_linked = self.value("--target").is_some() && self.value("--crate-type").is_some();
        // So many units would only slow the build.
        let mark = format!("codegen-units={}", codegen_units());
        self.remove("-C", |value| value == mark);
        match self.value("--crate-name").and_then(OsStr::to_str) {
            Some("tokio") if is_linked && self.has("feature=\"rt\"") => {
                return self.compile_tokio();
            }
            // Without the flag it overrides nothing, and so leaves that to the preloaded library.
            Some("lastorders_os") if is_linked => {
                self.args.retain(|arg| arg != "--cfg=tokio_unstable");
                self.remove("--cfg", |value| value == "tokio_unstable");
            }
            _ => {}
        }
        self.pass_on()
    }

    fn compile_tokio(self) -> Result<u8, Error> {
        let version = env::var("CARGO_PKG_VERSION").unwrap_or_default();
        let minor =
            (version.strip_prefix("1.")).and_then(|rest| rest.split('.').next()?.parse().ok());
        let folder = PathBuf::from(env::var_os(FOLDER).unwrap_or_default());
        let mark = unhooked_mark(&folder, &version);
        if minor >= Some(OLDEST_MINOR) && self.clone().compile_hooked(&version)? == Some(true) {
            let _ = fs::remove_file(mark);
            return Ok(0);
        }
        files::update(&mark, "")?;
        self.pass_on()
    }

    /// `None` or false if the hooks do not fit this tokio.
    fn compile_hooked(mut self, version: &str) -> Result<Option<bool>, Error> {
        let is_source = |arg: &OsString| Path::new(arg).ends_with("src/lib.rs");
        let suffix = (self.args.iter()).find_map(|a| a.to_str()?.strip_prefix("extra-filename="));
        let (Some(source), Some(out), Some(suffix), Some(target)) = (
            self.args.iter().position(is_source),
            self.value("--out-dir").map(PathBuf::from),
            suffix.map(str::to_owned),
            self.value("--target"),
        ) else {
            return Ok(None);
        };
        let original = std::path::absolute(Path::new(&self.args[source]).with_file_name(""));
        let original = original.map_err(Error::at("find", "tokio".as_ref()))?;
        let copy = out.join(format!("lastorders-tokio{suffix}"));
        if !tokio_copy::write(&original, &copy)? {
            return Ok(None);
        }
        // Reports know a dependency's frames by this form of path, which a vendored one lacks.
        let mut remap = OsString::from("--remap-path-prefix=");
        remap.extend([copy.as_os_str(), "=".as_ref()]);
        match original
            .to_str()
            .filter(|path| path.contains("/registry/src/"))
        {
            Some(path) => remap.push(path.trim_end_matches('/')),
            None => remap.push(format!("/registry/src/local/tokio-{version}/src")),
        }

        // Whatever depends on tokio looks for its dependencies in the same folder.
        let stand_in = out.join(format!("liblastorders_tracing{suffix}.rlib"));
        let mut rustc = Command::new(self.program);
        rustc.args([
            "--crate-name=lastorders_tracing",
            "--crate-type=rlib",
            "--edition=2021",
        ]);
        rustc.args([
            "--cap-lints=allow",
            "-Copt-level=1",
            "-Ccodegen-units=1",
            "-Cdebuginfo=1",
        ]);
        rustc.args([
            "-Cforce-frame-pointers=yes",
            &format!("-Cmetadata={suffix}"),
        ]);
        rustc.arg("--target").arg(target).arg(&remap);
        rustc
            .arg(copy.join(tokio_copy::STAND_IN))
            .arg("-o")
            .arg(&stand_in);
        let built = rustc
            .output()
            .map_err(Error::at("run", self.program.as_ref()))?;
        if !built.status.success() {
            return Ok(Some(false));
        }

        self.args[source] = copy.join("lib.rs").into();
        self.remove("--extern", |value| value.starts_with("tracing="));
        self.remove("--cap-lints", |_| true);
        let mut dependency = OsString::from("--extern=tracing=");
        dependency.push(stand_in);
        let more = [
            "--cfg=tokio_unstable",
            "--cfg=feature=\"tracing\"",
            "--cap-lints=allow",
        ];
        self.args.extend(more.map(OsString::from));
        self.args.extend([dependency, remap]);
        let status = self.run_quietly();
        Ok(Some(
            status
                .map_err(Error::at("run", self.program.as_ref()))?
                .success(),
        ))
    }

    /// Cargo hears only that the metadata is ready, with which it starts on what depends on it.
    fn run_quietly(&self) -> io::Result<ExitStatus> {
        let mut child = self.command().stderr(Stdio::piped()).spawn()?;
        let said = BufReader::new(child.stderr.take().expect("it is piped"));
        for line in said.split(b'\n') {
            let line = line?;
            let json = serde_json::from_slice::<serde_json::Value>(&line);
            if json.is_ok_and(|message| message.get("artifact").is_some()) {
                io::stderr().write_all(&[&line[..], b"\n"].concat())?;
            }
        }
        child.wait()
    }

    fn pass_on(self) -> Result<u8, Error> {
        let mut command = self.command();
        let status = command.status();
        let status = status.map_err(Error::at("run", command.get_program().as_ref()))?;
        Ok(status.code().map_or(101, |code| code as u8))
    }

    fn command(&self) -> Command {
        let users = env::var_os(USERS_WRAPPER).filter(|users| !users.is_empty());
        let mut command = Command::new(users.as_deref().unwrap_or(self.program));
        command.args(users.map(|_| self.program)).args(&self.args);
        command
    }

    fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }

    fn value(&self, option: &str) -> Option<&OsStr> {
        let pair = self.args.windows(2).find(|pair| pair[0] == option)?;
        Some(&pair[1])
    }

    fn remove(&mut self, option: &str, is_unwanted: impl Fn(&str) -> bool) {
        let is_it =
            |pair: &[OsString]| pair[0] == option && pair[1].to_str().is_some_and(&is_unwanted);
        while let Some(at) = self.args.windows(2).position(is_it) {
            self.args.drain(at..at + 2);
        }
    }
}
