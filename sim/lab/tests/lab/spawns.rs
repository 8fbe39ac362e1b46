//! The unusual ways to start a task, and to lose one.

use std::future::pending;

use lastorders::{Kind, Profile};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use crate::support::{Seen, assert_clean, assert_only, assert_says, lab, ms, server};

struct OnDrop(fn());

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

fn is_judged_rightly(spawn: fn() -> JoinHandle<()>) {
    let scenario = |joins: bool| {
        server(move |_, stop| async move {
            let workers = [spawn(), spawn()];
            stop.await;
            for worker in workers.into_iter().filter(|_| joins) {
                worker.abort();
                let _ = worker.await;
            }
        })
    };
    assert_says(
        assert_only(&lab().explore(scenario(false)), Kind::Leak),
        "spawns.rs",
    );
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn handle_spawn() {
    is_judged_rightly(|| Handle::current().spawn(pending()));
}

#[test]
fn a_spawn_under_handle_enter() {
    is_judged_rightly(|| {
        let handle = Handle::current();
        let _entered = handle.enter();
        tokio::spawn(pending())
    });
}

#[test]
fn handles_can_be_entered_between_spawns() {
    assert_clean(&lab().explore(|_| async {
        let before = tokio::spawn(async {});
        let under = {
            let handle = Handle::current();
            let _entered = handle.enter();
            tokio::spawn(async {})
        };
        tokio::try_join!(before, under, tokio::spawn(async {})).unwrap();
    }));
}

#[test]
fn a_task_from_handle_spawn_races_its_spawner() {
    let outcome = lab().explore(server(|_, _| async {
        let child = Handle::current().spawn(async {});
        tokio::task::yield_now().await;
        assert!(child.is_finished());
    }));
    assert_only(&outcome, Kind::Panic);
}

#[test]
fn tasks_that_share_a_queue_are_noted() {
    let outcome = lab().explore(server(|_, _| async {
        let handle = Handle::current();
        let _ = tokio::join!(handle.spawn(async {}), handle.spawn(async {}));
    }));
    assert_clean(&outcome);
    assert_says(&outcome, "only partly searched");
}

#[test]
fn a_spawn_in_drop_belongs_to_the_server() {
    let leaks = || OnDrop(|| drop(tokio::spawn(pending::<()>())));
    let in_the_server = lab().explore(server(move |_, stop| async move {
        let _guard = leaks();
        stop.await;
    }));
    assert_only(&in_the_server, Kind::Leak);

    let in_an_aborted_task = lab().explore(server(move |_, stop| async move {
        let (mut tasks, guard) = (JoinSet::new(), leaks());
        tasks.spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        });
        stop.await;
        tasks.shutdown().await;
    }));
    assert_only(&in_an_aborted_task, Kind::Leak);
}

#[test]
fn what_destructors_do_at_teardown_is_no_fault() {
    assert_clean(&lab().explore(server(|sim, _| async move {
        sim.client("client", async {
            let _guards = (
                OnDrop(|| drop(tokio::spawn(async {}))),
                OnDrop(|| panic!("late")),
            );
            pending::<()>().await;
        });
    })));
}

#[test]
fn a_panic_in_an_aborted_tasks_destructor_counts() {
    let outcome = lab().explore(server(|_, _| async {
        let guard = OnDrop(|| panic!("in drop"));
        let task = tokio::spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        });
        task.abort();
        let _ = task.await;
    }));
    assert_says(assert_only(&outcome, Kind::Panic), "in drop");
}

#[test]
fn a_double_panic_is_a_finding_and_not_an_abort() {
    let outcome = lab().explore(server(|_, _| async {
        let _guard = OnDrop(|| panic!("the second"));
        panic!("the first");
    }));
    let report = assert_only(&outcome, Kind::Panic);
    for part in ["the first", "the second", "aborts a real process"] {
        assert_says(&report, part);
    }
    assert!(outcome.is_complete());
}

/// A timer made after a spawn lives in the child's lane.
#[test]
fn a_stalled_child_does_not_hold_up_its_parents_timer() {
    let (seen, own) = Seen::pair();
    assert_clean(
        &lab()
            .runs(400)
            .profile(Profile::Ci)
            .explore(server(move |_, _| {
                let seen = own.clone();
                async move {
                    let began = Instant::now();
                    let child = tokio::spawn(async move { began.elapsed() });
                    sleep(ms(10)).await;
                    let slept = began.elapsed();
                    seen.push(child.await.unwrap() > ms(10) && slept == ms(10));
                }
            })),
    );
    assert_eq!(seen.distinct(), [false, true]);
}

#[test]
fn thousands_of_tasks_are_not_a_spin() {
    assert_clean(
        &lab()
            .runs(4)
            .spin_limit(2_000)
            .explore(server(|_, _| async {
                for _ in 0..3 {
                    let tasks: JoinSet<()> = (0..2_000).map(|n| sleep(ms(n % 7))).collect();
                    assert_eq!(tasks.join_all().await.len(), 2_000);
                }
            })),
    );
}
