//! Runs and CPU time to the first failure, against the peers.

use lastorders_bench::{
    Attempt, Build, HEURISTICS, Hunt, Job, Proof, Races, STRATEGIES, Scheduler, Simulator,
};

use super::{LAB, TURMOIL_WITHOUT_NETWORK, built};
use crate::programs::{Programs, Result};
use crate::report::{Report, figure};

const PREEMPTIONS: u32 = 2;

pub fn planted(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let madsim = Simulator::Madsim {
        thread_per_run: false,
    };
    compare(
        programs,
        report,
        "Planted races",
        Races::Planted,
        &[LAB, madsim, TURMOIL_WITHOUT_NETWORK],
    )
}

pub fn tuning(programs: &mut Programs, report: &mut Report) -> Result<()> {
    compare(
        programs,
        report,
        "Harder races, tuned on",
        Races::Tuning,
        &[LAB],
    )
}

pub fn held_out(programs: &mut Programs, report: &mut Report) -> Result<()> {
    compare(
        programs,
        report,
        "Harder races, held out",
        Races::HeldOut,
        &[LAB],
    )
}

/// What each part of the search is worth. No held-out race is deep, or needs a switch in the
/// middle of a poll, so the strategies are tried on races that are or do.
pub fn parts(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let columns = [
        (LAB, Races::HeldOut),
        (LAB, Races::Tuning),
        (built(Build::Instrumented), Races::NoAwait),
    ];
    let parts = STRATEGIES.iter().chain(&HEURISTICS).enumerate();
    let parts = parts.map(|(part, name)| (*name, Some(part)));
    let mut rows = Vec::new();
    for (name, part) in [("nothing", None)].into_iter().chain(parts) {
        let mut row = vec![name.to_owned()];
        for (who, races) in columns {
            let job = match (part, races) {
                (None, _) => Job::Hunt(races),
                (Some(part), Races::HeldOut) => Job::HuntWithout { races, part },
                (Some(part), _) if part < STRATEGIES.len() => Job::HuntWithout { races, part },
                _ => {
                    row.push(String::new());
                    continue;
                }
            };
            let hunts: Vec<Hunt> = programs.run(who, job)?.answer;
            let overall = geometric_mean(hunts.iter().map(|hunt| mean(hunt, runs)));
            row.push(format!("{overall:.2}"));
        }
        rows.push(row);
    }
    let header = ["Runs, without", "Held out", "Tuning", "No await"];
    report.detail(&header, &rows);
    Ok(())
}

pub fn no_await(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let lab = built(Build::Instrumented);
    compare(
        programs,
        report,
        "Races with no await",
        Races::NoAwait,
        &[lab],
    )?;
    let mut header = vec![format!(
        "Schedules (CPU ms) to prove the repair, with {PREEMPTIONS} preemptions"
    )];
    let mut rows = Vec::new();
    for who in [lab, Simulator::Loom] {
        let proofs: Vec<Proof> = programs
            .run(
                who,
                Job::Prove {
                    preemptions: PREEMPTIONS,
                },
            )?
            .answer;
        header.splice(1.., proofs.iter().map(|proof| proof.race.clone()));
        let cells = proofs
            .iter()
            .map(|proof| cell(proof.schedules as f64, proof.cpu_seconds));
        rows.push([who.to_string()].into_iter().chain(cells).collect());
    }
    report.detail(&header, &rows);
    Ok(())
}

/// A row for each of `simulators`, and then for each of shuttle's schedulers.
fn compare(
    programs: &mut Programs,
    report: &mut Report,
    title: &str,
    races: Races,
    simulators: &[Simulator],
) -> Result<()> {
    let pct = (1..=5).map(|depth| Scheduler::Pct { depth });
    let shuttles = [Scheduler::Random, Scheduler::UniformWalk]
        .into_iter()
        .chain(pct)
        .map(Simulator::Shuttle);
    let (mut header, mut rows) = (
        vec![format!("{title}: runs (CPU ms) to the first failure")],
        Vec::new(),
    );
    for who in simulators.iter().copied().chain(shuttles) {
        let hunts: Vec<Hunt> = programs.run(who, Job::Hunt(races))?.answer;
        header.splice(
            1..,
            hunts
                .iter()
                .map(|hunt| hunt.race.clone())
                .chain(["All".into()]),
        );
        let overall = |of| geometric_mean(hunts.iter().map(|hunt| mean(hunt, of)));
        let cells = hunts
            .iter()
            .map(hunt_cell)
            .chain([cell(overall(runs), overall(seconds))]);
        rows.push([who.to_string()].into_iter().chain(cells).collect());
    }
    report.detail(&header, &rows);
    Ok(())
}

fn hunt_cell(hunt: &Hunt) -> String {
    let misses = hunt
        .attempts
        .iter()
        .filter(|attempt| attempt.first_failure.is_none());
    let cell = cell(mean(hunt, runs), mean(hunt, seconds));
    match (misses.count(), hunt.attempts.len()) {
        (0, _) => cell,
        (missed, seeds) if missed == seeds => "missed".into(),
        (missed, seeds) => format!("{cell}; {missed} of {seeds} missed"),
    }
}

fn cell(runs: f64, seconds: f64) -> String {
    format!("{} ({})", figure(runs), figure(seconds * 1e3))
}

fn runs(attempt: &Attempt) -> f64 {
    attempt.runs() as f64
}

fn seconds(attempt: &Attempt) -> f64 {
    attempt.cpu_seconds
}

fn mean(hunt: &Hunt, of: fn(&Attempt) -> f64) -> f64 {
    geometric_mean(hunt.attempts.iter().map(of))
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}
