//! One finding as a page that needs no other file, no network and no script.

mod chart;
mod layout;
mod markup;

use std::fmt::Write;

use indicatif::HumanCount;

use self::markup::{escaped, time};
use crate::project::reports::{Finding, Search, Task};
use crate::project::summary::Verdict;
use crate::project::text::counted;
use crate::project::token::digest;

const STYLE: &str = include_str!("style.css");
const CULPRITS_SHOWN: usize = 3;

/// The same failure gets the same name, and shards that share a folder do not collide.
pub(super) fn file_name(search: &Search, finding: &Finding) -> String {
    let name = format!("{} {} {}", search.binary, search.title, finding.kind);
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    name.truncate(120);
    let identity = (search.suite(), &search.title, &finding.site);
    let identity = format!("{identity:?} {} {:?}", finding.heading(), finding.token);
    format!("{name}-{:08x}.html", digest(identity.as_bytes()) as u32)
}

pub(super) fn render(search: &Search, finding: &Finding, verdict: Verdict) -> String {
    let (kind, headline) = (escaped(&finding.kind), escaped(&finding.headline));
    let report = Vec::from_iter(finding.text.lines().map(escaped)).join("\n");
    let origin = escaped(&origin(search, finding, verdict).join(" · "));
    let (facts, chart) = (facts(finding), chart::render(finding));
    // With no run to draw, the report is all there is.
    let open = if chart.is_empty() { " open" } else { "" };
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
{chart}
<details{open}><summary>The report as text</summary><pre>{report}</pre></details>
</main>
</html>
"#
    )
}

fn origin(search: &Search, finding: &Finding, verdict: Verdict) -> Vec<String> {
    let mut parts = vec![format!("{} {}", search.suite(), search.title)];
    if let Some(first) = finding.first_run {
        let (failing, runs) = (
            HumanCount(finding.failing_runs),
            counted(search.runs, "run"),
        );
        parts.push(format!(
            "{failing} of {runs}, first in run {}",
            HumanCount(first)
        ));
    }
    if finding.token.is_some() {
        parts.push(format!("needs {}", counted(finding.choices, "choice")));
    }
    if verdict == Verdict::Expected {
        parts.push("expected: its test passes".into());
    }
    parts
}

fn facts(finding: &Finding) -> String {
    let mut html = String::new();
    let mut fact = |label: &str, text: String| {
        let _ = write!(html, "<dt>{label}</dt><dd>{text}</dd>");
    };
    if finding.culprits().all(|task| task.site != finding.site) {
        fact("at", code(&finding.site));
    }
    for task in finding.culprits().take(CULPRITS_SHOWN) {
        fact(&format!("task {}", task.id), story(finding, task));
    }
    // Only the report has the message of a panic. It follows its label there.
    let lines = finding.text.lines().map(str::trim_start);
    for (label, text) in lines.filter_map(|line| line.split_once(' ')) {
        if ["message", "advice"].contains(&label) {
            fact(label, escaped(text.trim()));
        }
    }
    for input in &finding.inputs {
        fact("input", code(input));
    }
    if let Some(token) = &finding.token {
        let command = escaped(&format!("lastorders replay {token}"));
        fact(
            "replay",
            format!(r#"<code class="command">{command}</code>"#),
        );
    }
    html
}

fn story(finding: &Finding, task: &Task) -> String {
    let mut html = format!("spawned at {}", code(&task.site));
    if let Some(parent) = task.parent {
        let _ = write!(html, " by task {parent}");
    }
    if !task.waiting_at.is_empty() {
        let sites = Vec::from_iter(task.waiting_at.iter().map(|site| code(site)));
        let _ = write!(html, ", waiting at {}", sites.join(" and "));
    }
    let _ = match task.ended_ms {
        Some(at) => write!(html, "; it ends at {}", time(at)),
        None => write!(html, "; still alive at {}", time(finding.ended_ms)),
    };
    html
}

fn code(text: &str) -> String {
    format!("<code>{}</code>", escaped(text))
}
