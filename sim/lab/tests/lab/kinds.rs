//! Each kind of finding, caught on faulty code and absent from its twin.

use std::future::pending;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use lastorders::{Kind, Outcome, Profile, Sim};
use tokio::task::yield_now;
use tokio::time::{interval, sleep};

use crate::support::{assert_clean, assert_only, assert_says, lab, ms, secs, server};

#[lastorders::test(runs = 100, profile = Profile::Ci, must_reach = "stopped")]
async fn an_awaited_abort_is_clean(sim: Sim) {
    sim.clone().server("server", |stop| async move {
        let worker = tokio::spawn(pending::<()>());
        stop.await;
        worker.abort();
        let _ = worker.await;
        sim.reached("stopped");
    });
}

#[test]
fn a_leak_is_found_at_any_depth_and_is_one_finding() {
    let outcome = lab().explore(server(|_, stop| async move {
        for _ in 0..3 {
            let parent = tokio::spawn(async { drop(tokio::spawn(pending::<()>())) });
            parent.await.unwrap();
        }
        stop.await;
    }));
    assert_says(assert_only(&outcome, Kind::Leak), "2 more tasks");
}

#[test]
fn two_leaks_are_two_findings() {
    let outcome = lab().explore(server(|_, _| async {
        tokio::spawn(pending::<()>());
        tokio::spawn(pending::<()>());
    }));
    assert_eq!(outcome.findings().len(), 2, "{outcome}");
}

#[test]
fn a_ticking_task_leaks_at_the_horizon() {
    let outcome = lab().explore(server(|_, _| async {
        tokio::spawn(async {
            loop {
                sleep(secs(15)).await;
            }
        });
    }));
    assert_says(
        assert_only(&outcome, Kind::Leak),
        "on a timer, and still alive",
    );
}

#[test]
fn clients_and_the_scenario_are_not_judged() {
    assert_clean(&lab().explore(|sim: Sim| async move {
        tokio::spawn(pending::<()>());
        sim.client("failing", async { Err::<(), _>("cut off") });
        let own = sim.clone();
        sim.server("server", |stop| async move {
            own.client("added by the server", async {
                tokio::spawn(pending::<()>());
                loop {
                    sleep(secs(30)).await;
                }
            });
            stop.await;
        });
    }));
}

#[test]
fn a_spawn_in_the_servers_closure_is_the_servers() {
    let outcome = lab().explore(|sim: Sim| async move {
        sim.server("server", |stop| {
            tokio::spawn(pending::<()>());
            stop
        });
    });
    assert_only(&outcome, Kind::Leak);
}

#[test]
fn an_abort_that_is_not_awaited_outlives_unless_there_is_grace() {
    let scenario = server(|_, stop| async move {
        let worker = tokio::spawn(pending::<()>());
        stop.await;
        worker.abort();
    });
    assert_only(&lab().explore(scenario.clone()), Kind::Outlived);
    assert_clean(&lab().profile(Profile::Ci).grace(ms(0)).explore(scenario));
}

#[test]
fn grace_is_exact_and_stalls_are_not_charged_to_it() {
    let scenario = server(|_, stop| async move {
        stop.await;
        tokio::spawn(async { sleep(ms(500)).await });
    });
    let ci = lab().profile(Profile::Ci);
    assert_only(
        &ci.clone().grace(ms(499)).explore(scenario.clone()),
        Kind::Outlived,
    );
    assert_clean(&ci.grace(ms(500)).explore(scenario));
}

#[test]
fn stop_within_is_exact_and_stalls_are_not_charged_to_it() {
    let scenario = server(|_, stop| async move {
        stop.await;
        for _ in 0..5 {
            sleep(secs(1)).await;
        }
    });
    let ci = lab().profile(Profile::Ci);
    assert_only(
        &ci.clone().stop_within(ms(4_999)).explore(scenario.clone()),
        Kind::Hang,
    );
    assert_clean(&ci.stop_within(secs(5)).explore(scenario));
}

#[test]
fn a_heartbeat_does_not_hide_a_hang_and_a_hang_hides_the_rest() {
    let outcome = lab().explore(server(|sim, _| async move {
        let _owed = sim.promise("a reply");
        let mut beat = interval(secs(15));
        loop {
            beat.tick().await;
        }
    }));
    assert_says(
        assert_only(&outcome, Kind::Hang),
        "has not returned 60 s after",
    );
}

