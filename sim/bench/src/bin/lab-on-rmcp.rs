//! The lab's rows that need rmcp, which would slow every rebuild of the others.

#[path = "../work/heartbeat.rs"]
mod heartbeat;
#[path = "../../../demo/src/register_after_sweep.rs"]
mod leak;

use lastorders::{Kind, Lab};
use lastorders_bench::{Job, answer, order};

use crate::heartbeat::hit_rate;

fn main() {
    let lab = leak::settings(Lab::new().jobs(1));
    let scenario = |sim| leak::scenario(sim, false);
    match order().1 {
        Job::HitRates { with_heartbeat } => {
            answer([("rmcp leak", hit_rate(lab.seed(1), with_heartbeat, scenario))]);
        }
        Job::Shrink { seed } => {
            let outcome = lab.seed(seed).runs(100).explore(scenario);
            match outcome.findings() {
                [leak] if leak.kind() == Kind::Leak => answer(leak.choices()),
                _ => panic!("expected one leak: {outcome}"),
            }
        }
        job => panic!("{job:?} does not need rmcp"),
    }
}
