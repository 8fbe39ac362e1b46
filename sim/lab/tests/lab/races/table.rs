//! The racing code. The benchmarks also compile it against other simulators' `tokio` and `Mutex`.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinHandle, yield_now};

use super::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Race {
    ChannelWake,
    NotifyWake,
    FirstPoll,
    ReadyAwait,
    TwentyYields,
    FortyMillis,
}

#[derive(Default)]
struct Table {
    is_closed: bool,
    workers: Vec<JoinHandle<()>>,
}

type Shared = Arc<Mutex<Table>>;

/// The repair is to look at `is_closed` under the same lock as the insertion.
fn register(table: &Shared, repaired: bool) {
    let mut table = table.lock().unwrap();
    if !(repaired && table.is_closed) {
        table.workers.push(tokio::spawn(pending()));
    }
}

async fn sweep(table: Shared) {
    let workers = {
        let mut table = table.lock().unwrap();
        table.is_closed = true;
        std::mem::take(&mut table.workers)
    };
    for worker in workers {
        worker.abort();
        let _ = worker.await;
    }
}

/// Returns whether a worker was left behind, for simulators that cannot see a leak themselves.
pub(crate) async fn serve(race: Race, repaired: bool) -> bool {
    let table = Shared::default();
    let (wake, woken) = oneshot::channel::<()>();
    let notify = Arc::new(Notify::new());
    let (own_table, own_notify) = (table.clone(), notify.clone());
    let handler = tokio::spawn(async move {
        match race {
            Race::ChannelWake => drop(woken.await),
            Race::NotifyWake => own_notify.notified().await,
            Race::ReadyAwait if own_table.lock().unwrap().is_closed => return,
            Race::ReadyAwait => drop(tokio::sync::Mutex::new(()).lock().await),
            Race::FirstPoll | Race::TwentyYields | Race::FortyMillis => {}
        }
        register(&own_table, repaired);
    });
    if matches!(race, Race::ChannelWake | Race::NotifyWake) {
        tokio::time::sleep(Duration::from_secs(2)).await;
        drop(wake);
        notify.notify_one();
    }
    let swept = table.clone();
    let rival = tokio::spawn(async move {
        match race {
            Race::TwentyYields => {
                for _ in 0..20 {
                    yield_now().await;
                }
            }
            Race::FortyMillis => tokio::time::sleep(Duration::from_millis(40)).await,
            _ => {}
        }
        sweep(swept).await;
    });
    handler.await.unwrap();
    rival.await.unwrap();
    !table.lock().unwrap().workers.is_empty()
}
