//! Inputs from proptest strategies. A plan holds the seed and the moves that shrank the value.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::model::{Input, Key, Site, fold, hash};
use crate::run::Run;

#[track_caller]
pub(super) fn draw<S: Strategy>(run: &Run, strategy: &S, site: Site) -> S::Value {
    let given = run.with_world(|world| {
        let key = world.fresh_key();
        let shrunk = world
            .record
            .plan
            .shrunk_inputs
            .iter()
            .find(|(of, _)| *of == key);
        let path = shrunk.map(|(_, path)| path.clone()).unwrap_or_default();
        (key, fold(world.record.plan.input_seed, key.0.into()), path)
    });
    let (key, seed, path) = given.unwrap_or((Key::SCENARIO, 0, Vec::new()));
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
    let value = format!("{drawn:?}");
    run.with_world(|world| {
        world.record.digest = fold(world.record.digest, hash(value.as_bytes()));
        world.record.inputs.push(Input {
            key,
            site,
            value,
            exhausted,
        });
    });
    drawn
}
