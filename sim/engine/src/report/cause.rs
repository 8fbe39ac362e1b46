//! A finding's cause, as the first lines of its report and as a key by which to group it.

use lastorders_format::text::{clipped, time};

use super::acts::{CLAUSE_WIDTH, actor, beside, clause, predicate};
use super::text::{FACT_WIDTH, width, write_fact};
use crate::explain::{Act, Branch, Cause, Event, Explanation, Trace};
use crate::trace::{LineKind, MarkKind};

const LONGEST_FUTURE: usize = 24;

pub(super) fn write(text: &mut String, explanation: &Explanation) {
    let wording = Wording {
        failing: &explanation.failing,
        passing: &explanation.main.passing,
    };
    write_fact(text, "because", &wording.because(&explanation.main.cause));
    write_fact(text, "passes", &passes(&explanation.main.cause));
    if let Some(other) = &explanation.other {
        let wording = Wording {
            passing: &other.passing,
            ..wording
        };
        write_fact(text, "also", &wording.because(&other.cause));
    }
}

/// It has source lines and nothing else of the run, so it is the same for tests with one cause.
pub(super) fn key(explanation: &Explanation) -> String {
    let record = &explanation.failing.record;
    match &explanation.main.cause {
        Cause::Order { first, second, .. } => match first.act {
            Act::Line(LineKind::Stop) => format!("the stop before {}", second.site),
            Act::Mark(MarkKind::TimeUp) => {
                format!("the timer at {} before {}", first.site, second.site)
            }
            _ => format!("{} before {}", first.site, second.site),
        },
        Cause::Choice {
            reading: Some(reading),
            ..
        } => format!("a pause before the clock is read at {}", reading.site),
        Cause::Choice { line, after, .. } => {
            let line = &record.timeline[*line];
            let site = after
                .as_ref()
                .map_or(record.tasks[line.task].site, |event| event.site);
            let what = match line.kind {
                LineKind::Short => "a partial transfer",
                LineKind::Loss => "a lost or doubled datagram",
                LineKind::Latency => "a late delivery",
                LineKind::Stall | LineKind::Freeze => "a pause",
                _ => "the order of tasks",
            };
            format!("{what} at {site}")
        }
        Cause::Select {
            site: Some(site), ..
        } => format!("the select! at {site}"),
        Cause::Select { draw, .. } => format!(
            "a select! of the task from {}",
            record.tasks[draw.task].site
        ),
        Cause::HashOrder { parts_at, map, .. } => {
            format!("the hash order at {}", map.unwrap_or(*parts_at))
        }
        Cause::Random(draw) => format!("the random value at {}", draw.site),
        Cause::Clock { readings, .. } => {
            let sites = Vec::from_iter(readings.iter().map(|reading| reading.site.to_string()));
            format!("the clock at {}", sites.join(" and "))
        }
    }
}

pub(super) fn branch(Branch { line, future }: &Branch) -> String {
    format!("line {line} ({})", clipped(future, LONGEST_FUTURE))
}

fn passes(cause: &Cause) -> String {
    match cause {
        Cause::Order { .. } => "in the other order".into(),
        Cause::Choice {
            reading: Some(_), ..
        } => "with a shorter pause".into(),
        Cause::Choice { .. } => "without that".into(),
        Cause::Select {
            branches: Some([_, good]),
            ..
        } => format!("when it takes line {} first", good.line),
        Cause::Select { .. } => "when it tries its branches in another order".into(),
        Cause::HashOrder { .. } => "with other hash keys".into(),
        Cause::Random(_) => "with another value".into(),
        Cause::Clock { later, .. } => format!("when the run starts {} later", time(*later)),
    }
}

struct Wording<'a> {
    failing: &'a Trace,
    passing: &'a Trace,
}

impl Wording<'_> {
    fn because(&self, cause: &Cause) -> String {
        let record = &self.failing.record;
        match cause {
            Cause::Order {
                first,
                then,
                second,
                since,
                conflict,
            } => {
                let since =
                    since.map(|site| format!(", but after its {}", beside(site, second.site)));
                let mut second = clause(second, self.passing, record, *conflict);
                second += &since
                    .filter(|since| width(&second) + width(since) <= CLAUSE_WIDTH)
                    .unwrap_or_default();
                format!("{}\nbefore {second}", self.first(first, then.as_ref()))
            }
            Cause::Choice {
                line,
                after,
                reading,
            } => {
                let line = &record.timeline[*line];
                let site = after
                    .as_ref()
                    .map_or(record.tasks[line.task].site, |event| event.site);
                let then = reading.as_ref().map(|reading| {
                    format!("\nbefore {}", clause(reading, self.failing, record, false))
                });
                let who = match line.kind {
                    LineKind::Short => format!("a call of {} ", record.task_name(line.task)),
                    _ => String::new(),
                };
                let place = line
                    .stack
                    .map_or(format!(" at {site}"), |_| format!(", at {site}"));
                format!("{who}{}{place}{}", line.text, then.unwrap_or_default())
            }
            Cause::Select {
                site: Some(site),
                branches: Some([bad, good]),
                ..
            } => format!(
                "the select! at {site} takes its branch at {}\nwhile {} is ready too",
                branch(bad),
                branch(good)
            ),
            Cause::Select {
                site: Some(site), ..
            } => {
                format!("the select! at {site} has several branches ready, and picks one at random")
            }
            Cause::Select { draw, .. } => format!(
                "a select! of {}, after {},\nhas several branches ready, and picks one at random",
                actor(draw, record),
                draw.site
            ),
            Cause::HashOrder {
                draw,
                parts_at,
                map,
            } => {
                let parts = format!("which shows at {parts_at}, in {}", actor(draw, record));
                match map {
                    Some(map) => format!(
                        "of the order of a HashMap or HashSet, likely the one at {map},\n{parts}"
                    ),
                    None => format!("of the order of a HashMap or HashSet,\n{parts}"),
                }
            }
            Cause::Random(draw) => format!(
                "of the random value that {} draws at {},\nor a later one from the generator that is seeded there",
                actor(draw, record),
                draw.site
            ),
            Cause::Clock { readings, .. } => {
                let sites = Vec::from_iter(
                    readings
                        .iter()
                        .map(|reading| format!("at {}", reading.site)),
                );
                format!("of the time of day, which is read {}", sites.join("\nand "))
            }
        }
    }

    fn first(&self, first: &Event, then: Option<&Event>) -> String {
        let record = &self.failing.record;
        let text = clause(first, self.failing, record, false);
        let Some(then) = then else { return text };
        let (does, place) = (
            predicate(then, self.failing, record, false),
            beside(then.site, first.site),
        );
        let room = FACT_WIDTH.saturating_sub(width(&format!("{text}, so it  at {place}")));
        match room >= width(&does) {
            true => format!("{text}, so it {does} at {place}"),
            false => format!("{text}, so it comes to {place}"),
        }
    }
}
