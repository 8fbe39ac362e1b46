//! Runs a CPU second, against the peers.

use lastorders_bench::{Job, Scheduler, Simulator, Work};

use super::{LAB, LONG_ECHO, TURMOIL_WITHOUT_NETWORK};
use crate::programs::{Programs, Result};
use crate::report::{Report, figure};

const MADSIM: [Simulator; 2] = [
    Simulator::Madsim {
        thread_per_run: true,
    },
    Simulator::Madsim {
        thread_per_run: false,
    },
];

pub fn tcp_long(programs: &mut Programs, report: &mut Report) -> Result<()> {
    compare(
        programs,
        report,
        "TCP, 30 virtual seconds",
        LONG_ECHO,
        &networked(10_000),
    )
}

pub fn tcp_short(programs: &mut Programs, report: &mut Report) -> Result<()> {
    compare(
        programs,
        report,
        "TCP, 100 virtual ms",
        Work::Echo { millis: 100 },
        &networked(50),
    )
}

pub fn tiny(programs: &mut Programs, report: &mut Report) -> Result<()> {
    let mut peers = vec![
        Simulator::Shuttle(Scheduler::Random),
        Simulator::Shuttle(Scheduler::Pct { depth: 3 }),
        TURMOIL_WITHOUT_NETWORK,
    ];
    peers.extend(MADSIM);
    compare(programs, report, "A tiny program", Work::Tiny, &peers)
}

/// What a run and a search cost, apart from the code under test.
pub fn counts(programs: &mut Programs, report: &mut Report) -> Result<()> {
    for (name, count) in programs.run::<Vec<(String, u64)>>(LAB, Job::Count)?.answer {
        report.result(&format!("One plain TCP run: {name}"), count.to_string());
    }
    let seconds: f64 = programs.run(LAB, Job::StartUp)?.answer;
    report.result(
        "A search of one empty run",
        format!("{} ms", figure(seconds * 1e3)),
    );
    Ok(())
}

/// 10 ms is turmoil's longest tick that keeps to the bound on latency. `coarse_tick` gives that
/// up, and spans a client's whole pause.
fn networked(coarse_tick: u64) -> Vec<Simulator> {
    let turmoil = [1, 10, coarse_tick].map(|tick_millis| Simulator::Turmoil { tick_millis });
    turmoil.into_iter().chain(MADSIM).collect()
}

fn compare(
    programs: &mut Programs,
    report: &mut Report,
    title: &str,
    work: Work,
    peers: &[Simulator],
) -> Result<()> {
    let entries: Vec<_> = [LAB].iter().chain(peers).map(|&who| (who, work)).collect();
    let rates = programs.rates(&entries)?;
    let mut rows = vec![vec![LAB.to_string(), figure(rates[0]), String::new()]];
    for (peer, &rate) in peers.iter().zip(&rates[1..]) {
        let verdict = match rates[0] / rate {
            ratio @ 1.0.. => format!("{}x faster", figure(ratio)),
            ratio => format!("**{}x slower**", figure(1.0 / ratio)),
        };
        rows.push(vec![peer.to_string(), figure(rate), verdict]);
    }
    report.detail(&[title, "Runs a CPU second", "lastorders is"], &rows);
    Ok(())
}
