//! A user's project in a folder of its own. Every copy shares one build.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lastorders_format::hash::hash;
use serde_json::Value;
use tempfile::TempDir;

const TESTS: &str = include_str!("shop.rs.in");
const MANIFEST: &str = r#"
[package]
name = "shop"
edition = "2024"

[dev-dependencies]
lastorders = { path = 'LAB' }
tokio = { version = "1", features = ["io-util", "sync", "time"] }
tracing = { version = "0.1", default-features = false }

[profile.dev]
debug = "line-tables-only"
incremental = false
build-override.debug = false

[lints.rust]
unexpected_cfgs = "allow"

[workspace]
"#;

pub(crate) const LASTORDERS: &str = env!("CARGO_BIN_EXE_lastorders");
pub(crate) const CONFIG: &str = ".cargo/config.toml";

pub(crate) fn target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("scratch")
}

/// The line of the scratch tests that holds `text`.
pub(crate) fn line_of(text: &str) -> usize {
    TESTS.lines().position(|line| line.contains(text)).unwrap() + 1
}

/// It lies outside the workspace, whose own config has the tokio flag.
pub(crate) struct Scratch {
    folder: TempDir,
    target: PathBuf,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let scratch = Self {
            folder: TempDir::with_prefix("a shop ").unwrap(),
            target: target(),
        };
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let lab = here.with_file_name("lab");
        scratch.write(
            "Cargo.toml",
            &MANIFEST.replace("LAB", lab.to_str().unwrap()),
        );
        scratch.write(CONFIG, "build.rustflags = ['--cfg', 'own_flag']");
        fs::copy(here.join("../../Cargo.lock"), scratch.path("Cargo.lock")).unwrap();
        // With the original's date, a copy is no reason for cargo to build again.
        scratch.write("tests/shop.rs", TESTS);
        let original = here.join("tests/project/shop.rs.in").metadata().unwrap();
        let copy = File::open(scratch.path("tests/shop.rs")).unwrap();
        copy.set_modified(original.modified().unwrap()).unwrap();
        scratch
    }

    /// An empty package in `place`. It has no dependency, so it builds at once.
    pub(crate) fn bare(place: &str) -> Self {
        let folder = TempDir::with_prefix("a bare project ").unwrap();
        let target = folder.path().join("target");
        let project = Self { folder, target };
        let manifest = "package = { name = 'bare', edition = '2024' }\n[workspace]\n";
        project.write(&format!("{place}/Cargo.toml"), manifest);
        project.write(&format!("{place}/src/lib.rs"), "");
        project
    }

    /// A folder with nothing in it, which shares the build of tokio.
    pub(crate) fn empty() -> Self {
        Self {
            folder: TempDir::with_prefix("an empty folder ").unwrap(),
            target: target(),
        }
    }

    /// A copy of `flakes/`, which has tokio tests.
    pub(crate) fn flakes() -> Self {
        let scratch = Self {
            folder: TempDir::with_prefix("some flakes ").unwrap(),
            target: target(),
        };
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/project/flakes");
        // Cargo would take copies of one version for each other, in their shared folder.
        let own = hash(std::thread::current().name().unwrap().as_bytes()) as u32;
        let version = format!("\nversion = '0.0.{own}'\nedition = ");
        for (path, text) in files_in(&original) {
            let name = path.strip_prefix(&original).unwrap();
            let text = text.replacen("\nedition = ", &version, 1);
            scratch.write(name.to_str().unwrap(), &text);
        }
        run(scratch.program("cargo").arg("generate-lockfile")).exits(0);
        scratch
    }

    /// Vendored packages would displace the shared build of the same ones.
    pub(crate) fn built_apart(mut self) -> Self {
        self.target = self.path("target");
        self
    }

    pub(crate) fn files(&self) -> BTreeMap<PathBuf, String> {
        files_in(self.folder.path())
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    /// `program` in the project, free of whatever steers our own tests.
    pub(crate) fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            let steers = [
                "RUSTFLAGS",
                "LASTORDERS_",
                "GITHUB_",
                "CARGO_TERM_",
                "RUST_TEST_",
                "RUSTC_WRAPPER",
            ];
            if name == "CI" || steers.iter().any(|s| name.to_string_lossy().contains(s)) {
                command.env_remove(name);
            }
        }
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("CARGO_TARGET_DIR", &self.target);
        command
            .env("CARGO_INCREMENTAL", "0")
            .env("RUST_BACKTRACE", "0");
        command
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = self.program(LASTORDERS);
        command.args(line.split(' '));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line))
    }
}

fn files_in(folder: &Path) -> BTreeMap<PathBuf, String> {
    let paths = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    let files = paths.flat_map(|path| match path.is_dir() {
        true => files_in(&path),
        false => [(path.clone(), fs::read_to_string(path).unwrap())].into(),
    });
    files.collect()
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    Ran {
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Ignores how much space there is between words.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        let words = Vec::from_iter(all.split_whitespace()).join(" ");
        assert!(words.contains(text), "no {text:?} in:\n{all}");
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn search(&self, title: &str) -> Value {
        self.entry("searches", "title", title)
    }

    #[track_caller]
    pub(crate) fn test(&self, name: &str) -> Value {
        self.entry("tests", "name", name)
    }

    #[track_caller]
    fn entry(&self, list: &str, key: &str, value: &str) -> Value {
        let json = self.json();
        let mut entries = json[list].as_array().unwrap().iter();
        entries.find(|entry| entry[key] == value).unwrap().clone()
    }
}

/// The limit allows for a cold build on a busy machine.
#[track_caller]
pub(crate) fn wait_until(mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(900), "it never was");
        std::thread::sleep(Duration::from_millis(50));
    }
}
