//! The user's arguments for `cargo test`, understood only as far as we must.

use std::ffi::{OsStr, OsString};

const WITH_A_VALUE: &str = "-p --package --exclude --bin --example --test --bench -F --features \
    -j --profile --target --target-dir -m --manifest-path --lockfile-path --message-format \
    --color --config -Z";
const PACKAGE_CHOICES: &str = "-p --package --workspace --all";
const TARGET_CHOICES: &str = "--lib --bin --bins --example --examples --test --tests --bench \
    --benches --all-targets --doc";

/// Whether the next argument is this one's value.
pub(super) fn takes_a_value(option: &str) -> bool {
    let last = std::iter::successors(Some(option.to_owned()), |option| {
        first_of_a_cluster(option).map(|(_, others)| others)
    });
    let last = last.last().unwrap_or_default();
    WITH_A_VALUE.split_whitespace().any(|name| name == last)
}

/// Splits `-rm` into `-r` and `-m`.
fn first_of_a_cluster(word: &str) -> Option<(String, String)> {
    let (flag, others) = word.split_at_checked(2)?;
    let is_cluster = matches!(flag, "-q" | "-r" | "-v") && others.starts_with(char::is_alphabetic);
    is_cluster.then(|| (flag.into(), format!("-{others}")))
}

#[derive(Clone, Debug, Default)]
pub(super) struct CargoArgs {
    /// Each option before `--` with its value, if it has one. A test filter has none.
    options: Vec<(OsString, Option<OsString>)>,
    /// What follows `--`.
    pub(super) harness: Vec<OsString>,
}

impl CargoArgs {
    pub(super) fn new(args: &[OsString]) -> Self {
        let mut rest = args.iter().cloned();
        let mut options = Vec::new();
        while let Some(mut arg) = rest.next().filter(|arg| arg != "--") {
            while let Some((flag, others)) = arg.to_str().and_then(first_of_a_cluster) {
                options.push((flag.into(), None));
                arg = others.into();
            }
            let word = arg.to_str().unwrap_or_default();
            let joined = match word.starts_with("--") {
                true => word.split_once('='),
                false => (word.split_at_checked(2))
                    .map(|(name, value)| (name, value.trim_start_matches('='))),
            };
            options.push(match joined {
                _ if takes_a_value(word) => (arg, rest.next()),
                Some((name, value)) if takes_a_value(name) => (name.into(), Some(value.into())),
                _ => (arg, None),
            });
        }
        // Only cargo 1.97 and later know the short form.
        for (name, _) in options.iter_mut().filter(|(name, _)| name == "-m") {
            *name = "--manifest-path".into();
        }
        let harness = rest.collect();
        Self { options, harness }
    }

    /// `names` is a list with spaces between.
    pub(super) fn has(&self, names: &str) -> bool {
        self.only(names).next().is_some()
    }

    pub(super) fn chooses_packages(&self) -> bool {
        self.has(PACKAGE_CHOICES)
    }

    pub(super) fn chooses_targets(&self) -> bool {
        self.has(TARGET_CHOICES)
    }

    /// The options with these names, and their values.
    pub(super) fn only(&self, names: &str) -> impl Iterator<Item = &OsString> {
        let is_wanted = |name: &OsStr| names.split_whitespace().any(|wanted| name == wanted);
        let options = self.options.iter().filter(move |(name, _)| is_wanted(name));
        options.flat_map(|(name, value)| [name].into_iter().chain(value))
    }

    pub(super) fn with_value(mut self, name: &str, value: &str) -> Self {
        self.options.push((name.into(), Some(value.into())));
        self
    }

    pub(super) fn with(mut self, flag: &str) -> Self {
        if !self.has(flag) {
            self.options.insert(0, (flag.into(), None));
        }
        self
    }

    pub(super) fn without(mut self, names: &str) -> Self {
        (self.options).retain(|(name, _)| names.split_whitespace().all(|other| name != other));
        self
    }

    pub(super) fn words(&self) -> Vec<OsString> {
        let options = self.options.iter().cloned();
        let words = options.flat_map(|(name, value)| [name].into_iter().chain(value));
        let harness = self.harness.iter().cloned();
        words.chain(["--".into()]).chain(harness).collect()
    }

    /// How many tests of one binary run at once.
    pub(super) fn test_threads(&self) -> usize {
        let variable = std::env::var_os("RUST_TEST_THREADS");
        threads_asked_for(&self.harness, variable.as_deref()).unwrap_or_else(cores)
    }
}

/// What libtest makes of its arguments and of `RUST_TEST_THREADS`.
pub(super) fn threads_asked_for(harness: &[OsString], variable: Option<&OsStr>) -> Option<usize> {
    let line = harness.join(" ".as_ref());
    let line = line.to_string_lossy().replace('=', " ");
    let mut words = line.split(' ').skip_while(|word| *word != "--test-threads");
    let asked = words.nth(1).or(variable.and_then(OsStr::to_str))?;
    asked.parse().ok().filter(|threads| *threads > 0)
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_option_is_understood() {
        let line = "-pa --target-dir=t --config a=b name -- --test-threads=3 --lib";
        let args = CargoArgs::new(&Vec::from_iter(line.split(' ').map(OsString::from)));
        assert!(args.chooses_packages() && !args.chooses_targets());
        assert_eq!(args.test_threads(), 3);
        assert_eq!(Vec::from_iter(args.only("--config")), ["--config", "a=b"]);
        let words = args.without("--target-dir").with("-q").with("-q").words();
        assert_eq!(
            words.join(" ".as_ref()),
            "-q -p a --config a=b name -- --test-threads=3 --lib"
        );
    }

    #[test]
    fn short_options_may_be_joined() {
        for line in ["-r -m a", "-r -ma", "-r -m=a", "-rm a", "-rma"] {
            let args = CargoArgs::new(&Vec::from_iter(line.split(' ').map(OsString::from)));
            assert_eq!(args.words(), ["-r", "--manifest-path", "a", "--"], "{line}");
        }
        assert!(takes_a_value("-vvm") && !takes_a_value("-vv") && !takes_a_value("-rma"));
    }
}
