use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const CHECKER: &str = env!("CARGO_BIN_EXE_check-driver");
const MOCK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/check/mock.py");

/// The interpreter itself, since a version manager's shim is slower than the mock.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let output = Command::new("python3")
        .args(["-c", "import sys; print(sys.executable)"])
        .output()
        .expect("these tests need python3");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
});

/// An address that no other test takes between two trials: the loopback host is this process's own, and the port is not ephemeral.
pub(crate) fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    let [_, a, b, c] = std::process::id().to_be_bytes();
    SocketAddr::from(([127, a + 1, b, c], NEXT.fetch_add(1, Ordering::Relaxed)))
}

/// One run of the checker, in a folder of its own.
pub(crate) struct Case {
    pub(crate) folder: TempDir,
    args: Vec<String>,
    command: Vec<String>,
}

/// `args` are the checker's and `flags` the mock's.
pub(crate) fn stdio(args: &str, flags: &str) -> Case {
    let command = [PYTHON.as_str(), "-ISB", MOCK]
        .into_iter()
        .chain(flags.split_whitespace());
    Case {
        folder: TempDir::new().unwrap(),
        args: args.split_whitespace().map(str::to_owned).collect(),
        command: command.map(str::to_owned).collect(),
    }
}

pub(crate) fn http(args: &str, flags: &str) -> Case {
    let address = free_address();
    stdio(
        &format!("{args} --url http://{address}/mcp"),
        &format!("{flags} http={address}"),
    )
}

impl Case {
    /// Runs a shell script in the mock's place, in which `"$@"` is the mock.
    pub(crate) fn wrapped(mut self, script: &str) -> Self {
        self.command
            .splice(..0, ["sh", "-c", script, "sh"].map(str::to_owned));
        self
    }

    pub(crate) fn instead(mut self, command: &[&str]) -> Self {
        self.command = command.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// `launcher` ends with the checker.
    pub(crate) fn command(&self, launcher: &[impl AsRef<OsStr>]) -> Command {
        let mut command = Command::new(&launcher[0]);
        command
            .args(&launcher[1..])
            .arg("check")
            .args(&self.args)
            .arg("--")
            .args(&self.command);
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(crate) fn output(&self) -> Output {
        let output = self.command(&[CHECKER]).output().unwrap();
        assert_eq!(self.processes(), [""; 0], "left behind");
        output
    }

    pub(crate) fn run(mut self) -> Run {
        self.args.push("--json".to_owned());
        let output = self.output();
        let stderr = String::from_utf8(output.stderr).unwrap();
        let json = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Run {
            code: output.status.code().unwrap(),
            json,
            stderr,
            seen: self.seen(),
            case: format!("{:?} {:?}", self.args, self.command),
        }
    }

    /// What the mock has recorded.
    pub(crate) fn seen(&self) -> String {
        fs::read_to_string(self.folder.path().join("seen")).unwrap_or_default()
    }

    /// Every process that works in the folder: the checker, and all that it started.
    pub(crate) fn processes(&self) -> Vec<String> {
        let folder = self.folder.path().canonicalize().unwrap();
        let inside =
            |process: &Path| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd == folder);
        let all = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        all.filter(|process| inside(process))
            .filter_map(|process| fs::read_to_string(process.join("cmdline")).ok())
            .collect()
    }
}

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) json: Value,
    pub(crate) stderr: String,
    pub(crate) seen: String,
    case: String,
}

impl Run {
    pub(crate) fn checks(&self) -> &[Value] {
        self.json["checks"]
            .as_array()
            .unwrap_or_else(|| panic!("{}: {}", self.case, self.stderr))
    }

    /// The ids with this verdict.
    pub(crate) fn ids(&self, verdict: &str) -> String {
        let ids = self
            .checks()
            .iter()
            .filter(|check| check["verdict"] == verdict)
            .map(|check| check["id"].as_str().unwrap());
        ids.collect::<Vec<_>>().join(" ")
    }

    /// Every check that ran has this verdict, and evidence that holds `words`.
    #[track_caller]
    pub(crate) fn is(self, verdict: &str, words: &str) -> Self {
        let right = |check: &Value| {
            check["verdict"] == verdict && check["evidence"].as_str().unwrap().contains(words)
        };
        assert!(
            !self.checks().is_empty() && self.checks().iter().all(right),
            "{}: {:#}",
            self.case,
            self.json
        );
        assert_eq!(
            self.code,
            i32::from(verdict == "fail"),
            "{}: {}",
            self.case,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn could_not_run(self, words: &[&str]) -> Self {
        assert!(
            self.code == 2 && words.iter().all(|word| self.stderr.contains(word)),
            "{}: {} {}",
            self.case,
            self.code,
            self.stderr
        );
        self
    }
}

/// Runs each case, and expects its verdict and words. They mostly wait, so they run together.
pub(crate) fn expect<const N: usize>(cases: [(Case, &str, &str); N]) {
    std::thread::scope(|scope| {
        for (case, verdict, words) in cases {
            scope.spawn(move || case.run().is(verdict, words));
        }
    });
}

#[track_caller]
pub(crate) fn eventually(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn together<const N: usize>(tests: [fn(); N]) {
    std::thread::scope(|scope| {
        for test in tests {
            scope.spawn(test);
        }
    });
}
