//! `cargo lab`: searches real code, and checks that each verdict is the expected one.

mod flaky_test;
mod lifetime;
mod mcp_table;
mod register_after_sweep;
mod rule;
mod trial;

use std::process::ExitCode;

use clap::Parser;
use lastorders::{Kind, Lab, Outcome};

use crate::trial::Trial;

/// Searches real code for shutdown races. Exits 0 if every verdict is the expected one.
#[derive(Parser)]
#[command(bin_name = "cargo lab")]
struct Options {
    /// Run only this scenario, and print all of its reports
    scenario: Option<String>,
    /// How many runs to make of each [default: 1000, and 200 in the MCP table]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,
    /// The seed of every search
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run only this column of the MCP table
    #[arg(long, value_parser = mcp_table::SERVERS)]
    server: Option<String>,
}

fn trials() -> Vec<Trial> {
    let rmcp = |repaired| {
        move |lab| {
            register_after_sweep::settings(lab)
                .explore(move |sim| register_after_sweep::scenario(sim, repaired))
        }
    };
    let name = "register-after-sweep";
    let mut trials = vec![
        Trial::new(name, "rmcp 3.16.0", Some(Kind::Leak), rmcp(false)).showcase(),
        Trial::new(name, "rmcp, repaired", None, rmcp(true)),
    ];
    trials.extend(lifetime::trials());
    trials.extend(flaky_test::trials());
    trials.extend(rule::trials());
    trials.extend(mcp_table::ci_hang_trials());
    trials
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut trials = trials();
    let promises = mcp_table::scenarios(options.scenario.as_deref());
    if let Some(wanted) = &options.scenario {
        let mut names: Vec<_> = trials.iter().map(|trial| trial.scenario).collect();
        names.dedup();
        names.extend(
            mcp_table::scenarios(None)
                .iter()
                .map(|promise| promise.name()),
        );
        trials.retain(|trial| trial.scenario == wanted);
        if trials.is_empty() && promises.is_empty() {
            eprintln!("there is no scenario {wanted:?}; try {}", names.join(", "));
            return ExitCode::from(2);
        }
    }

    trials.retain(|_| options.server.is_none());
    if !trials.is_empty() {
        print_row(["scenario", "server", "runs", "verdict"]);
    }
    let (mut reports, mut surprises, mut searched) = (Vec::new(), 0, 0);
    for trial in &trials {
        let outcome = trial.run(
            Lab::new()
                .runs(options.runs.unwrap_or(1_000))
                .seed(options.seed),
        );
        if outcome.runs() == 0 {
            // A replay token, or a shard, that has nothing for this trial.
            continue;
        }
        searched += 1;
        let is_expected = trial.is_as_expected(&outcome);
        let remark = if is_expected { "" } else { "  UNEXPECTED" };
        let (runs, verdict) = (outcome.runs().to_string(), verdict(&outcome) + remark);
        print_row([trial.scenario, trial.subject, &runs, &verdict]);
        surprises += usize::from(!is_expected);
        let is_asked_for = trial.is_showcase || options.scenario.is_some();
        if !is_expected || is_asked_for && !outcome.findings().is_empty() {
            reports.push(outcome.to_string());
        }
    }
    let table = mcp_table::print(
        &promises,
        options.server.as_deref(),
        options.runs,
        options.seed,
    );
    searched += table.searched;
    surprises += table.surprises;
    for report in reports.iter().chain(&table.reports) {
        println!("\n{report}");
    }
    match (searched, surprises) {
        (0, _) => println!("\nNothing was run."),
        (_, 0) => println!("\nEvery verdict is the expected one."),
        _ => println!("\nUnexpected verdicts: {surprises}."),
    }
    ExitCode::from(u8::from(searched == 0 || surprises > 0))
}

fn print_row([scenario, subject, runs, verdict]: [&str; 4]) {
    println!("{scenario:<26} {subject:<24} {runs:>7}  {verdict}");
}

fn verdict(outcome: &Outcome) -> String {
    let kinds = outcome.findings().iter().map(|found| found.kind());
    let mut kinds: Vec<_> = kinds.map(|kind| kind.to_string()).collect();
    kinds.dedup();
    match (kinds.is_empty(), outcome.is_complete()) {
        (true, true) if outcome.is_exhaustive() => "clean, in every schedule".into(),
        (true, true) => "clean".into(),
        (true, false) => "incomplete".into(),
        (false, _) => kinds.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rmcp_leak_is_found_and_its_repair_is_not_blamed() {
        let is_rmcp = |trial: &Trial| trial.scenario == "register-after-sweep";
        for trial in trials().into_iter().filter(is_rmcp) {
            let outcome = trial.run(Lab::new().runs(200).seed(1));
            assert!(trial.is_as_expected(&outcome), "{outcome}");
            for finding in outcome.findings() {
                let report = finding.to_string();
                assert!(
                    report.contains("spawned at  rmcp-3.16.0/src/task_manager.rs"),
                    "{report}"
                );
                assert!(report.contains("waiting at  sim/demo/src/"), "{report}");
                assert_eq!(finding.choices(), 1, "{report}");
            }
        }
    }
}
