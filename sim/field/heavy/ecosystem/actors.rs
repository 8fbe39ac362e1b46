//! An actor is asked to stop, and is waited for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use field_kit::{Fallible, caught, clean, lenient_lab};
use kameo::actor::Spawn;
use lastorders::{Kind, Promise, Sim};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::time::sleep;

use crate::parts::{DELAY, Saver};

async fn kameo(sim: Sim, awaits_the_result: bool) {
    sim.server("app", |stop| async move {
        let has_saved = Arc::new(AtomicBool::new(false));
        let actor = Saver::spawn(Saver(has_saved.clone()));
        stop.await;
        actor.stop_gracefully().await?;
        if awaits_the_result {
            actor.wait_for_shutdown_result().await.unwrap();
        } else {
            actor.wait_for_shutdown().await;
        }
        assert!(has_saved.load(SeqCst), "on_stop has not ended");
        Fallible::Ok(())
    });
}

#[test]
fn kameo_is_stopped_gracefully() {
    let too_soon = (Kind::Panic, "on_stop has not ended");
    caught(lenient_lab(), &[too_soon], |sim| kameo(sim, false));
    clean(lenient_lab(), |sim| kameo(sim, true));
}

struct Worker;

impl Actor for Worker {
    type Msg = Promise;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Promise>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Promise>,
        job: Promise,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        sleep(DELAY).await;
        job.keep();
        Ok(())
    }
}

/// Jobs go to a child, and its supervisor is drained.
async fn ractor(sim: Sim, drains_the_child: bool) -> Fallible {
    let (made, child) = tokio::sync::oneshot::channel();
    sim.server("app", |stop| async move {
        let parent = Actor::spawn(None, Worker, ()).await?.0;
        let _ = made.send(
            Actor::spawn_linked(None, Worker, (), parent.get_cell())
                .await?
                .0,
        );
        stop.await;
        if drains_the_child {
            parent.drain_children_and_wait(None).await;
        }
        let _ = parent.drain();
        Fallible::Ok(parent.wait(None).await?)
    });
    let child = child.await?;
    for _ in 0..3 {
        if let Err(ractor::MessagingErr::SendErr(job)) = child.cast(sim.promise("an accepted job"))
        {
            job.waive();
        }
        sleep(DELAY / 2).await;
    }
    Ok(())
}

#[test]
fn ractor_is_drained() {
    let killed = (Kind::BrokenPromise, "an accepted job");
    caught(lenient_lab(), &[killed], |sim| ractor(sim, false));
    clean(lenient_lab().parallel(true), |sim| ractor(sim, true));
}