#[test]
fn a_spin_is_a_hang_but_a_busy_wait_for_the_labs_own_delay_is_not() {
    let spin = lab().spin_limit(5_000).explore(server(|_, _| async {
        loop {
            yield_now().await;
        }
    }));
    assert_says(assert_only(&spin, Kind::Hang), "spins at");
    assert!(!spin.is_complete());
    assert!(spin.to_json().contains(r#""spins":true"#));

    assert_clean(&lab().runs(20).explore(server(|_, stop| async move {
        let worker = tokio::spawn(async {});
        while !stop.is_set() || !worker.is_finished() {
            yield_now().await;
        }
    })));
}

#[test]
fn a_promise_must_be_kept_or_waived() {
    let scenario = |waives: bool| {
        server(move |sim, stop| async move {
            for id in 0..3 {
                let reply = sim.promise(format!("a reply to call {id}"));
                tokio::select! {
                    () = sleep(ms(5)) => reply.keep(),
                    () = stop.clone() => if waives { reply.waive() },
                }
            }
        })
    };
    assert_only(&lab().explore(scenario(false)), Kind::BrokenPromise);
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn a_panic_counts_unless_the_code_catches_it() {
    let unawaited = lab().explore(|sim: Sim| async move {
        sim.client("client", async {
            drop(tokio::spawn(async { panic!("lost") }))
        });
    });
    assert_says(assert_only(&unawaited, Kind::Panic), "lost");
    assert_clean(&lab().explore(server(|_, _| async {
        assert!(catch_unwind(|| panic!("caught")).is_err());
    })));
}

#[test]
fn a_panic_and_its_consequences_are_one_finding() {
    let outcome = lab().explore(server(|sim, _| async move {
        let reply = sim.promise("a reply");
        tokio::spawn(pending::<()>());
        let handler = tokio::spawn(async move {
            let _reply = reply;
            panic!("the cause");
        });
        handler.await.unwrap();
    }));
    assert_says(assert_only(&outcome, Kind::Panic), "the cause");
}

#[test]
fn an_error_from_a_server_or_scenario_is_a_panic() {
    let from_server = lab().explore(server(|_, _| async { Err::<(), _>("no port") }));
    assert_says(assert_only(&from_server, Kind::Panic), "no port");
    let from_scenario = lab().explore(|_| async { Err::<(), _>("no config") });
    assert_says(assert_only(&from_scenario, Kind::Panic), "no config");
}

#[test]
fn at_end_runs_when_all_is_quiet_and_before_teardown() {
    let scenario = |expected_holders: usize| {
        move |sim: Sim| async move {
            let table = Arc::new(AtomicBool::new(false));
            let held = table.clone();
            sim.client("client", async move {
                sleep(secs(9)).await;
                held.store(true, SeqCst);
                pending::<()>().await;
                drop(held);
            });
            sim.at_end(move || {
                assert!(table.load(SeqCst));
                assert_eq!(Arc::strong_count(&table), expected_holders);
            });
        }
    };
    assert_clean(&lab().explore(scenario(2)));
    assert_says(
        assert_only(&lab().explore(scenario(1)), Kind::Panic),
        "at_end",
    );
}

#[test]
fn a_label_must_be_reached() {
    let scenario = |sim: Sim| async move { sim.reached("draining") };
    assert_only(
        &lab().must_reach("drained").explore(scenario),
        Kind::Unreached,
    );
    let outcome = lab().must_reach("draining").explore(scenario);
    assert_clean(&outcome);
    assert_eq!(outcome.reached("draining"), 200);
}

fn leak_in_runs(is_faulty: fn(u64) -> bool) -> Outcome {
    let runs = Arc::new(AtomicU64::new(0));
    lab().isolate(false).jobs(1).explore(server(move |_, _| {
        let is_faulty = is_faulty(runs.fetch_add(1, SeqCst));
        async move { drop(is_faulty.then(|| tokio::spawn(pending::<()>()))) }
    }))
}

#[test]
fn a_failure_that_does_not_replay_is_nondeterministic() {
    for flaky in [
        |run| run == 0,
        |run| run == 7,
        |run| run % 2 == 0,
        |run| run % 2 == 1,
        |run| run % 7 != 3,
    ] {
        assert_only(&leak_in_runs(flaky), Kind::Nondeterministic);
    }
    assert_only(&leak_in_runs(|_| true), Kind::Leak);
}

#[test]
fn allowed_faults_are_only_counted() {
    const LINE: u32 = line!();
    let scenario = server(|_, _| async {
        tokio::spawn(pending::<()>());
        tokio::spawn(pending::<()>());
    });
    let all = lab().allow(Kind::Leak).explore(scenario.clone());
    assert_clean(&all);
    assert_eq!(all.allowed(Kind::Leak), 200);
    let one = lab()
        .allow_at(Kind::Leak, format!("kinds.rs:{}", LINE + 2))
        .explore(scenario.clone());
    assert_says(
        assert_only(&one, Kind::Leak),
        &format!("kinds.rs:{}", LINE + 3),
    );
    assert_eq!(
        lab().allow(Kind::Hang).explore(scenario).findings().len(),
        2
    );
}

#[test]
fn a_rare_leak_does_not_hide_a_late_end_in_the_plain_run() {
    let outcome = lab().explore(server(|_, stop| async move {
        sleep(ms(5)).await;
        let is_late = stop.is_set();
        let worker = tokio::spawn(pending::<()>());
        stop.await;
        if !is_late {
            worker.abort();
        }
    }));
    let kinds: Vec<_> = outcome
        .findings()
        .iter()
        .map(|found| found.kind())
        .collect();
    assert_eq!(kinds, [Kind::Outlived, Kind::Leak]);
}
