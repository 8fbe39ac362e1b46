use lastorders::__private::{Part, until_first_failure, without};
use lastorders::{Kind, Lab, Outcome};

use crate::asserts::assert_same_both_ways;
use crate::races::{Race, harder, scenario};
use crate::support::{assert_clean, assert_only};

/// Searches of one seed share their first runs, so a find within 250 is a find within 1,000.
fn is_found_from_every_seed(race: Race) {
    let racy = move |sim| scenario(sim, race, false);
    assert_clean(&Lab::new().runs(1).explore(racy));
    for seed in 0..20 {
        let outcome = Lab::new().seed(seed).runs(250).explore(racy);
        assert_only(&outcome, Kind::Leak);
        assert_eq!(outcome.findings()[0].choices(), 1, "{outcome}");
        let repaired = move |sim| scenario(sim, race, true);
        assert_clean(&Lab::new().seed(seed).runs(100).explore(repaired));
    }
}

macro_rules! planted {
    ($($name:ident: $race:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn is_found_and_its_repair_is_not_blamed() {
                is_found_from_every_seed(Race::$race);
            }

            #[test]
            fn is_the_same_rewound_and_forked() {
                let search = |lab: Lab| lab.explore(|sim| scenario(sim, Race::$race, false));
                assert_same_both_ways(Lab::new().seed(1).runs(60), search);
            }

            #[test]
            #[should_panic = "saved case proptest-regressions/"]
            fn is_saved() {
                Lab::new().seed(0).check(|sim| scenario(sim, Race::$race, false));
            }
        }
    )*};
}

planted! {
    channel_wake: ChannelWake,
    notify_wake: NotifyWake,
    first_poll: FirstPoll,
    ready_await: ReadyAwait,
    twenty_yields: TwentyYields,
    forty_millis: FortyMillis,
}

fn search_harder(lab: Lab, serve: harder::Serve, repaired: bool) -> Outcome {
    until_first_failure(lab).explore(move |sim| async move {
        sim.server("server", |stop| async move {
            assert!(!serve(Box::pin(stop), repaired).await)
        });
    })
}

/// Each needs one actor to wait between two of its turns, while the stop and others go on.
#[test]
fn delays_find_a_single_window_before_the_sweep_begins() {
    let names = ["late_upgrade", "close_gives_up", "idle_connection_untold"];
    let races = harder::TUNING.iter().filter(|race| names.contains(&race.0));
    let finds = |lab: Lab| {
        let searches = (races.clone()).flat_map(|race| (0..10).map(|seed| (race.1, seed)));
        let search = |(serve, seed)| search_harder(lab.clone().seed(seed).runs(16), serve, false);
        (searches.map(search).map(|found| found.findings().len())).sum::<usize>()
    };
    assert_eq!(finds(Lab::new()), 30);
    assert!(finds(without(Lab::new(), Part::Delays)) < 25);
}

/// The held-out races are only checked to be sound. The benchmark says how soon they are found.
#[test]
fn harder_races_are_found_and_their_repairs_are_not_blamed() {
    let search =
        |serve, repaired, runs| search_harder(Lab::new().seed(1).runs(runs), serve, repaired);
    for (_, serve) in harder::TUNING {
        assert_clean(&search(serve, false, 1));
        assert_only(&search(serve, false, 5_000), Kind::Panic);
    }
    for (_, serve) in harder::TUNING.into_iter().chain(harder::HELD_OUT) {
        assert_clean(&search(serve, true, 100));
    }
}
