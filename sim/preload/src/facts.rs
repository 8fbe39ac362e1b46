//! What the runs show of their tests, apart from faults: above all, what each test touches.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use lastorders_format::hunt::{Observed, Resource, Touch};
use lastorders_os::preloaded::shared_words;
use lastorders_os::unhosted;
use serde::{Deserialize, Serialize};

use crate::order;
use crate::table::Table;

/// Paths with random names are new in every run, and must leave room for everything else.
const MOST_ENTRIES_FOR_PATHS: usize = 1_024;

static TABLE: OnceLock<Table<'static>> = OnceLock::new();

#[derive(Hash, Serialize, Deserialize)]
pub(crate) enum Fact {
    Reads(Resource),
    Writes(Resource),
    HasChoices,
    HasOwnSearch,
    Began(usize),
    Ended(usize),
    Failed(String),
}

/// Call it before the first run.
pub(crate) fn prepare() -> io::Result<()> {
    let words = shared_words(Table::WORDS)?;
    TABLE.get_or_init(|| Table(words));
    Ok(())
}

/// `fact` runs unhosted, so that a run cannot tell whether an earlier one has noted it.
pub(crate) fn note(fact: impl FnOnce() -> Fact) {
    let Some(table) = TABLE.get() else { return };
    unhosted(|| {
        let fact = fact();
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(&fact);
        table.count(key, || {
            let site = match &fact {
                Fact::Reads(Resource::Path(_)) | Fact::Writes(Resource::Path(_))
                    if table.len() >= MOST_ENTRIES_FOR_PATHS =>
                {
                    return None;
                }
                Fact::Reads(_) | Fact::Writes(_) if order().locates => {
                    let backtrace = format!("{:#}", Backtrace::force_capture());
                    own_line(&backtrace, &order().workspace)
                }
                _ => None,
            };
            serde_json::to_vec(&(&fact, site)).ok()
        });
    });
}

/// The innermost line that is the project's own. std offers a backtrace's frames only as text.
fn own_line(backtrace: &str, workspace: &Path) -> Option<String> {
    let ours = Path::new(env!("CARGO_MANIFEST_DIR")).parent()?;
    backtrace.lines().find_map(|line| {
        let (place, _column) = line.trim().strip_prefix("at ")?.rsplit_once(':')?;
        let is_foreign = Path::new(place).starts_with(ours) || place.contains("/registry/src/");
        let own = Path::new(place).strip_prefix(workspace).ok()?;
        (!is_foreign).then(|| own.display().to_string())
    })
}

pub(crate) fn observed() -> Observed {
    let mut observed = Observed::default();
    let mut running = BTreeMap::<usize, i64>::new();
    for (text, count) in TABLE.get().map(Table::entries).unwrap_or_default() {
        let Ok((fact, site)) = serde_json::from_slice(&text) else {
            continue;
        };
        let writes = matches!(fact, Fact::Writes(_));
        match fact {
            Fact::Reads(resource) | Fact::Writes(resource) => observed.touches.push(Touch {
                resource,
                writes,
                site,
            }),
            Fact::HasChoices => observed.has_choices = true,
            Fact::HasOwnSearch => observed.has_own_search = true,
            Fact::Began(test) => *running.entry(test).or_default() += count as i64,
            Fact::Ended(test) => *running.entry(test).or_default() -= count as i64,
            Fact::Failed(test) => observed.failed.push(test),
        }
    }
    running.retain(|_, runs| *runs > 0);
    observed.unfinished = running.into_keys().collect();
    observed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_touch_is_put_at_the_projects_innermost_line() {
        let backtrace = "0: 0x1 - store\n at /rustc/1/core/atomic.rs:9:1\n\
            1: 0x2 - lock\n at /shop/.cargo/registry/src/i/dep-1.0.0/src/lib.rs:3:1\n\
            2: 0x3 - set\n at /shop/src/rate.rs:7:13\n3: 0x4 - test\n at /shop/tests/a.rs:2:5";
        let line = |workspace: &str| own_line(backtrace, workspace.as_ref());
        assert_eq!(line("/shop").as_deref(), Some("src/rate.rs:7"));
        assert_eq!(line("/other"), None);
    }
}
