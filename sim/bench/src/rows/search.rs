//! How well the search aims. All but the time to shrink are counts, the same on any machine.

use lastorders_bench::{BASE_SEEDS, Hunt, Job, RUN_BUDGET, Scheduler, Simulator, WINDOW_SEEDS};

use super::{LAB, TURMOIL_WITHOUT_NETWORK};
use crate::programs::{Programs, Result};
use crate::report::{Report, figure};

const SHRINK_SEEDS: u64 = 20;

pub fn races(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let pct = (1..=5).map(|depth| Scheduler::Pct { depth });
    let schedulers = [Scheduler::Random, Scheduler::UniformWalk]
        .into_iter()
        .chain(pct);
    let madsim = Simulator::Madsim {
        thread_per_run: false,
    };
    let peers = schedulers
        .map(Simulator::Shuttle)
        .chain([madsim, TURMOIL_WITHOUT_NETWORK]);

    let ours: Vec<Hunt> = programs.run(LAB, Job::Hunt)?.answer;
    let mut rows = vec![hunt_row(LAB, &ours)];
    for peer in peers {
        let hunts: Vec<Hunt> = programs.run(peer, Job::Hunt)?.answer;
        rows.push(hunt_row(peer, &hunts));
    }
    let mut header = vec!["Runs to the first failure"];
    header.extend(ours.iter().map(|hunt| hunt.race.as_str()));
    header.push("All six");
    report.detail(&header, &rows);

    Ok(())
}

fn hunt_row(who: Simulator, hunts: &[Hunt]) -> Vec<String> {
    let cell = |hunt: &Hunt| match (misses(hunt), hunt.first_failures.len()) {
        (0, seeds) if seeds as u64 == BASE_SEEDS => figure(runs_to_fail(hunt)),
        (0, seeds) => format!("{} ({seeds} seeds)", figure(runs_to_fail(hunt))),
        (missed, seeds) if missed == seeds => "missed".into(),
        (missed, seeds) => format!(
            "{} ({missed} of {seeds} missed)",
            figure(runs_to_fail(hunt))
        ),
    };
    let cells = hunts.iter().map(cell).chain([figure(overall(hunts))]);
    [who.to_string()].into_iter().chain(cells).collect()
}

fn misses(hunt: &Hunt) -> usize {
    hunt.first_failures
        .iter()
        .filter(|run| run.is_none())
        .count()
}

fn runs_to_fail(hunt: &Hunt) -> f64 {
    geometric_mean(
        hunt.first_failures
            .iter()
            .map(|run| run.unwrap_or(RUN_BUDGET) as f64),
    )
}

fn overall(hunts: &[Hunt]) -> f64 {
    geometric_mean(hunts.iter().map(runs_to_fail))
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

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
