//! What `cargo test` says of each test. Its text is the only stable form of that.

use std::collections::BTreeSet;
use std::path::Path;

/// One test binary's part of the output.
#[derive(Debug, Default)]
struct Block {
    /// Unknown under `--quiet`.
    binary: Option<String>,
    /// Cargo names it only for a binary that fails, and only if there are several.
    package: Option<String>,
    has_begun: bool,
    is_finished: bool,
    passed: BTreeSet<String>,
    failed: BTreeSet<String>,
    /// The harness names each test as it ends, which it does not under `--quiet`.
    named: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(super) struct Transcript {
    blocks: Vec<Block>,
    /// The names under the last `failures:`, which count if the result line follows them.
    failure_list: Option<Vec<String>>,
    /// Each binary and test that `--list` printed.
    pub(super) listed: Vec<(String, String)>,
    /// The replay lines that the user has been shown.
    replay_lines: Vec<String>,
}

impl Transcript {
    /// `line` has no colour codes.
    pub(super) fn read(&mut self, line: &str) {
        if line.contains("LASTORDERS_REPLAY=") || line.contains("lastorders replay ") {
            self.replay_lines.push(line.to_owned());
        }
        if let Some(binary) = binary_started(line) {
            let binary = Some(binary);
            return self.blocks.push(Block {
                binary,
                ..Block::default()
            });
        }
        let count = line
            .strip_prefix("running ")
            .and_then(|l| l.split_once(" test"));
        if count.is_some_and(|(count, _)| count.parse::<u64>().is_ok()) {
            if self.blocks.last().is_none_or(|block| block.has_begun) {
                self.blocks.push(Block::default());
            }
            self.blocks.last_mut().expect("just added").has_begun = true;
        }
        let Some(block) = self.blocks.last_mut() else {
            return;
        };
        if line.starts_with("test result: ") {
            block.is_finished = true;
            block
                .failed
                .extend(self.failure_list.take().into_iter().flatten());
        } else if let Some((name, result)) = test_line(line) {
            block.named.insert(name.into());
            match result {
                "ok" => drop(block.passed.insert(name.into())),
                "FAILED" => drop(block.failed.insert(name.into())),
                _ => {}
            }
        } else if let (Some(name), Some(binary)) = (line.strip_suffix(": test"), &block.binary) {
            self.listed.push((binary.clone(), name.into()));
        } else if let Some(rerun) = line.strip_prefix("error: test failed, to rerun pass `-p ") {
            block.package = rerun.split([' ', '@', '`']).next().map(Into::into);
        } else if line == "failures:" {
            self.failure_list = Some(Vec::new());
        } else if let (Some(list), Some(name)) = (&mut self.failure_list, line.strip_prefix("    "))
        {
            list.push(name.into());
        }
    }

    /// Whether the test passed, if the output shows it.
    pub(super) fn has_passed(
        &self,
        package: Option<&str>,
        binary: &str,
        test: &str,
    ) -> Option<bool> {
        let is_its = |block: &&Block| {
            let packages = block.package.as_deref().zip(package);
            block.binary.as_deref().is_none_or(|name| name == binary)
                && packages.is_none_or(|(its, wanted)| its == wanted)
        };
        let blocks = || self.blocks.iter().filter(is_its);
        if blocks().any(|block| block.failed.contains(test)) {
            return Some(false);
        }
        let is_unnamed = blocks().next().is_some()
            && blocks().all(|block| block.is_finished && block.named.is_empty());
        let ended_well = |block: &Block| {
            block.passed.contains(test) || block.is_finished && block.named.contains(test)
        };
        (is_unnamed || blocks().any(ended_well)).then_some(true)
    }

    /// Each failed test's binary, if known, and name.
    pub(super) fn failed(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.blocks.iter().flat_map(|block| {
            let binary = block.binary.as_deref();
            block.failed.iter().map(move |name| (binary, name.as_str()))
        })
    }

    /// False if cargo stopped before any test binary, as it does when the build fails.
    pub(super) fn has_tests(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Whether the harness is printing the output of the tests that failed.
    pub(super) fn is_quoting(&self) -> bool {
        self.failure_list.is_some()
    }

    pub(super) fn has_shown(&self, token: &str) -> bool {
        self.replay_lines.iter().any(|line| line.contains(token))
    }
}

fn test_line(line: &str) -> Option<(&str, &str)> {
    let (name, result) = line.strip_prefix("test ")?.split_once(" ... ")?;
    Some((name.trim_end_matches(" - should panic"), result.trim()))
}

/// The binary that this line of cargo's announces, named as the lab names it.
fn binary_started(line: &str) -> Option<String> {
    if line.starts_with("   Doc-tests ") {
        return Some("rust_out".into());
    }
    // `tests/it.rs (target/debug/deps/it-HASH)`, or under `--verbose` a whole command.
    let said = line.strip_prefix("     Running ")?;
    let is_compiler = said.contains(" --crate-name ") || said.contains("build-script-");
    let words = said.split([' ', '(', ')', '`', '\'']).rev();
    let mut names = words.filter_map(|word| {
        let (name, hash) = Path::new(word).file_stem()?.to_str()?.rsplit_once('-')?;
        (hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok()).then(|| name.to_owned())
    });
    names.next().filter(|_| !is_compiler)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Transcript {
        let mut transcript = Transcript::default();
        text.lines().for_each(|line| transcript.read(line));
        transcript
    }

    const END: &str = "failures:\n\n---- bad stdout ----\n    twin\nfailures:\n    bad\n\n\
        test result: FAILED. 1 passed; 1 failed\n";

    #[test]
    fn a_test_is_judged_in_its_own_binary() {
        let transcript = read(&format!(
            "     Running tests/a.rs (my target/deps/a-0123456789abcdef)\nrunning 2 tests\n\
             test bad ... FAILED\ntest twin - should panic ... ok\n{END}     \
             Running unittests src/lib.rs (t/b-0123456789abcdef)\nrunning 2 tests\ntest bad ... ok\n"
        ));
        assert_eq!(transcript.has_passed(None, "a", "bad"), Some(false));
        assert_eq!(transcript.has_passed(None, "a", "twin"), Some(true));
        assert_eq!(transcript.has_passed(None, "a", "some-thread"), None);
        assert_eq!(transcript.has_passed(None, "b", "bad"), Some(true));
        assert_eq!(transcript.has_passed(None, "b", "crashed"), None);
        assert_eq!(Vec::from_iter(transcript.failed()), [(Some("a"), "bad")]);
    }

    #[test]
    fn packages_may_share_the_names_of_a_binary_and_a_test() {
        let start = "     Running tests/it.rs (t/it-0123456789abcdef)\nrunning 1 test\n";
        let transcript = read(&format!(
            "{start}test bad ... FAILED\n{END}error: test failed, to rerun pass `-p a --test it`\n\
             {start}test bad ... ok\n"
        ));
        assert_eq!(transcript.has_passed(Some("a"), "it", "bad"), Some(false));
        assert_eq!(transcript.has_passed(Some("b"), "it", "bad"), Some(true));
    }

    #[test]
    fn quiet_output_is_enough_unless_it_breaks_off() {
        let transcript = read(&format!("running 2 tests\n.F\n{END}"));
        assert_eq!(transcript.has_passed(None, "a", "bad"), Some(false));
        assert_eq!(transcript.has_passed(None, "a", "twin"), Some(true));
        assert_eq!(
            read("running 2 tests\n.").has_passed(None, "a", "twin"),
            None
        );
    }
}
