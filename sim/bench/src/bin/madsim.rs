//! madsim's side of each benchmark. Its default latency is the lab's bound, 10 ms.

extern crate madsim_tokio as tokio;

#[path = "../work/echo.rs"]
mod echo;
#[path = "../work/races.rs"]
mod races;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use lastorders_bench::{Hunt, Job, Races, Simulator, Work};
use lastorders_bench::{answer, answer_with_peak_memory, first_failure, order};
use madsim::net::{TcpListener, TcpStream};
use madsim::runtime::{Handle, Runtime};

use crate::races::RACES;

fn main() {
    let (Simulator::Madsim { thread_per_run }, job) = order() else {
        panic!("the order is for another simulator");
    };
    match job {
        Job::Repeat { work, runs } => {
            match work {
                Work::Echo { millis } => {
                    (0..runs).for_each(|seed| run(thread_per_run, seed, echo(millis)));
                    echo::assert_all_answered(runs);
                }
                Work::Tiny => (0..runs).for_each(|seed| run(thread_per_run, seed, races::tiny())),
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
                        run(thread_per_run, seed, races::serve(race, repaired))
                    })
                },
            )
        })),
        _ => panic!("only the lab does {job:?}"),
    }
}

/// `#[madsim::test]` starts a thread for each run, as the lab does, so that hash order replays.
fn run<F: Future<Output: Send> + Send>(on_fresh_thread: bool, seed: u64, work: F) -> F::Output {
    let run = || Runtime::with_seed_and_config(seed, Default::default()).block_on(work);
    match on_fresh_thread {
        true => std::thread::scope(|scope| scope.spawn(run).join().expect("the run passes")),
        false => run(),
    }
}

async fn echo(millis: u64) {
    let address = |host| SocketAddr::from((Ipv4Addr::new(10, 0, 0, host), echo::PORT));
    let node = |host| {
        Handle::current()
            .create_node()
            .ip(address(host).ip())
            .build()
    };
    let server = address(1);
    let mut nodes = vec![node(1).spawn(async move {
        let listener = TcpListener::bind(server).await?;
        echo::server(|| listener.accept()).await
    })];
    for host in (2..).take(echo::CLIENTS.len()) {
        nodes.push(node(host).spawn(echo::client(millis, move || TcpStream::connect(server))));
    }
    for node in nodes {
        node.await.expect("no node panics").expect("no node fails");
    }
}
