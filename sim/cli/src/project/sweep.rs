//! `lastorders test`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::build::Build;
use super::cargo::Project;
use super::cargo_args::CargoArgs;
use super::error::{COULD_NOT_RUN, Error};
use super::options::TestOptions;
use super::output::Publisher;
use super::reports::{ReportFolder, Search};
use super::summary::{Summary, Verdict};
use super::supervise::{Show, Supervisor};

/// Every release of the lab reads it, and skips: real scenarios have 28 bits, and this one has 29.
const TOKEN_OF_NO_TEST: &str = "v1.g208100100001fuq";
const NO_LAB_TEST: &str = "no lab test ran, so nothing was searched. Check the filter and the \
    packages chosen; a lab test has #[lastorders::test], or calls `Lab::check`";

pub(super) fn run(options: &TestOptions) -> Result<u8, Error> {
    let args = CargoArgs::new(&options.cargo);
    let project = Project::find(&args)?;
    let publisher = Publisher::new(&options.outputs, &project)?;
    let build = match options.search.parallel {
        true => Build::parallel(&project, &args)?,
        false => Build::plain(&project),
    };
    let mut supervisor = Supervisor::new(options.outputs.json)?;
    let folder = || ReportFolder::create(&project.own_folder);
    let only_looks = args.has("--no-run") || args.harness.iter().any(|arg| arg == "--list");

    let mut cargo = build.cargo_test(&args);
    let mut failed_build = None;
    if let Some(time) = options.search.time.filter(|_| !only_looks) {
        // Nothing lists lab tests, so they are counted by a pass in which each skips at once.
        let mut count = build.cargo_test(&args);
        count.env("LASTORDERS_REPLAY", TOKEN_OF_NO_TEST);
        // A test that failed for its skip would hide its later searches.
        count.env_remove("LASTORDERS_STRICT");
        let counted = supervisor.prepare(count, folder()?)?;
        let turns = turns(&counted.searches, args.test_threads());
        let each = (time / turns.max(1)).max(Duration::from_millis(1));
        cargo.env("LASTORDERS_TIME", format!("{}ms", each.as_millis()));
        cargo.env("LASTORDERS_RUNS", "unlimited");
        supervisor.time = Some(time);
        failed_build = Some(counted).filter(|c| c.status != 0 && !c.transcript.has_tests());
    }
    let settings = [
        (
            "LASTORDERS_RUNS",
            options.search.runs.map(|n| n.to_string()),
        ),
        (
            "LASTORDERS_SEED",
            options.search.seed.map(|n| n.to_string()),
        ),
        (
            "LASTORDERS_JOBS",
            options.search.jobs.map(|n| n.to_string()),
        ),
        (
            "LASTORDERS_SHARD",
            options.search.shard.map(|shard| shard.to_string()),
        ),
        (
            "LASTORDERS_PARALLEL",
            options.search.parallel.then(|| "1".into()),
        ),
        (
            "LASTORDERS_STRICT",
            options.search.strict.then(|| "1".into()),
        ),
    ];
    cargo.envs(settings.iter().filter_map(|(k, v)| Some((k, v.as_ref()?))));

    let ended = match failed_build {
        Some(ended) => ended,
        None => supervisor.run(cargo, folder()?, Show::Everything)?,
    };
    if only_looks {
        return Ok(ended.status);
    }
    let mut summary = Summary::of_tests(ended);
    summary.shard = options.search.shard.map(|shard| shard.to_string());
    let is_explained = summary.is_interrupted
        || !summary.other_failures.is_empty()
        || summary.rows_with(Verdict::Fail).next().is_some();
    if summary.status == 0 && summary.rows.is_empty() {
        summary.status = COULD_NOT_RUN;
        summary.errors.push(NO_LAB_TEST.into());
    } else if summary.status != 0 && !is_explained {
        summary
            .errors
            .push("`cargo test` failed; its output says why".into());
    }
    publisher.publish(summary)
}

/// How many searches run one after another. Binaries take turns, and each runs `threads` tests at
/// once, in the order of their names.
fn turns(searches: &[Search], threads: usize) -> u32 {
    let mut binaries = BTreeMap::<_, BTreeMap<_, u32>>::new();
    for search in searches {
        let tests = binaries.entry(search.process).or_default();
        *tests.entry(&search.test).or_default() += 1;
    }
    let longest_queue = |tests: BTreeMap<_, u32>| {
        let mut queues = vec![0; threads.min(tests.len())];
        for searches in tests.into_values() {
            *queues.iter_mut().min()? += searches;
        }
        queues.into_iter().max()
    };
    binaries.into_values().filter_map(longest_queue).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_that_counts_searches_is_whole_and_names_none() {
        let token: lastorders_format::token::Token = TOKEN_OF_NO_TEST.parse().unwrap();
        assert_eq!(token.scenario, 1 << 28);
    }

    #[test]
    fn time_is_shared_among_searches_that_take_turns() {
        let searches = [(1, "a"), (1, "a"), (1, "b"), (1, "c"), (2, "a")].map(|(process, test)| {
            let mut search = Search::default();
            (search.process, search.live.search.test) = (process, Some(test.into()));
            search
        });
        assert_eq!([1, 2, 64].map(|n| turns(&searches, n)), [5, 3, 3]);
    }
}
