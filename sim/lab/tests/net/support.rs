use std::io;

use lastorders::{Finish, Lab, Outcome, Sim};
use tokio::net::{TcpListener, TcpStream};

pub(crate) use crate::asserts::{assert_clean, assert_only, assert_says, ms, secs};

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) fn lab() -> Lab {
    Lab::new().seed(1).runs(100)
}

#[track_caller]
pub(crate) fn assert_always(outcome: &Outcome, label: &str) {
    assert_clean(outcome);
    assert_eq!(outcome.reached(label), outcome.runs(), "{label}: {outcome}");
}

/// An outcome that has been checked already.
pub(crate) struct Finished(pub(crate) Outcome);

/// Searches a scenario that is one server, which must get to its end in every run.
#[track_caller]
pub(crate) fn always_finishes<F>(
    lab: Lab,
    body: impl Fn(Sim) -> F + Clone + Send + Sync + 'static,
) -> Finished
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let outcome = explore_server(lab, move |sim| {
        let work = body(sim.clone());
        async move { work.await.map(|()| sim.reached("the end")) }
    });
    assert_always(&outcome, "the end");
    Finished(outcome)
}

pub(crate) fn explore_server<F>(
    lab: Lab,
    body: impl Fn(Sim) -> F + Clone + Send + Sync + 'static,
) -> Outcome
where
    F: Future<Output: Finish> + Send + 'static,
{
    lab.explore(move |sim| {
        sim.server("server", |_| body(sim.clone()));
        async {}
    })
}

/// The end that dialled, and the end that was accepted.
pub(crate) async fn connected(address: &str) -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(address).await?;
    let near = TcpStream::connect(listener.local_addr()?).await?;
    Ok((near, listener.accept().await?.0))
}

/// Bytes in which any loss, repeat or swap shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Runs one ignored test of this binary in a process of its own.
pub(crate) fn child(test: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", test]);
    command
}
