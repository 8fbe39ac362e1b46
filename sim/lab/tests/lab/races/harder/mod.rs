//! Races that need several coincidences, a narrow window, or luck in a crowd. The benchmarks also
//! compile them against shuttle's `tokio` and `Mutex`.
//!
//! Each returns whether its rule was broken. The repaired twins hold in every order, even with no clock.

mod coincidences;
mod held_out;
mod tuning;
mod windows;

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::Mutex;

pub(crate) type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;
/// Takes the stop, and whether to repair the race.
pub(crate) type Serve = fn(Boxed<()>, bool) -> Boxed<bool>;

macro_rules! listed {
    ($($set:ident: $($race:ident),*;)*) => {
        [$($((stringify!($race), |stop, repaired| Box::pin($set::$race(stop, repaired)))),*),*]
    };
}

pub(crate) const TUNING: [(&str, Serve); 18] = listed!(
    coincidences: deaf_reload, three_hand_overs, late_upgrade, double_reply, orphaned_follower, revived_session;
    windows: torn_frame, job_in_transit, lost_wake_up, redial_after_close, reused_slot, unlisted_peer;
    tuning: task_after_shutdown, close_gives_up, delete_races_post, reply_lost_at_eof, idle_connection_untold,
        returned_between_locks;
);
/// No number in the search may be chosen for their sake, or their figures would mean nothing.
pub(crate) const HELD_OUT: [(&str, Serve); 6] = listed!(
    held_out: cure_cuts_a_call, refused_and_run, silent_downgrade, session_left_behind, newcomer_in_the_backlog,
        last_handle_dropped;
);

#[derive(Default)]
struct Shared<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> Shared<T> {
    fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.lock().unwrap())
    }

    #[track_caller]
    fn spawn<F>(&self, task: impl FnOnce(Self) -> F) -> JoinHandle<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        tokio::spawn(task(Self(self.0.clone())))
    }
}

async fn nap(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// Ticks for a minute.
fn ticker() -> JoinHandle<()> {
    tokio::spawn(async {
        for _ in 0..600 {
            nap(100).await;
        }
    })
}

fn noise(tasks: u64) -> Vec<JoinHandle<()>> {
    let busy = |nth| {
        tokio::spawn(async move {
            for _ in 0..3 {
                nap(1 + nth % 23).await;
            }
        })
    };
    (0..tasks).map(busy).collect()
}

async fn join(tasks: impl IntoIterator<Item = JoinHandle<()>>) {
    for task in tasks {
        task.await.unwrap();
    }
}

async fn cancel(tasks: impl IntoIterator<Item = JoinHandle<()>>) {
    for task in tasks {
        task.abort();
        let _ = task.await;
    }
}
