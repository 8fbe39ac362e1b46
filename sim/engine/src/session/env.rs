//! Everything that the lab reads from the environment.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lastorders_format::text::{clipped, printable};
use lastorders_format::token::{Token, looks_like_token};
use lastorders_format::{pasted, saved};

use crate::exec::SERVER_VARIABLE;
use crate::search::{Shard, UNLIMITED};
use crate::trace::{Millis, Profile};

pub(crate) struct Env {
    pub(crate) runs: Option<u64>,
    pub(crate) seed: Option<u64>,
    pub(crate) jobs: Option<usize>,
    pub(crate) time: Option<Duration>,
    pub(crate) watchdog: Option<Duration>,
    pub(crate) max_stall: Option<Millis>,
    pub(crate) shard: Option<Shard>,
    pub(crate) replay: Option<Vec<Token>>,
    /// Each token to replay is verified: searched for near its run, and then widely.
    pub(crate) verifies: bool,
    /// The mark at which the replay stops for a debugger.
    pub(crate) breakpoint: Option<u32>,
    /// It is a replay, and some debugger is attached.
    pub(crate) is_debugged: bool,
    pub(crate) report_folder: Option<PathBuf>,
    /// Where a replay puts a copy of the files that its run has changed.
    pub(crate) files_folder: Option<PathBuf>,
    /// With commas between them.
    pub(crate) services: Option<String>,
    pub(crate) profile: Option<Profile>,
    pub(crate) parallel: Option<bool>,
    pub(crate) is_strict: bool,
    pub(crate) leaks: bool,
    /// The command made this build, with its own profile settings.
    pub(crate) is_optimised: bool,
    /// This process is a test that was started again, to fork its isolated runs.
    pub(crate) is_server: bool,
    pub(crate) in_ci: bool,
    pub(crate) package: Option<String>,
    pub(crate) workspace: PathBuf,
}

impl Env {
    pub(crate) fn read() -> Result<Self, String> {
        let package = std::env::var("CARGO_PKG_NAME").ok();
        let workspace = workspace_root(package.as_deref());
        let is_on = |name| variable(name, switch).map(Option::unwrap_or_default);
        let replay = variable("LASTORDERS_REPLAY", |text| replay(text, &workspace))?;
        let verifies = is_on("LASTORDERS_VERIFY")?;
        if verifies && replay.is_none() {
            return Err("LASTORDERS_VERIFY needs a token in LASTORDERS_REPLAY".into());
        }
        Ok(Self {
            runs: variable("LASTORDERS_RUNS", runs)?,
            seed: variable("LASTORDERS_SEED", seed)?,
            jobs: variable("LASTORDERS_JOBS", jobs)?,
            time: variable("LASTORDERS_TIME", duration)?,
            watchdog: variable("LASTORDERS_WATCHDOG", duration)?,
            max_stall: variable("LASTORDERS_MAX_STALL", stall)?,
            shard: variable("LASTORDERS_SHARD", shard)?,
            verifies,
            breakpoint: variable("LASTORDERS_BREAK", breakpoint)?,
            is_debugged: replay.is_some() && has_a_tracer(),
            replay,
            report_folder: variable("LASTORDERS_REPORT", |text| Ok(text.into()))?,
            files_folder: variable("LASTORDERS_FILES", |text| Ok(text.into()))?,
            services: variable("LASTORDERS_ALLOW_SERVICE", |text| Ok(text.into()))?,
            profile: variable("LASTORDERS_PROFILE", profile)?,
            parallel: variable("LASTORDERS_PARALLEL", switch)?,
            is_strict: is_on("LASTORDERS_STRICT")?,
            leaks: is_on("LASTORDERS_LEAKS")?,
            is_optimised: is_on("LASTORDERS_OPTIMISED")?,
            is_server: is_on(SERVER_VARIABLE)?,
            in_ci: std::env::var_os("CI").is_some_and(|value| !value.is_empty()),
            package,
            workspace,
        })
    }
}

fn has_a_tracer() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let tracer = status
        .lines()
        .find_map(|line| line.strip_prefix("TracerPid:"));
    tracer.is_some_and(|process| process.trim() != "0")
}

/// Whether `lastorders hunt` has started this process, and so makes the only search in it.
pub fn is_under_a_hunt() -> bool {
    variable("LASTORDERS_HUNT", switch) == Ok(Some(true))
}

/// The variable, if any, that makes cargo ignore the `rustflags` of its config files.
pub fn overriding_rustflags() -> Option<&'static str> {
    ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"]
        .into_iter()
        .find(|name| std::env::var_os(name).is_some())
}

/// Cargo keeps one lock file, at the root of the workspace. A thread may still have a stale one.
fn workspace_root(package: Option<&str>) -> PathBuf {
    let start = std::env::var_os("CARGO_MANIFEST_DIR")
        .map(PathBuf::from)
        .or_else(|| std::env::current_dir().ok())
        .unwrap_or_default();
    let has_line = |file: PathBuf, wanted: &str| {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        text.lines().any(|line| {
            line.trim_start_matches(['\u{FEFF}', ' ', '\t'])
                .starts_with(wanted)
        })
    };
    let mut locked = start
        .ancestors()
        .filter(|folder| folder.join("Cargo.lock").is_file());
    let (nearest, entry) = (
        locked.clone().next(),
        format!("name = \"{}\"", package.unwrap_or_default()),
    );
    let workspace = locked.find(|folder| has_line(folder.join("Cargo.toml"), "[workspace"));
    let owner = workspace.filter(|folder| has_line(folder.join("Cargo.lock"), &entry));
    owner.or(nearest).unwrap_or(&start).to_owned()
}

