//! An ordinary `#[tokio::test]` that is flaky, searched as `lastorders hunt` would.

use std::io;
use std::time::Duration;

use lastorders::__private::explore_test;
use lastorders::Kind;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::trial::Trial;

const ADDRESS: &str = "127.0.0.1:8080";

pub(crate) fn trials() -> [Trial; 2] {
    let name = "flaky-test";
    [
        Trial::new(name, "a sleep, then a connect", Some(Kind::Panic), |lab| {
            explore_test(lab, || test(false))
        })
        .showcase(),
        Trial::new(name, "a wait, then a connect", None, |lab| {
            explore_test(lab, || test(true))
        }),
    ]
}

async fn test(waits: bool) -> io::Result<()> {
    let server = tokio::spawn(async {
        let address = tokio::task::spawn_blocking(|| ADDRESS).await?;
        TcpListener::bind(address).await
    });
    let _listener = match waits {
        true => Some(server.await??),
        false => {
            sleep(Duration::from_millis(50)).await;
            None
        }
    };
    TcpStream::connect(ADDRESS).await.map(drop)
}
