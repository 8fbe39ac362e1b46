//! The lab's side of each benchmark, through its public API and with its default settings.

#[path = "../work/echo.rs"]
mod echo;
#[path = "../work/heartbeat.rs"]
mod heartbeat;
#[path = "../work/races.rs"]
mod races;

use std::sync::Mutex;
use std::time::Duration;

use lastorders::{Lab, Outcome, Sim};
use lastorders_bench::{Hunt, Job, Simulator, Work, answer, answer_with_peak_memory, order};
use tokio::time::sleep;

use crate::heartbeat::hit_rate;
use crate::races::{RACES, Race};

fn main() {
    let (Simulator::Lab { threads }, job) = order() else {
        panic!("the order is for another simulator");
    };
    let lab = || Lab::new().jobs(threads).seed(1);
    match job {
        Job::Repeat { work, runs } => {
            let outcome = repeat(lab().runs(runs), work);
            let is_clean = outcome.findings().is_empty();
            assert!(is_clean && outcome.runs() == runs, "{outcome}");
            answer_with_peak_memory();
        }
        Job::Hunt => answer(RACES.map(|race| {
            Hunt::new(race, |repaired, seed, budget| {
                // A search goes on after a failure, but its first runs are those of a shorter one.
                [16, 128, 1_024, budget].into_iter().find_map(|runs| {
                    let lab = lab().seed(seed).runs(runs.min(budget));
                    let outcome = lab.explore(move |sim| planted(sim, race, repaired));
                    outcome.findings().first()?.first_run()
                })
            })
        })),
        Job::HitRates { with_heartbeat } => answer(RACES.map(|race| {
            let rate = hit_rate(lab(), with_heartbeat, move |sim| planted(sim, race, false));
            (format!("{race:?}"), rate)
        })),
        Job::Shrink { .. } => panic!("{job:?} needs rmcp"),
    }
}

fn repeat(lab: Lab, work: Work) -> Outcome {
    match work {
        Work::Echo { millis } => {
            let outcome = lab.explore(move |sim| echo(sim, millis));
            echo::assert_all_answered(outcome.runs());
            outcome
        }
        Work::Tiny => lab.explore(|sim| async move {
            sim.server("server", |_| races::tiny());
        }),
        Work::Sleepers { tasks } => lab.explore(move |sim| async move {
            sim.server("server", |_| sleepers(tasks));
        }),
    }
}

/// The server ignores the stop, so that every run does all of the work, as the peers' do.
async fn echo(sim: Sim, millis: u64) {
    let own = sim.clone();
    sim.server("server", |_| async move {
        let listener = own.listen(echo::PORT).await?;
        echo::server(|| listener.accept()).await
    });
    for name in echo::CLIENTS {
        let own = sim.clone();
        sim.client(name, async move {
            echo::client(millis, || own.connect("server", echo::PORT)).await
        });
    }
}

async fn sleepers(tasks: u64) {
    let nap = |millis| tokio::spawn(async move { sleep(Duration::from_millis(millis)).await });
    for task in Vec::from_iter((1..=tasks).map(nap)) {
        task.await.expect("no sleeper panics");
    }
}

/// The lab is not told of the worker that is left behind: it has to find the leak.
async fn planted(sim: Sim, race: Race, repaired: bool) {
    sim.server("server", |stop| async move {
        stop.await;
        races::serve(race, repaired).await;
    });
}
