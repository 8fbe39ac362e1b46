//! `--json`. docs/reports.md describes it.

use serde_json::{Value, json};

use crate::project::summary::{Row, Summary};

pub(super) fn render(summary: &Summary) -> Value {
    json!({
        "version": 1,
        "command": summary.command,
        "exit_status": summary.status,
        "interrupted": summary.is_interrupted,
        "shard": summary.shard,
        "searches": Vec::from_iter(summary.rows.iter().map(search)),
        "other_failures": summary.other_failures,
        "errors": summary.errors,
    })
}

fn search(row: &Row) -> Value {
    let mut search = row.search.json.clone();
    search["verdict"] = row.verdict.name().into();
    search["notes"] = row.search.notes.clone().into();
    for (index, page) in row.pages.iter().enumerate() {
        search["findings"][index]["page"] = page.to_string_lossy().into();
    }
    search
}
