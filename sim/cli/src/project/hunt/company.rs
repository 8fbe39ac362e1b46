//! Adds to a finding the tests that its run had beside it, of which the engine knows nothing.

use lastorders_format::token::Company;

use super::listing::Test;
use crate::project::reports::Finding;
use crate::project::text::printable;

/// Past this many, a report only counts them.
const NAMES_SHOWN: usize = 6;

pub(super) fn add(finding: &mut Finding, others: &[&Test], threads: usize, shared: &[String]) {
    if others.is_empty() {
        return;
    }
    finding.amend_token(|token| {
        token.company = Company {
            tests: others.iter().map(|test| test.code()).collect(),
            threads: threads as u32,
        }
    });
    let mut names = Vec::from_iter(
        others
            .iter()
            .take(NAMES_SHOWN)
            .map(|test| test.name.clone()),
    );
    if others.len() > NAMES_SHOWN {
        names.push(format!("and {} more", others.len() - NAMES_SHOWN));
    }
    let mut facts = format!("\n\n  with     {}\n", printable(&names.join(", ")));
    for line in shared {
        let line = printable(line).replace(", and ", ",\n           and ");
        facts += &format!("  shares   {}\n", line.replacen(": ", ":\n           ", 1));
    }
    // The heading ends at the first empty line.
    finding.text = finding.text.replacen("\n\n", &facts, 1);
}
