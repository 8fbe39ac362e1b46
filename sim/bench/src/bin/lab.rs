//! The lab's side of each benchmark, through its public API and with its default settings.

#[path = "../work/echo.rs"]
mod echo;
#[path = "../work/heartbeat.rs"]
mod heartbeat;
#[path = "../work/loads.rs"]
mod loads;
#[path = "../work/races.rs"]
mod races;

use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::time::Duration;

use lastorders::{Lab, Outcome, Sim};
use lastorders_bench::{
    Hunt, Job, Simulator, WINDOW_SEEDS, Work, answer, answer_with_peak_memory, order, real_echo,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::heartbeat::hit_rate;
use crate::races::{RACES, Race};

fn main() {
    let (Simulator::Lab { threads }, job) = order() else {
        panic!("the order is for another simulator");
    };
    let lab = || Lab::new().jobs(threads).seed(1);
    match job {
        Job::Repeat {
            work: Work::RealEcho,
            runs,
        } => {
            real_echo(runs).expect("loopback works");
            answer_with_peak_memory();
        }
        Job::Repeat { work, runs } => {
            let outcome = repeat(lab().runs(runs), work);
            let is_as_planned =
                outcome.findings().len() == usize::from(matches!(work, Work::Leak { .. }));
            assert!(is_as_planned && outcome.runs() == runs, "{outcome}");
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
        Job::Windows { windows, noise } => {
            let search = |seed| {
                lab()
                    .seed(seed)
                    .explore(move |sim| loads::windows(sim, windows, noise))
            };
            answer(
                (0..WINDOW_SEEDS)
                    .filter(|&seed| !search(seed).findings().is_empty())
                    .count(),
            );
        }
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
        Work::IsolatedEcho => lab.isolate(true).explore(|sim| echo(sim, 30_000)),
        Work::Closures { count } => lab.explore(move |_| loads::closures(count)),
        Work::Connections { count } => lab.explore(move |_| loads::connections(count)),
        Work::Bulk { megabytes } => lab.explore(move |_| loads::bulk(megabytes)),
        Work::Leak { ticks } => lab.explore(move |sim| loads::leak(sim, ticks)),
        Work::RealEcho => unreachable!("it makes no run"),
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
    let address = (Ipv4Addr::LOCALHOST, echo::PORT);
    sim.server("server", |_| async move {
        let listener = TcpListener::bind(address).await?;
        echo::server(|| listener.accept()).await
    });
    for name in echo::CLIENTS {
        sim.client(
            name,
            echo::client(millis, move || TcpStream::connect(address)),
        );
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
