//! The MCP table: each promise against our core, its faulty twin and rmcp.

use lastorders::{Kind, Lab, Profile};
use lastorders_demo::mcp::ci_hang::{self, Probe};
use lastorders_demo::mcp::{ours, rmcp_server, twins};
use lastorders_sim_mcp::{Conclusion, Report, Scenario};

use crate::trial::Trial;

pub(crate) const SERVERS: [&str; 3] = ["ours", "twin", "rmcp"];
/// Few enough for the whole table to be quick in a debug build.
const USUAL_RUNS: u64 = 200;
/// Its twin's report is printed in full, even when other scenarios are run too.
const SHOWCASE: Scenario = Scenario::OneReply;

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) searched: usize,
    pub(crate) surprises: usize,
    pub(crate) reports: Vec<String>,
}

/// The scenario of this name if there is one, or with no name, all of them.
pub(crate) fn scenarios(name: Option<&str>) -> Vec<Scenario> {
    let is_wanted = |scenario: &Scenario| name.is_none_or(|name| name == scenario.name());
    Scenario::ALL.iter().copied().filter(is_wanted).collect()
}

const LEFT_OUT: &str = "\
Two of rmcp's cells leave something out. Its server here has no TaskManager, which is what leaks in
register-after-sweep above. And slow-discovery uses our client: rmcp's own downgrades after a stall.";

pub(crate) fn ci_hang_trials() -> [Trial; 3] {
    let trial = |subject, probe, profile, expected| {
        Trial::new("ci-hang", subject, expected, move |lab| {
            ci_hang::settings(lab, profile).explore(move |sim| ci_hang::scenario(sim, probe))
        })
    };
    [
        trial("5 s probe, calm", Probe::Hasty, Profile::Calm, None),
        trial(
            "5 s probe, busy CI",
            Probe::Hasty,
            Profile::Ci,
            Some(Kind::Hang),
        ),
        trial("our probe, busy CI", Probe::Ours, Profile::Ci, None),
    ]
}

pub(crate) fn print(
    scenarios: &[Scenario],
    only: Option<&str>,
    runs: Option<u64>,
    seed: u64,
) -> Table {
    let mut table = Table::default();
    if !scenarios.is_empty() {
        println!();
        print_row(
            "MCP scenario",
            ["ours", "faulty twin", "rmcp 3.16.0"].map(String::from),
        );
    }
    for &scenario in scenarios {
        let lab = Lab::new()
            .seed(seed)
            .replay_command(format!("cargo lab {scenario}"));
        let twin = twins::of(scenario);
        let servers = [
            ("ours", ours::suite().lab(lab.clone()), None),
            ("twin", twin.suite.lab(lab.clone()), Some(twin.kind)),
            (
                "rmcp",
                rmcp_server::suite(lab),
                rmcp_server::known_fault(scenario),
            ),
        ];
        let cells = servers.map(|(name, suite, expected)| {
            if only.is_some_and(|only| only != name) {
                return "not run".into();
            }
            let report = suite
                .name(name)
                .runs(runs.unwrap_or(USUAL_RUNS))
                .explore(scenario);
            let is_shown = scenarios.len() == 1 || (scenario, name) == (SHOWCASE, "twin");
            table.add(&report, expected, is_shown)
        });
        print_row(scenario.name(), cells);
    }
    if only.is_none_or(|only| only == "rmcp") && scenarios.len() > 1 {
        println!("\n{LEFT_OUT}");
    }
    table
}

impl Table {
    /// Gives the report's cell.
    fn add(&mut self, report: &Report, expected: Option<Kind>, is_shown: bool) -> String {
        if report.runs() == 0 {
            // A replay token, or a shard, that has nothing for this server.
            return "not run".into();
        }
        let mut kinds: Vec<_> = report.findings().map(|found| found.kind()).collect();
        kinds.sort();
        kinds.dedup();
        let is_expected = match expected {
            Some(kind) => kinds.contains(&kind),
            None => report.conclusion() == Conclusion::Kept,
        };
        self.searched += 1;
        self.surprises += usize::from(!is_expected);
        if !is_expected || is_shown && !kinds.is_empty() {
            self.reports.push(report.to_string());
        }
        let kinds: Vec<_> = kinds.iter().map(Kind::to_string).collect();
        let verdict = if kinds.is_empty() {
            report.conclusion().to_string()
        } else {
            kinds.join(", ")
        };
        let remark = if is_expected { "" } else { " UNEXPECTED" };
        format!("{verdict} ({} runs){remark}", report.runs())
    }
}

fn print_row(scenario: &str, [ours, twin, rmcp]: [String; 3]) {
    println!("{scenario:<26} {ours:<20} {twin:<28} {rmcp}");
}
