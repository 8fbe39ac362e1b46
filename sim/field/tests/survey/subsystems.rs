//! tokio-graceful-shutdown 0.20.0.

use std::time::Duration;

use field_kit::{Fallible, caught, clean, lab, lenient_lab, ms, secs};
use lastorders::{Kind, Sim};
use tokio::time::sleep;
use tokio_graceful_shutdown::{SubsystemBuilder, SubsystemHandle, Toplevel};
use tokio_util::sync::CancellationToken;

/// Starts a child while it runs, which the shutdown may overtake.
async fn parent(subsystem: &mut SubsystemHandle, sim: Sim, cleanup: Duration) -> Fallible {
    sleep(ms(10)).await;
    let flushed = sim.promise("the child cleans up");
    let child = async move |subsystem: &mut SubsystemHandle| {
        subsystem.on_shutdown_requested().await;
        sleep(cleanup).await;
        flushed.keep();
        Fallible::Ok(())
    };
    subsystem.start(SubsystemBuilder::new("child", child));
    Ok(())
}

async fn tree(sim: Sim, cleanup: Duration) {
    let token = CancellationToken::new();
    let (signal, stop) = (token.clone(), sim.stop());
    sim.client("signal", async move {
        stop.await;
        signal.cancel();
    });
    sim.clone().server("server", |_| async move {
        let root = async move |root: &mut SubsystemHandle| {
            let run = async move |own: &mut SubsystemHandle| parent(own, sim, cleanup).await;
            root.start(SubsystemBuilder::new("parent", run));
        };
        let toplevel = Toplevel::new_with_shutdown_token(root, token);
        let result = toplevel.handle_shutdown_requests(secs(5)).await;
        assert_eq!(result.is_ok(), cleanup < secs(5), "{result:?}");
    });
}

#[test]
fn a_nested_shutdown() {
    // One for each of the three subsystems.
    let outlived = [(Kind::Outlived, "for an instant"); 3];
    caught(lab(), &outlived, |sim| tree(sim, ms(50)));
}

#[test]
fn a_nested_shutdown_with_grace() {
    clean(lenient_lab(), |sim| tree(sim, ms(50)));
}

#[test]
fn a_shutdown_that_times_out() {
    let cut_off = (Kind::BrokenPromise, "the child cleans up");
    caught(lenient_lab(), &[cut_off], |sim| tree(sim, secs(30)));
}
