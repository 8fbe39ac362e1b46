//! `--json`. docs/reports.md describes it.

use serde_json::{Value, json};

use crate::project::summary::{BaselineFacts, Row, Summary};

pub(super) fn render(summary: &Summary) -> Value {
    let mut json = json!({
        "version": 1,
        "command": summary.command,
        "exit_status": summary.status,
        "interrupted": summary.is_interrupted,
        "shard": summary.shard,
        "errors": summary.errors,
    });
    if let Some(facts) = &summary.hunt {
        json["tests"] = summary.rows.iter().map(test).collect();
        json["seed"] = facts.seed.to_string().into();
        json["other_tests"] = facts.other_tests.into();
        json["ignored_tests"] = facts.ignored_tests.into();
        json["doctests"] = facts.doctests.into();
        json["notices"] = facts.notices.clone().into();
        json["max_stall_ms"] = facts.max_stall.into();
        json["baseline"] = facts.baseline.as_ref().map(baseline).into();
    } else {
        json["searches"] = summary.rows.iter().map(search).collect();
        json["other_failures"] = summary.other_failures.clone().into();
    }
    json
}

fn baseline(facts: &BaselineFacts) -> Value {
    json!({
        "file": facts.file.to_string_lossy(),
        "now_steady": facts.now_steady,
        "gone": facts.gone,
        "updated": facts.added.is_some(),
    })
}

fn test(row: &Row) -> Value {
    let search = &row.search;
    let mut test = json!({
        "name": search.title,
        "package": search.live.package,
        "binary": search.binary,
        "result": row.verdict.name(),
        "reason": row.reason(),
        "runs": search.runs,
        "failing_runs": search.failing_runs,
        "complete": search.complete,
        "notes": search.notes,
        "findings": search.findings,
    });
    if let Some(first) = search.findings.first() {
        test["token"] = first.token.clone().into();
        test["stall_ms"] = first.stall_ms.into();
        test["known"] = row.is_known.into();
    }
    if let Some(stall) = row.baseline {
        test["baseline_ms"] = stall.into();
    }
    if !row.with.is_empty() {
        test["with"] = row.with.clone().into();
        test["shared"] = row.shared.clone().into();
    }
    with_pages(test, row)
}

fn search(row: &Row) -> Value {
    let mut search = row.search.json.clone();
    search["verdict"] = row.verdict.name().into();
    search["notes"] = row.search.notes.clone().into();
    with_pages(search, row)
}

fn with_pages(mut search: Value, row: &Row) -> Value {
    for (index, page) in row.pages.iter().enumerate() {
        search["findings"][index]["page"] = page.to_string_lossy().into();
    }
    search
}
