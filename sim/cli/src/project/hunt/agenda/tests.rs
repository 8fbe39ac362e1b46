use super::*;

const RUN: Duration = Duration::from_millis(1);
/// In place of a number of schedules.
const ENDLESS_RUN: u64 = 0;

fn agenda(runs: Option<u64>, time: Option<Duration>) -> Agenda {
    Agenda::new(Budget {
        runs,
        time,
        jobs: 1,
        seed: 0,
    })
}

/// Hunts tests that have this many schedules each. Returns their runs, and the time taken.
fn hunt(runs: Option<u64>, time: Option<Duration>, schedules: &[u64]) -> (Vec<u64>, Duration) {
    let mut agenda = agenda(runs, time);
    schedules.iter().for_each(|_| agenda.add(0));
    let mut elapsed = Duration::ZERO;
    while let Next::Visit(visit) = agenda.next(elapsed) {
        let fitting = visit
            .time
            .map_or(u64::MAX, |time| time.as_millis().max(1) as u64);
        let runs = visit.runs.min(fitting);
        let schedules = schedules[visit.entry].min(runs);
        let passing = Progress::Passing {
            runs,
            schedules,
            is_still_finding: schedules == runs,
        };
        let (progress, spent) = match schedules {
            ENDLESS_RUN => (Progress::TooSlow, visit.time.unwrap().max(visit.patience)),
            _ => (passing, RUN * runs as u32),
        };
        elapsed += spent;
        agenda.record(&visit, progress, spent);
    }
    (agenda.entries.iter().map(|e| e.runs).collect(), elapsed)
}

#[test]
fn time_goes_where_runs_differ() {
    let time = Duration::from_secs(30);
    let (runs, elapsed) = hunt(None, Some(time), &[1, u64::MAX, 1]);
    assert!(runs[1] > 4 * runs[0].max(runs[2]), "{runs:?}");
    assert!((time..time + SHORTEST_VISIT).contains(&elapsed));
}

#[test]
fn a_hunt_ends_early_once_no_test_shows_anything_new() {
    let (runs, elapsed) = hunt(None, None, &[1, 30]);
    assert!(runs.iter().all(|runs| *runs >= FEWEST_RUNS_TO_REST));
    assert!(elapsed < DEFAULT_TIME / 10);
}

#[test]
fn a_short_time_holds_and_gives_whole_first_passes_to_as_many_as_it_can() {
    let (runs, elapsed) = hunt(None, Some(RUN * 200), &[9; 500]);
    assert_eq!((&runs[..10], runs[10]), (&[FIRST_RUNS; 10][..], 0));
    assert_eq!(elapsed, RUN * 200);
}

#[test]
fn a_run_that_never_ends_starves_no_other_test() {
    let (runs, elapsed) = hunt(None, None, &[ENDLESS_RUN, 9, 9]);
    assert!(
        runs[1..].iter().all(|runs| *runs >= FEWEST_RUNS_TO_REST),
        "{runs:?}"
    );
    assert!(elapsed <= DEFAULT_TIME);
}

#[test]
fn the_search_for_a_shorter_stall_does_not_take_all_the_time() {
    let mut agenda = agenda(None, Some(DEFAULT_TIME));
    agenda.add(0);
    let mut visits = Vec::new();
    while let Next::Visit(visit) = agenda.next(RUN) {
        let progress = match visits.len() {
            0 => Progress::Stalled,
            _ => Progress::Passing {
                runs: visit.runs,
                schedules: visit.runs,
                is_still_finding: true,
            },
        };
        visits.push(visit.runs);
        agenda.record(&visit, progress, RUN);
    }
    assert_eq!(visits, [OPENING_RUNS, SUSPECT_RUNS]);
}

#[test]
fn a_run_that_was_ended_is_made_again_with_more_time() {
    let mut agenda = agenda(None, None);
    (0..100).for_each(|_| agenda.add(0));
    let mut visits = Vec::new();
    while let (Next::Visit(visit), ..2) = (agenda.next(RUN), visits.len()) {
        if visit.entry == 0 {
            agenda.record(&visit, Progress::TooSlow, RUN);
            visits.push(visit);
        } else {
            agenda.record(&visit, Progress::Settled, RUN);
        }
    }
    let (first, second) = (&visits[0], &visits[1]);
    assert_eq!((first.seed, first.runs), (second.seed, second.runs));
    assert!(first.patience < DEFAULT_TIME / 100 && second.patience > DEFAULT_TIME / 2);
}

#[test]
fn a_number_of_runs_is_made_exactly() {
    assert_eq!(hunt(Some(99_000), None, &[1, u64::MAX]).0, [99_000; 2]);
}

#[test]
fn of_the_slow_entries_the_one_that_is_nearest_its_verdict_goes_first() {
    let mut agenda = agenda(Some(20), Some(DEFAULT_TIME));
    (0..3).for_each(|_| agenda.add(0));
    let mut order = Vec::new();
    while let Next::Visit(visit) = agenda.next(DEFAULT_TIME / 2) {
        let progress = match [1, 18, 9].get(order.len()) {
            Some(&runs) => Progress::Passing {
                runs,
                schedules: 1,
                is_still_finding: false,
            },
            None => Progress::Settled,
        };
        order.push(visit.entry);
        agenda.record(&visit, progress, RUN);
    }
    assert_eq!(order, [0, 1, 2, 1, 2, 0]);
}