/// Reads a variable. An empty one counts as unset, which is how CI systems pass a missing input.
pub fn variable<T>(
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    let text = value.trim_matches(|c: char| c.is_whitespace() || "\u{FEFF}\"'".contains(c));
    if text.is_empty() {
        return Ok(None);
    }
    parse(text)
        .map(Some)
        .map_err(|why| format!("{name}={}: {why}", printable(&clipped(text, 200))))
}

/// Takes `1_000` and `1,000` too, but not `1,5`, which could be a fraction.
fn whole_number(text: &str) -> Option<u64> {
    let in_thousands = text.split(',').skip(1).all(|group| group.len() == 3);
    in_thousands.then(|| text.replace(['_', ','], "").parse().ok())?
}

fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1 or 0".into()),
    }
}

fn profile(text: &str) -> Result<Profile, String> {
    match &*text.to_ascii_lowercase() {
        "calm" => Ok(Profile::Calm),
        "jitter" => Ok(Profile::Jitter),
        "ci" => Ok(Profile::Ci),
        _ => Err("expected calm, jitter or ci".into()),
    }
}

fn runs(text: &str) -> Result<u64, String> {
    let unlimited = text.eq_ignore_ascii_case("unlimited").then_some(UNLIMITED);
    unlimited
        .or(whole_number(text).filter(|&runs| runs > 0))
        .ok_or_else(|| "expected a whole number above 0, or `unlimited`".into())
}

fn seed(text: &str) -> Result<u64, String> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => whole_number(text),
    }
    .ok_or_else(|| "expected a whole number below 2^64".into())
}

fn breakpoint(text: &str) -> Result<u32, String> {
    text.parse()
        .map_err(|_| "expected the number that a finding has as its `breakpoint`".into())
}

fn jobs(text: &str) -> Result<usize, String> {
    whole_number(text)
        .filter(|jobs| (1..=1024).contains(jobs))
        .map(|jobs| jobs as usize)
        .ok_or_else(|| "expected a number of threads from 1 to 1024".into())
}

/// A bare number is in seconds.
fn duration(text: &str) -> Result<Duration, String> {
    whole_number(text)
        .map(Duration::from_secs)
        .or_else(|| humantime::parse_duration(text).ok())
        .filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a time above zero, such as 500ms, 30s or 10m".into())
}

/// In whole milliseconds, rounded down. Only zero needs no unit, as `10` would be meant as 10 ms.
fn stall(text: &str) -> Result<Millis, String> {
    let time = (text == "0").then_some(Duration::ZERO);
    time.or_else(|| humantime::parse_duration(text).ok())
        .map(|time| Millis::try_from(time.as_millis()).unwrap_or(Millis::MAX))
        .ok_or_else(|| "expected 0, or a time with its unit, such as 10ms or 1s".into())
}

fn shard(text: &str) -> Result<Shard, String> {
    let part = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
    match text.split_once('/').map(|(a, b)| (part(a), part(b))) {
        Some((Some(number), Some(count))) if (1..=count).contains(&number) => Ok(Shard {
            index: number - 1,
            count,
        }),
        _ => Err("expected K/N with K from 1 to N, such as 2/8".into()),
    }
}

fn replay(text: &str, workspace: &Path) -> Result<Vec<Token>, String> {
    // Reports print paths from the workspace root, but cargo runs a test in its own package.
    let file = [PathBuf::from(text), workspace.join(text)]
        .into_iter()
        .find(|path| path.is_file());
    let Some(file) = file else {
        return match (pasted::tokens(text), text.parse::<Token>()) {
            (Ok(tokens), _) if !tokens.is_empty() => Ok(tokens),
            (_, Err(why)) if looks_like_token(text) => Err(format!("not a replay token: {why}")),
            (Err(why), _) => Err(why),
            _ => Err(
                "there is no such file, and a token starts with its version, such as `v3.`".into(),
            ),
        };
    };
    let cases = saved::read(&file)?;
    if cases.is_empty() {
        return Err("the file holds no saved case".into());
    }
    Ok(cases.into_iter().map(|(_, token)| token).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(runs("10,000"), Ok(10_000));
        assert_eq!(runs("10_000"), Ok(10_000));
        assert_eq!(seed("0xFF"), Ok(255));
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(["0", "0s", "10 ms"].map(stall), [Ok(0), Ok(0), Ok(10)]);
        assert_eq!(shard("2 / 8"), Ok(Shard { index: 1, count: 8 }));
    }

    #[test]
    fn doubtful_values_are_refused() {
        for text in ["0", "-1", "1,5", "1.000", "many"] {
            assert!(runs(text).is_err(), "{text}");
        }
        for text in ["0/8", "9/8", "1/0", "3"] {
            assert!(shard(text).is_err(), "{text}");
        }
        assert!(stall("10").is_err() && stall("-1ms").is_err());
        assert!(jobs("0").is_err() && duration("0s").is_err() && seed("-1").is_err());
    }
}
