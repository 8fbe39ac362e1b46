//! The failing run and the nearest that passes, side by side, from just before they part.

use std::fmt::Write;
use std::ops::Range;

use super::chart::subject;
use super::markup::{time, with_sites_marked};
use crate::project::reports::{Event, Finding};
use crate::project::text::counted;

/// Rows of what both runs do before they part, and of what each does around an event of the cause.
const COMMON_ROWS: usize = 4;
const ROWS_AROUND: usize = 4;

pub(super) fn render(failing: &Finding) -> String {
    let Some(run) = &failing.passing else {
        return String::new();
    };
    let mut passing = Finding::default();
    passing.nodes = run.nodes.clone();
    passing.tasks = run.tasks.clone();
    passing.events = run.events.clone();
    let is_common = |(a, b): &(&Event, &Event)| {
        (a.at_ms, &a.text) == (b.at_ms, &b.text) && !a.decides && !b.decides
    };
    let common = failing
        .events
        .iter()
        .zip(&passing.events)
        .take_while(is_common)
        .count();
    let (fails, passes) = (column(failing, common), column(&passing, common));
    format!(
        r#"<section class="sides"><div class="fails"><h2>This run fails</h2><table>{fails}</table></div>
<div class="passes"><h2>The nearest run that passes</h2><table>{passes}</table></div></section>
<h2>The whole failing run</h2>"#
    )
}

/// `common` is how many events both runs begin with.
fn column(run: &Finding, common: usize) -> String {
    let events = &run.events;
    let around = |index: usize| index.saturating_sub(ROWS_AROUND)..index + ROWS_AROUND + 1;
    let marked = (0..events.len()).filter(|&index| {
        events[index].decides || ["panic", "return"].contains(&&*events[index].kind)
    });
    let mut shown: Vec<Range<usize>> = marked.map(around).collect();
    shown.push(common.saturating_sub(COMMON_ROWS)..common + ROWS_AROUND);
    let mut html = String::new();
    let indexes = Vec::from_iter(0..events.len());
    let is_shown = |index: &usize| {
        // Both columns begin with the same row.
        *index + COMMON_ROWS >= common && shown.iter().any(|range| range.contains(index))
    };
    for stretch in indexes.chunk_by(|a, b| is_shown(a) == is_shown(b)) {
        if !is_shown(&stretch[0]) {
            let hidden = counted(stretch.len() as u64, "more event");
            let _ = writeln!(html, r#"<tr class="same"><td><td>({hidden})"#);
            continue;
        }
        for &index in stretch {
            let event = &events[index];
            let class = match index < common {
                true => "same",
                false if event.decides => "decides",
                false if event.choice => "chosen",
                false => "differs",
            };
            let text = with_sites_marked(&(subject(run, event).unwrap_or_default() + &event.text));
            let _ = writeln!(
                html,
                r#"<tr class="{class}"><td class="time">{}<td>{text}"#,
                time(event.at_ms)
            );
        }
    }
    html
}
