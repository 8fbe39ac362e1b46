//! The lab's side of each benchmark, through its public API and with its default settings.

#[allow(
    dead_code,
    reason = "its count is a static, which each of the lab's runs has afresh"
)]
#[path = "../work/echo.rs"]
mod echo;
#[allow(dead_code, reason = "only the sound gate is proved")]
#[path = "../../../lab/tests/parallel/gate.rs"]
mod gate;
#[path = "../../../lab/tests/lab/races/harder/mod.rs"]
mod harder;
#[path = "../work/heartbeat.rs"]
mod heartbeat;
#[path = "../work/loads.rs"]
mod loads;
#[path = "../work/no_await.rs"]
mod no_await;
#[path = "../work/races.rs"]
mod races;
mod sync {
    pub use std::sync::Mutex;
    pub use std::sync::atomic::{AtomicBool, AtomicUsize};
}

use std::net::Ipv4Addr;
use std::sync::Mutex;
use std::time::Duration;

use lastorders::__private::{Part, until_first_failure, without};
use lastorders::{Finding, Kind, Lab, Outcome, Sim};
use lastorders_bench::{
    Attempt, Build, GATES, HEURISTICS, Hunt, Job, Proof, Races, STRATEGIES, Simulator,
    WINDOW_SEEDS, Work, answer, answer_with_peak_memory, order, real_echo,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::heartbeat::hit_rate;
use crate::races::{RACES, Race};

fn main() {
    let (Simulator::Lab { threads, build }, job) = order() else {
        panic!("the order is for another simulator");
    };
    let lab = || {
        Lab::new()
            .jobs(threads)
            .seed(1)
            .parallel(build == Build::Instrumented)
    };
    match job {
        Job::Repeat {
            work: Work::RealEcho,
            runs,
        } => {
            real_echo(runs).expect("loopback works");
            answer_with_peak_memory();
        }
        Job::Repeat {
            work: Work::RealChild,
            runs,
        } => {
            (0..runs).for_each(|_| child().expect("the child runs"));
            answer_with_peak_memory();
        }
        Job::Nothing => answer(()),
        Job::Repeat { work, runs } => {
            let outcome = repeat(lab().runs(runs), work);
            let is_as_planned =
                outcome.findings().len() == usize::from(matches!(work, Work::Leak { .. }));
            assert!(is_as_planned && outcome.runs() == runs, "{outcome}");
            answer_with_peak_memory();
        }
        Job::Count => {
            let counts = repeat(lab().runs(1), Work::Echo { millis: 30_000 })
                .summary()
                .counts;
            answer([
                ("polls", counts.polls),
                ("visits to a lane", counts.visits),
                ("kernel calls", counts.kernel_calls),
                ("clock reads", counts.clock_reads),
                ("takes of its lock", counts.locks),
            ]);
        }
        Job::StartUp => {
            const SEARCHES: u32 = 200;
            let search = || lab().runs(1).explore(|_| async {}).runs();
            // The self-test comes once in a process.
            search();
            let searches = Attempt::timed(|| Some((0..SEARCHES).map(|_| search()).sum()));
            answer(searches.cpu_seconds / f64::from(SEARCHES));
        }
        Job::Hunt(races) => answer(hunt_all(lab, races)),
        Job::HuntWithout { races, part } => {
            let name = STRATEGIES.iter().chain(&HEURISTICS).nth(part);
            let part: Part = serde_json::from_value(serde_json::json!(name)).expect("it is a part");
            answer(hunt_all(|| without(lab(), part), races));
        }
        Job::Prove { preemptions } => {
            let lab = lab().exhaustive(preemptions);
            let races = no_await::RACES.map(|(race, side)| {
                prove(race, || {
                    lab.explore(move |sim| at_once(sim, no_await::sides(side, true)))
                })
            });
            let gates = GATES.map(|(name, users)| {
                prove(name, || lab.explore(move |_| gate::model(None, users)))
            });
            answer(Vec::from_iter(races.into_iter().chain(gates)));
        }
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

fn child() -> std::io::Result<()> {
    loads::child(&serde_json::to_string(&(order().0, Job::Nothing))?)
}

fn prove(name: &str, search: impl FnOnce() -> Outcome) -> Proof {
    Proof::timed(name, || {
        let outcome = search();
        assert!(
            outcome.is_exhaustive() && outcome.findings().is_empty(),
            "{outcome}"
        );
        outcome.runs()
    })
}

fn hunt_all(lab: impl Fn() -> Lab + Copy, races: Races) -> Vec<Hunt> {
    let hunt_harder = |&(race, serve): &(&str, harder::Serve)| {
        hunt(lab, races, race, move |sim, repaired| async move {
            sim.server("server", |stop| async move {
                assert!(!serve(Box::pin(stop), repaired).await)
            });
        })
    };
    match races {
        Races::Planted => Vec::from(RACES.map(|race| {
            hunt(lab, races, format!("{race:?}"), move |sim, repaired| {
                planted(sim, race, repaired)
            })
        })),
        Races::NoAwait => Vec::from(no_await::RACES.map(|(race, side)| {
            hunt(lab, races, race, move |sim, repaired| {
                at_once(sim, no_await::sides(side, repaired))
            })
        })),
        Races::Tuning => harder::TUNING.iter().map(hunt_harder).collect(),
        Races::HeldOut => harder::HELD_OUT.iter().map(hunt_harder).collect(),
    }
}

fn hunt<F: Future<Output = ()> + Send + 'static>(
    lab: impl Fn() -> Lab,
    races: Races,
    race: impl ToString,
    scenario: impl Fn(Sim, bool) -> F + Copy + Send + Sync + 'static,
) -> Hunt {
    Hunt::new(races, race, |repaired, seed, budget| {
        let search = |lab: Lab, runs: u64| {
            lab.seed(seed)
                .runs(runs.min(budget))
                .explore(move |sim| scenario(sim, repaired))
        };
        let outcome = search(until_first_failure(lab()), budget);
        let first = outcome.findings().first().and_then(Finding::first_run);
        // An allowed finding is not replayed or reported, which no peer does either.
        let allowing = [Kind::Leak, Kind::Panic, Kind::Hang]
            .into_iter()
            .fold(lab(), Lab::allow);
        Attempt::timed(|| (search(allowing, first.unwrap_or(budget)), first).1)
    })
}

async fn at_once(_: Sim, sides: [impl FnOnce() + Send + 'static; 2]) {
    for task in sides.map(|side| tokio::spawn(async move { side() })) {
        let _ = task.await;
    }
}

fn repeat(lab: Lab, work: Work) -> Outcome {
    match work {
        Work::Echo { millis } => {
            let outcome = lab.explore(move |sim| echo(sim, millis));
            assert!(
                echo::CLIENTS
                    .iter()
                    .all(|name| outcome.reached(name) == outcome.runs())
            );
            outcome
        }
        Work::SharedEcho => lab.isolate(false).explore(|sim| echo(sim, 30_000)),
        Work::Closures { count } => lab.explore(move |_| loads::closures(count)),
        Work::Connections { count } => lab.explore(move |_| loads::connections(count)),
        Work::Bulk { megabytes } => lab.explore(move |_| loads::bulk(megabytes)),
        Work::Leak { ticks } => lab.explore(move |sim| loads::leak(sim, ticks)),
        Work::Files { count } => lab.explore(move |_| loads::files(count)),
        Work::Fixture => {
            let fixture = tempfile::NamedTempFile::new().expect("there is a temporary folder");
            fixture.as_file().set_len(1 << 30).expect("it has room");
            let path = fixture.path().to_owned();
            lab.isolate(true)
                .explore(move |_| loads::read_through(path.clone()))
        }
        Work::Child => lab.explore(|_| async { child() }),
        Work::RealEcho | Work::RealChild | Work::Http => unreachable!("{work:?} is done elsewhere"),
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
        let (own, client) = (
            sim.clone(),
            echo::client(millis, move || TcpStream::connect(address)),
        );
        sim.client(
            name,
            async move { client.await.map(|()| own.reached(name)) },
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
