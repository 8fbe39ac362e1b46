//! One finding as a page that needs no other file, no network and no script.

mod chart;
mod comparison;
mod layout;
mod markup;

use std::fmt::Write;

use lastorders_format::hash::hash;

use self::markup::{escaped, with_sites_marked};
use crate::project::reports::{Finding, Search};
use crate::project::summary::Verdict;
use crate::project::text::{counted, grouped};

/// The last is that of a line that goes on.
const CAUSE_LABELS: [&str; 4] = ["  because ", "  passes ", "  also ", "    "];
const STYLE: &str = include_str!("style.css");

/// The same failure gets the same name, and shards that share a folder do not collide.
pub(super) fn file_name(search: &Search, finding: &Finding) -> String {
    let name = format!("{} {} {}", search.binary, search.title, finding.kind);
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.truncate(120);
    let identity = (search.suite(), &search.title, &finding.site);
    let identity = format!("{identity:?} {} {:?}", finding.heading(), finding.token);
    format!("{name}-{:08x}.html", hash(identity.as_bytes()) as u32)
}

pub(super) fn render(search: &Search, finding: &Finding, verdict: Verdict) -> String {
    let (kind, headline) = (escaped(&finding.kind), escaped(&finding.headline));
    let report = Vec::from_iter(finding.text.lines().map(escaped)).join("\n");
    let origin = escaped(&origin(search, finding, verdict).join(" · "));
    let (facts, chart) = (facts(finding), chart::render(finding));
    let comparison = comparison::render(finding);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{kind}: {headline}</title>
<style>{STYLE}</style>
<main>
<h1><span class="kind">{kind}</span> {headline}</h1>
<p class="origin">{origin}</p>
<dl>{facts}</dl>
{comparison}
{chart}
<details><summary>The report as text</summary><pre>{report}</pre></details>
</main>
</html>
"#
    )
}

fn origin(search: &Search, finding: &Finding, verdict: Verdict) -> Vec<String> {
    let mut parts = vec![format!("{} {}", search.suite(), search.title)];
    if let Some(first) = finding.first_run {
        let (failing, runs) = (grouped(finding.failing_runs), counted(search.runs, "run"));
        parts.push(format!(
            "{failing} of {runs}, first in run {}",
            grouped(first)
        ));
    }
    if finding.choices > 0 {
        parts.push(format!(
            "needs {}",
            counted(finding.choices as u64, "choice")
        ));
    }
    if verdict == Verdict::Expected {
        parts.push("expected: its test passes".into());
    }
    parts
}

/// The labelled lines that follow the report's heading. They say more than the JSON's fields do.
fn facts(finding: &Finding) -> String {
    let mut html = String::new();
    let lines = || finding.text.lines();
    // The heading, which may take several lines, has the cause in it.
    let heading = lines().take_while(|line| !line.is_empty());
    let is_of_the_cause = |line: &&str| CAUSE_LABELS.iter().any(|label| line.starts_with(label));
    let cause = heading
        .skip_while(|line| !line.starts_with(CAUSE_LABELS[0]))
        .take_while(is_of_the_cause);
    let others = lines().skip_while(|line| !line.is_empty()).skip(1);
    for line in cause.chain(others.take_while(|line| !line.is_empty())) {
        let line = line.strip_prefix("  ").unwrap_or(line);
        let from = match line.find(' ') {
            Some(space) if chart::starts_with_a_name(line) => space + 1,
            _ => 0,
        };
        let end = line[from..].find(' ').map_or(line.len(), |at| from + at);
        let (label, text) = line.split_at(end);
        if !label.is_empty() {
            let _ = write!(html, "<dt>{}</dt>", escaped(label));
        }
        let _ = write!(html, "<dd>{}</dd>", with_sites_marked(text.trim()));
    }
    if let Some(token) = &finding.token {
        let command = escaped(&format!("lastorders replay {token}"));
        let _ = write!(
            html,
            r#"<dt>replay</dt><dd><code class="command">{command}</code></dd>"#
        );
    }
    html
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_keep_every_line_and_stop_at_the_timeline() {
        let text = "panic: x\n  found in run 1\n\n  task 12  at  a.rs:1, by <b>\n  message  one\n           two\n\n  time";
        let mut finding = Finding::default();
        finding.text = text.into();
        assert_eq!(
            facts(&finding),
            "<dt>task 12</dt><dd>at  <code>a.rs:1</code>, by &lt;b&gt;</dd>\
             <dt>message</dt><dd>one</dd><dd>two</dd>"
        );
    }
}
