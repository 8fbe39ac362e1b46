//! turmoil's side of each benchmark, with the lab's bound on latency and hosts in random order.

#[path = "../work/echo.rs"]
mod echo;
#[path = "../work/races.rs"]
mod races;

use std::sync::Mutex;
use std::time::Duration;

use lastorders_bench::{Hunt, Job, Races, Simulator, Work};
use lastorders_bench::{answer, answer_with_peak_memory, first_failure, order};
use turmoil::net::{TcpListener, TcpStream};
use turmoil::{Builder, Sim};

use crate::races::RACES;

fn main() {
    let (Simulator::Turmoil { tick_millis }, job) = order() else {
        panic!("the order is for another simulator");
    };
    let sim = |seed| {
        Builder::new()
            .rng_seed(seed)
            .tick_duration(Duration::from_millis(tick_millis))
            .simulation_duration(Duration::from_secs(3_600))
            .max_message_latency(Duration::from_millis(10))
            .enable_random_order()
            .build()
    };
    match job {
        Job::Repeat { work, runs } => {
            match work {
                Work::Echo { millis } => {
                    (0..runs).for_each(|seed| echo(sim(seed), millis));
                    echo::assert_all_answered(runs);
                }
                Work::Tiny => (0..runs).for_each(|seed| alone(sim(seed), races::tiny())),
                Work::RealEcho => lastorders_bench::real_echo(runs).expect("loopback works"),
                _ => panic!("only the lab does {work:?}"),
            }
            answer_with_peak_memory();
        }
        Job::Hunt(Races::Planted) => answer(RACES.map(|race| {
            Hunt::new(
                Races::Planted,
                format!("{race:?}"),
                |repaired, base_seed, budget| {
                    first_failure(base_seed, budget, |seed| {
                        alone(sim(seed), races::serve(race, repaired))
                    })
                },
            )
        })),
        _ => panic!("only the lab does {job:?}"),
    }
}

fn alone<T: 'static>(mut sim: Sim<'_>, work: impl Future<Output = T> + 'static) -> T {
    let (send, mut output) = tokio::sync::oneshot::channel();
    sim.client("server", async {
        drop(send.send(work.await));
        Ok(())
    });
    sim.run().expect("the run ends");
    output.try_recv().expect("the work is done")
}

fn echo(mut sim: Sim<'_>, millis: u64) {
    // A client in turmoil's terms, so that the run waits for it to return.
    sim.client("server", async {
        let listener = TcpListener::bind(("0.0.0.0", echo::PORT)).await?;
        Ok(echo::server(|| listener.accept()).await?)
    });
    for name in echo::CLIENTS {
        sim.client(name, async move {
            Ok(echo::client(millis, || TcpStream::connect(("server", echo::PORT))).await?)
        });
    }
    sim.run().expect("the run ends");
}
