//! How often the lab hits a leak, with and without a heartbeat to distract it.

use std::time::Duration;

use lastorders::{Kind, Lab, Sim};

const HIT_RATE_RUNS: u64 = 3_000;

pub fn hit_rate<F>(
    lab: Lab,
    with_heartbeat: bool,
    scenario: impl Fn(Sim) -> F + Send + Sync + 'static,
) -> f64
where
    F: Future<Output = ()> + Send + 'static,
{
    let lab = lab.runs(HIT_RATE_RUNS).allow(Kind::Leak);
    let outcome = lab.explore(move |sim| {
        if with_heartbeat {
            sim.client("heartbeat", heartbeat());
        }
        scenario(sim)
    });
    assert!(outcome.findings().is_empty(), "{outcome}");
    outcome.allowed(Kind::Leak) as f64 / outcome.runs() as f64
}

async fn heartbeat() {
    let mut beats = tokio::time::interval(Duration::from_secs(15));
    loop {
        beats.tick().await;
    }
}
