//! Where the search lands the stop, and how far it shrinks.

use std::future::pending;

use lastorders::{Kind, Lab, Profile, Sim};
use proptest::collection::vec;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::support::{Seen, assert_clean, assert_only, assert_says, lab, ms, secs, server};

fn steps_seen_at_the_stop(lab: Lab, steps: u64) -> Vec<u64> {
    let (seen, own) = Seen::pair();
    assert_clean(&lab.explore(server(move |sim, stop| {
        let seen = own.clone();
        async move {
            let mut step = 0;
            while step < steps && !stop.is_set() {
                step += 1;
                if step == 10 {
                    sim.reached("ten");
                }
                yield_now().await;
            }
            seen.push(step);
        }
    })));
    seen.distinct()
}

#[test]
fn the_first_run_is_plain() {
    assert_eq!(steps_seen_at_the_stop(Lab::new().runs(1), 40), [40]);
}

#[test]
fn the_stop_lands_at_every_step() {
    assert_eq!(
        steps_seen_at_the_stop(lab().runs(100), 40),
        Vec::from_iter(0..=40)
    );
}

#[test]
fn too_many_steps_are_covered_evenly() {
    let seen = steps_seen_at_the_stop(lab().runs(80), 1_000);
    assert!(
        seen.windows(2).all(|pair| pair[1] - pair[0] <= 64),
        "{seen:?}"
    );
}

#[test]
fn stop_after_holds_the_stop() {
    let seen = steps_seen_at_the_stop(lab().stop_after("ten"), 20);
    assert_eq!(seen, Vec::from_iter(10..=20));
    let typo = lab().stop_after("tne").explore(server(|_, stop| stop));
    assert_clean(&typo);
    assert_says(&typo, "no run reached \"tne\"");
}

#[test]
fn the_stop_lands_inside_an_idle_gap() {
    let outcome = lab()
        .profile(Profile::Calm)
        .explore(server(|sim, stop| async move {
            sim.client("client", sleep(secs(10)));
            stop.await;
            assert!(!(secs(4)..secs(6)).contains(&sim.elapsed()));
        }));
    assert_only(&outcome, Kind::Panic);
}

#[test]
fn a_heartbeat_does_not_draw_the_search_away() {
    let hits = |has_heartbeat: bool| {
        let outcome = lab().runs(400).explore(server(move |sim, stop| async move {
            sim.client("heartbeat", async move {
                for _ in (0..).take_while(|_| has_heartbeat) {
                    sleep(secs(5)).await;
                }
            });
            let request = sim.promise("a reply");
            tokio::select! {
                () = sleep(ms(20)) => request.keep(),
                () = stop => {}
            }
        }));
        outcome.findings()[0].failing_runs()
    };
    assert!(hits(true) * 2 >= hits(false));
}

#[test]
fn each_profile_keeps_to_its_delays() {
    for (profile, least, most) in [
        (Profile::Calm, 0, 0),
        (Profile::Jitter, 101, 1_000),
        (Profile::Ci, 10_000, 30_000),
    ] {
        let (seen, own) = Seen::pair();
        assert_clean(&lab().profile(profile).explore(move |_| {
            let seen = own.clone();
            async move {
                let began = Instant::now();
                for _ in 0..100 {
                    yield_now().await;
                }
                seen.push(began.elapsed());
            }
        }));
        let longest = seen.sorted().pop().unwrap();
        assert!(
            (ms(least)..=ms(most)).contains(&longest),
            "{profile:?}: {longest:?}"
        );
    }
}

#[test]
fn inputs_and_schedule_shrink_together() {
    for seed in 0..4 {
        let outcome = lab().seed(seed).explore(|sim: Sim| async move {
            let jobs = sim.draw(vec(0..1000u32, 0..8));
            sim.server("server", |stop| async move {
                for size in jobs {
                    let was_running = !stop.is_set();
                    sleep(ms(1)).await;
                    if size >= 500 && was_running && stop.is_set() {
                        tokio::spawn(pending::<()>());
                    }
                }
            });
        });
        assert_says(assert_only(&outcome, Kind::Leak), "input    [500] at");
        assert_eq!(outcome.findings()[0].choices(), 1, "{outcome}");
    }
}

#[test]
fn a_search_that_runs_out_of_time_says_so() {
    let outcome = lab().runs(1 << 40).time(ms(20)).explore(|_| async {});
    assert!(!outcome.is_complete());
    assert_says(&outcome, "its time ran out");
}

#[test]
#[should_panic = "`runs` and `jobs` must be at least 1"]
fn a_search_of_no_runs_is_refused() {
    lab().runs(0).check(|_| async {});
}

#[test]
fn a_scenario_that_never_returns_is_noted() {
    let outcome = lab().explore(|_| pending::<()>());
    assert_clean(&outcome);
    assert_says(&outcome, "never returns");
}

#[test]
fn a_fast_heartbeat_makes_few_runs_last_until_the_horizon() {
    let (seen, own) = Seen::pair();
    assert_clean(&lab().horizon(secs(10)).explore(server(move |sim, stop| {
        let seen = own.clone();
        async move {
            while tokio::time::timeout(ms(50), stop.clone()).await.is_err() {}
            seen.push(sim.elapsed() >= secs(10));
        }
    })));
    let full_length = seen.sorted().into_iter().filter(|&is_full| is_full).count();
    assert!((1..40).contains(&full_length), "{full_length}");
}

#[test]
fn a_stop_at_a_set_time_moves_as_the_stalls_before_it_shrink() {
    for seed in 0..10 {
        let outcome = lab().seed(seed).explore(server(|_, stop| async move {
            tokio::spawn(sleep(ms(5)));
            sleep(ms(30)).await;
            stop.await;
        }));
        assert_only(&outcome, Kind::Outlived);
        assert_eq!(outcome.findings()[0].choices(), 2, "{outcome}");
    }
}

#[test]
fn a_ticking_leak_is_proven_at_full_length_only_a_few_times() {
    for awaits_the_stop in [true, false] {
        let (seen, own) = Seen::pair();
        let outcome = lab().explore(server(move |_, stop| {
            let seen = own.clone();
            async move {
                if awaits_the_stop {
                    stop.await;
                }
                tokio::spawn(async move {
                    for tick in 0.. {
                        sleep(secs(1)).await;
                        (tick == 100).then(|| seen.push(()));
                    }
                });
            }
        }));
        assert_says(assert_only(&outcome, Kind::Leak), "200 of 200 runs");
        assert!(seen.sorted().len() < 10, "{}", seen.sorted().len());
    }
}
