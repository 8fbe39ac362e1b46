//! Inputs from proptest strategies. A plan holds the seed and the moves that shrank the value.

use lastorders_engine::{Run, Site};
use lastorders_format::hash::fold;
use lastorders_format::plan::Key;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

#[track_caller]
pub(super) fn draw<S: Strategy>(run: &Run, strategy: &S, site: Site) -> S::Value {
    let (key, seed, path) = run.next_input().unwrap_or((Key::SCENARIO, 0, Vec::new()));
    let bytes = [seed.to_le_bytes(), fold(seed, 1).to_le_bytes()].concat();
    let rng = TestRng::from_seed(RngAlgorithm::XorShift, &bytes);
    // The `PROPTEST_*` variables set these, and a token must mean one run everywhere.
    let config = Config {
        cases: 256,
        max_local_rejects: 65_536,
        max_global_rejects: 1_024,
        max_flat_map_regens: 1_000_000,
        ..Config::default()
    };
    let mut tree = match strategy.new_tree(&mut TestRunner::new_with_rng(config, rng)) {
        Ok(tree) => tree,
        Err(why) => panic!("cannot draw an input: {why}"),
    };
    let exhausted = !path.iter().all(|&simpler| match simpler {
        true => tree.simplify(),
        false => tree.complicate(),
    });
    let drawn = tree.current();
    run.input_drawn(key, site, format!("{drawn:?}"), exhausted);
    drawn
}
