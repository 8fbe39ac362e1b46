//! How well the search aims. All but the time to shrink are counts, the same on any machine.

use lastorders_bench::{Job, Simulator, WINDOW_SEEDS};

use super::LAB;
use crate::programs::{Programs, Result};
use crate::report::{Report, figure};

const SHRINK_SEEDS: u64 = 20;

pub fn heartbeat(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let mut rates = |with_heartbeat| {
        let mut rates = Vec::new();
        for who in [LAB, Simulator::LabOnRmcp] {
            let job = Job::HitRates { with_heartbeat };
            rates.extend(programs.run::<Vec<(String, f64)>>(who, job)?.answer);
        }
        Result::Ok(rates)
    };
    let (without, with) = (rates(false)?, rates(true)?);
    let percent = |share: f64| figure(100.0 * share) + "%";
    let mut rows = Vec::new();
    for ((race, without), (_, with)) in without.into_iter().zip(with) {
        if without == 0.0 {
            return Err(format!("no run hits {race}").into());
        }
        rows.push(vec![race, percent(without), percent(with)]);
    }
    report.detail(
        &["Runs that hit the race", "Alone", "With a 15 s heartbeat"],
        &rows,
    );
    Ok(())
}

pub fn shrink(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let (mut seconds, mut choices) = (0.0, 0);
    for seed in 0..SHRINK_SEEDS {
        let shrunk = programs.run::<usize>(Simulator::LabOnRmcp, Job::Shrink { seed })?;
        seconds = shrunk.wall_seconds.max(seconds);
        choices = shrunk.answer.max(choices);
    }
    report.result(
        &format!("Finding and shrinking the rmcp leak, worst of {SHRINK_SEEDS} seeds"),
        format!("{} s, to {choices} choice(s)", figure(seconds)),
    );
    Ok(())
}

pub fn windows(programs: &mut Programs, report: &mut Report) -> Result<()> {
    for (windows, noise) in [(3, 0), (4, 0), (2, 100)] {
        let found: u64 = programs.run(LAB, Job::Windows { windows, noise })?.answer;
        let measure = format!(
            "Seeds that find a stop inside {windows} overlapping 5 ms windows, among {noise} other tasks"
        );
        report.result(&measure, format!("{found} of {WINDOW_SEEDS}"));
    }
    Ok(())
}
