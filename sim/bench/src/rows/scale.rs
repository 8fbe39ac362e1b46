//! The lab against itself, with more tasks, threads and runs.

use lastorders_bench::{Simulator, Work};

use super::{LAB, LONG_ECHO};
use crate::programs::{Programs, ROUNDS, Result, median};
use crate::report::{Report, figure};

pub fn tasks(programs: &mut Programs, report: &mut Report) -> Result<()> {
    // Enough runs of each size to take in every kind of schedule.
    let sizes = [(100, 2_000), (10_000, 20)];
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((tasks, runs), samples) in sizes.into_iter().zip(&mut samples) {
            let timed = programs.repeat(LAB, Work::Sleepers { tasks }, runs)?;
            samples.push(timed.cpu_seconds * 1e6 / (tasks * runs) as f64);
        }
    }
    let [few, many] = samples.map(median);
    report.target(
        "Cost per task at 10,000 tasks a run, against 100",
        "at most 3x",
        format!(
            "{}x ({} and {} µs)",
            figure(many / few),
            figure(many),
            figure(few)
        ),
        many / few <= 3.0,
    );
    Ok(())
}

pub fn threads(programs: &mut Programs, report: &mut Report) -> Result<()> {
    const RUNS: u64 = 10_000;
    let (mut speedups, mut cores) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let one = programs.repeat(LAB, LONG_ECHO, RUNS)?;
        let two = programs.repeat(Simulator::Lab { threads: 2 }, LONG_ECHO, RUNS)?;
        speedups.push(one.wall_seconds / two.wall_seconds);
        cores.push(two.cpu_seconds / two.wall_seconds);
    }
    let (speedup, cores) = (median(speedups), median(cores));
    let result = format!("{speedup:.2}x, with {cores:.1} cores in use");
    report.target("Two threads against one", "1.7x", result, speedup >= 1.7);
    Ok(())
}

pub fn memory(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let mut peak_mib =
        |runs| Result::Ok(programs.repeat(LAB, LONG_ECHO, runs)?.answer as f64 / 1024.0);
    let (early, late) = (peak_mib(1_000)?, peak_mib(100_000)?);
    report.target(
        "Peak memory over 100,000 runs, against 1,000",
        "within 1 MiB",
        format!("{} and {} MiB", figure(late), figure(early)),
        late - early <= 1.0,
    );
    Ok(())
}
