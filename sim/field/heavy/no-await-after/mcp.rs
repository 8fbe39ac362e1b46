//! The seven promises of the MCP core, with switches at every atomic operation.

#[path = "../../../demo/src/mcp/ours.rs"]
mod ours;

use lastorders_sim_mcp::{Conclusion, Scenario};

#[test]
fn the_seven_promises() {
    for &scenario in Scenario::ALL {
        let suite = ours::suite().lab(field_kit::lab().parallel(true));
        let report = suite.runs(20_000).explore(scenario);
        println!("{report}");
        assert_eq!(report.conclusion(), Conclusion::Kept);
    }
}
