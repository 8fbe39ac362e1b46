//! Runs a model, says how far it searched, and runs its faulty twin in a child process.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{self, Command};
use std::{env, panic, thread};

/// Set in the child process that runs a twin.
const IN_CHILD: &str = "LOOM_TESTS_TWIN";
const CAUGHT: &str = "caught in interleaving ";

// loom runs all of a model's threads on the test's own thread, so these are per test.
thread_local! {
    static INTERLEAVINGS: Cell<u64> = const { Cell::new(0) };
    static REACHED: RefCell<BTreeSet<&'static str>> = const { RefCell::new(BTreeSet::new()) };
}

/// Notes that this interleaving got to `label`. See [`Model::must_reach`].
pub fn reached(label: &'static str) {
    REACHED.with_borrow_mut(|labels| labels.insert(label));
}

/// How far to search, and what the search has to reach.
///
/// `LOOM_MAX_PREEMPTIONS` replaces the bound. loom's limits on time and permutations are ignored,
/// because loom passes a search that they cut short.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Model {
    preemptions: Option<usize>,
    labels: &'static [&'static str],
}

impl Model {
    /// Explores every interleaving.
    pub const fn exhaustive() -> Self {
        Self {
            preemptions: None,
            labels: &[],
        }
    }

    /// Explores the interleavings in which running threads are preempted at most this often.
    pub const fn bounded(preemptions: usize) -> Self {
        Self {
            preemptions: Some(preemptions),
            labels: &[],
        }
    }

    /// Fails the check unless some interleaving passes each label to [`reached`]. Name both sides
    /// of the race: a model whose state loom cannot see passes after one interleaving.
    pub const fn must_reach(self, labels: &'static [&'static str]) -> Self {
        Self { labels, ..self }
    }

    /// Panics if any interleaving of `model` fails. Otherwise says how many there were.
    pub fn check(self, model: impl Fn() + Send + Sync + 'static) {
        let extent = self.explore(model);
        let reached = REACHED.take();
        for label in self.labels {
            assert!(reached.contains(label), "no interleaving reached {label:?}");
        }
        say(&format!("{} interleavings, {extent}", INTERLEAVINGS.get()));
    }

    /// Panics unless `twin` fails, and with a message that contains `symptom`.
    ///
    /// A failing model often panics again in a destructor, which aborts the process. So this runs
    /// the calling test once more in a child process: call it once, and do nothing else there.
    pub fn catches(self, symptom: &str, twin: impl Fn() + Send + Sync + 'static) {
        if env::var_os(IN_CHILD).is_some() {
            panic::set_hook(Box::new(|panic| {
                eprintln!("{CAUGHT}{}\n{panic}", INTERLEAVINGS.get());
                process::exit(101);
            }));
            let extent = self.explore(twin);
            return eprintln!("passed {} interleavings, {extent}", INTERLEAVINGS.get());
        }
        let child = Command::new(env::current_exe().expect("the test binary has a path"))
            .args([&test_name(), "--exact", "--include-ignored", "--nocapture"])
            .env(IN_CHILD, "1")
            .output()
            .expect("the test binary can be run again");
        let output = String::from_utf8_lossy(&child.stderr);
        let Some((count, failure)) = output
            .split_once(CAUGHT)
            .and_then(|(_, s)| s.split_once('\n'))
        else {
            panic!("the twin was not caught ({}):\n{output}", child.status);
        };
        assert!(
            failure.contains(symptom),
            "the twin failed without {symptom:?}:\n{failure}"
        );
        say(&format!("{CAUGHT}{count}: {symptom}"));
    }

    fn explore(self, model: impl Fn() + Send + Sync + 'static) -> String {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = builder.preemption_bound.or(self.preemptions);
        builder.max_duration = None;
        builder.max_permutations = None;
        builder.checkpoint_file = None;
        INTERLEAVINGS.set(0);
        REACHED.take();
        builder.check(move || {
            INTERLEAVINGS.set(INTERLEAVINGS.get() + 1);
            model();
        });
        match builder.preemption_bound {
            None => "exhaustive".to_owned(),
            Some(bound) => format!("all with up to {bound} preemptions"),
        }
    }
}

fn test_name() -> String {
    thread::current()
        .name()
        .expect("libtest names each test's thread")
        .to_owned()
}

/// Writes past libtest's capture, so that a plain `cargo test` shows the line.
fn say(line: &str) {
    let _ = io::stderr().write_all(format!("{}: {line}\n", test_name()).as_bytes());
}
