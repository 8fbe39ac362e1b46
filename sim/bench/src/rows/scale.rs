//! The lab against itself, with more tasks, threads and runs.

use lastorders_bench::{Build, Simulator, Work};

use super::{LAB, LONG_ECHO, built};
use crate::programs::{Programs, ROUNDS, Result, median};
use crate::report::{Report, figure};

/// Each row is how many times more a run of the second work costs than one of the first.
pub fn costs(programs: &mut Programs, report: &mut Report) -> Result<()> {
    use Work::{Bulk, Closures, Connections, SharedEcho, Sleepers};
    for (measure, works) in [
        (
            "A run of the TCP workload with `isolate(false)`, against a usual one",
            [LONG_ECHO, SharedEcho],
        ),
        (
            "10,000 tasks, against 100",
            [100, 10_000].map(|tasks| Sleepers { tasks }),
        ),
        (
            "600 blocking closures, against 60",
            [60, 600].map(|count| Closures { count }),
        ),
        (
            "10,000 connections, against 100",
            [100, 10_000].map(|count| Connections { count }),
        ),
        (
            "100 MB through one stream, against 1 MB",
            [1, 100].map(|megabytes| Bulk { megabytes }),
        ),
    ] {
        ratio(programs, report, measure, works.map(|work| (LAB, work)))?;
    }
    let builds = [LAB, built(Build::Instrumented)].map(|lab| (lab, LONG_ECHO));
    ratio(
        programs,
        report,
        "A parallel, instrumented run of the TCP workload, against a plain one",
        builds,
    )
}

pub fn files(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let sizes = [100, 10_000].map(|count| (LAB, Work::Files { count }));
    ratio(programs, report, "10,000 files, against 100", sizes)?;
    let peak_kib = programs.repeat(LAB, Work::Fixture, 3)?.answer;
    report.result(
        "Peak memory of runs that read a 1 GB fixture",
        format!("{} MiB", figure(peak_kib as f64 / 1024.0)),
    );
    Ok(())
}

pub fn child(programs: &mut Programs, report: &mut Report) -> Result<()> {
    ratio(
        programs,
        report,
        "A run with one small Rust child, against the same code natively",
        [Work::RealChild, Work::Child].map(|work| (LAB, work)),
    )
}

pub fn debug(programs: &mut Programs, report: &mut Report) -> Result<()> {
    const RUNS: u64 = 1_000;
    let mut seconds = |ticks, runs| {
        let timed = programs.repeat(built(Build::Debug), Work::Leak { ticks }, runs)?;
        Result::Ok(timed.cpu_seconds)
    };
    let short = [seconds(true, RUNS)?, seconds(false, RUNS)?];
    let long = [seconds(true, 11 * RUNS)?, seconds(false, 11 * RUNS)?];
    report.result(
        "A debug search of 1,000 runs with a leaked 10 ms ticker, against a leaked sleeper",
        figure(short[0] / short[1]) + "x",
    );
    report.result(
        "The same for each further run",
        figure((long[0] - short[0]) / (long[1] - short[1])) + "x",
    );
    let builds = [Build::Release, Build::Debug];
    ratio(
        programs,
        report,
        "axum and reqwest in a debug build, against release",
        builds.map(|build| (Simulator::LabOnAxum(build), Work::Http)),
    )
}

fn ratio(
    programs: &mut Programs,
    report: &mut Report,
    measure: &str,
    pair: [(Simulator, Work); 2],
) -> Result<()> {
    let rates = programs.rates(&pair)?;
    report.result(measure, figure(rates[0] / rates[1]) + "x");
    Ok(())
}

/// turmoil's program stands for any that does not link the lab.
pub fn pass_through(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let rates = programs.rates(&[
        (Simulator::Turmoil { tick_millis: 1 }, Work::RealEcho),
        (LAB, Work::RealEcho),
    ])?;
    report.result(
        "A real loopback echo with the lab linked, against without",
        format!("{:.3}x", rates[0] / rates[1]),
    );
    Ok(())
}

pub fn threads(programs: &mut Programs, report: &mut Report) -> Result<()> {
    const RUNS: u64 = 10_000;
    let mut speedups = Vec::new();
    for _ in 0..ROUNDS {
        let one = programs.repeat(LAB, LONG_ECHO, RUNS)?;
        let two = programs.repeat(
            Simulator::Lab {
                threads: 2,
                build: Build::Release,
            },
            LONG_ECHO,
            RUNS,
        )?;
        speedups.push(one.wall_seconds / two.wall_seconds);
    }
    let result = format!("{:.2}x", median(speedups));
    report.result("Two workers against one", result);
    Ok(())
}

pub fn memory(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let mut peak_mib =
        |runs| Result::Ok(programs.repeat(LAB, LONG_ECHO, runs)?.answer as f64 / 1024.0);
    let (early, late) = (peak_mib(1_000)?, peak_mib(100_000)?);
    report.result(
        "Peak memory over 100,000 runs, against 1,000",
        format!("{} and {} MiB", figure(late), figure(early)),
    );
    Ok(())
}
