//! A report lists the waits that a task is in, and none that it has left.

use std::pin::pin;

use lastorders::{Kind, Sim};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;

use crate::support::{assert_only, assert_says, lab};

#[test]
fn an_accept_that_lost_its_select_is_not_listed() {
    let outcome = lab().runs(1).explore(|sim: Sim| async move {
        sim.clone().server("server", |stop| async move {
            let listener = sim.listen(80).await.unwrap();
            tokio::select! {
                _ = listener.accept() => {}
                () = stop => {}
            }
            Notify::new().notified().await;
        });
    });
    let report = assert_only(&outcome, Kind::Hang);
    assert_says(&report, "on a Notify");
    assert!(!report.contains("on a socket"), "{report}");
}

#[test]
fn a_read_that_is_polled_again_is_listed() {
    let outcome = lab().runs(1).explore(|sim: Sim| async move {
        sim.clone().server("server", |stop| async move {
            let listener = sim.listen(80).await.unwrap();
            let mut near = sim.connect("server", 80).await.unwrap();
            let _far = listener.accept().await.unwrap();
            let mut read = pin!(near.read_u8());
            tokio::select! {
                biased;
                _ = &mut read => {}
                () = stop => {}
            }
            read.await.unwrap();
        });
    });
    assert_says(assert_only(&outcome, Kind::Hang), "on a socket");
}
