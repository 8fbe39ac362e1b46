//! Everything that the lab reads from the environment.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::saved;
use crate::text::{clipped, printable};
use crate::token::{Token, looks_like_token};

/// Stands for `LASTORDERS_RUNS=unlimited`.
pub(crate) const UNLIMITED: u64 = u64::MAX;

/// One of `count` equal parts of a search. `index` starts at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shard {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

pub(crate) struct Env {
    pub(crate) runs: Option<u64>,
    pub(crate) seed: Option<u64>,
    pub(crate) jobs: Option<usize>,
    pub(crate) time: Option<Duration>,
    pub(crate) watchdog: Option<Duration>,
    pub(crate) shard: Option<Shard>,
    pub(crate) replay: Option<Vec<Token>>,
    pub(crate) report_folder: Option<PathBuf>,
    pub(crate) in_ci: bool,
    pub(crate) package: Option<String>,
    pub(crate) workspace: PathBuf,
}

impl Env {
    pub(crate) fn read() -> Result<Self, String> {
        let workspace = workspace_root();
        Ok(Self {
            runs: variable("LASTORDERS_RUNS", runs)?,
            seed: variable("LASTORDERS_SEED", seed)?,
            jobs: variable("LASTORDERS_JOBS", jobs)?,
            time: variable("LASTORDERS_TIME", duration)?,
            watchdog: variable("LASTORDERS_WATCHDOG", duration)?,
            shard: variable("LASTORDERS_SHARD", shard)?,
            replay: variable("LASTORDERS_REPLAY", |text| replay(text, &workspace))?,
            report_folder: variable("LASTORDERS_REPORT", |text| Ok(text.into()))?,
            in_ci: std::env::var_os("CI").is_some_and(|value| !value.is_empty()),
            package: std::env::var("CARGO_PKG_NAME").ok(),
            workspace,
        })
    }
}

/// The variable, if any, that makes cargo ignore the `rustflags` of its config files.
pub(crate) fn overriding_rustflags() -> Option<&'static str> {
    ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS"]
        .into_iter()
        .find(|name| std::env::var_os(name).is_some())
}

/// Cargo keeps one lock file, at the root of the workspace.
fn workspace_root() -> PathBuf {
    let start = std::env::var_os("CARGO_MANIFEST_DIR")
        .map(PathBuf::from)
        .or_else(|| std::env::current_dir().ok())
        .unwrap_or_default();
    let root = start
        .ancestors()
        .find(|folder| folder.join("Cargo.lock").is_file());
    root.unwrap_or(&start).to_owned()
}

/// An empty variable counts as unset, which is how CI systems pass a missing input.
fn variable<T>(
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
        if !looks_like_token(text) {
            return Err("there is no such file, and a token starts with `v1.`".into());
        }
        return match text.parse() {
            Ok(token) => Ok(vec![token]),
            Err(why) => Err(format!("not a replay token: {why}")),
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
        assert!(jobs("0").is_err() && duration("0s").is_err() && seed("-1").is_err());
    }
}
