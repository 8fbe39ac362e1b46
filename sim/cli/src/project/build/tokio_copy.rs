//! tokio's sources with five hooks added, for what its spans do not tell. Outside a run the hooks do
//! nothing, and no line moves. Every other file is a link to the original.

use std::fs::{self, File};
use std::path::Path;

use lastorders_format::hash::{fold, hash};

use crate::project::error::Error;
use crate::project::files;

/// In the copy: the source of what tokio gets for the crate `tracing`.
pub(super) const STAND_IN: &str = "lastorders_tracing.rs";
const STAND_IN_SOURCE: &str = concat!(
    include_str!("../../../carried/sim/preload/tokio/event.rs"),
    include_str!("../../../carried/sim/preload/tokio/tracing.rs"),
);

/// `current_thread`, wherever a release keeps it.
const SCHEDULER: &[&str] = &[
    "runtime/basic_scheduler.rs",
    "runtime/scheduler/current_thread.rs",
    "runtime/scheduler/current_thread/mod.rs",
];

/// After each `anchor` in one of `files`, the first `old` becomes `new`.
struct Edit {
    files: &'static [&'static str],
    anchor: &'static str,
    old: &'static str,
    new: &'static str,
}

const EDITS: [Edit; 5] = [
    Edit {
        files: &["macros/support.rs", "util/rand.rs"],
        anchor: "pub fn thread_rng_n(n: u32)",
        old: "{",
        new: "{ if let start @ 1.. = tracing::tell(&tracing::Event::Select(n)) \
              { return start as u32 - 1; }",
    },
    Edit {
        files: SCHEDULER,
        anchor: ".tasks.pop_front()",
        old: ".tasks.pop_front()",
        new: ".tasks.lastorders_pick()",
    },
    Edit {
        files: SCHEDULER,
        anchor: ".reset_woken() {",
        old: " {",
        new: " && !tracing::defers_root(core.tasks.len(), cx.waker()) {",
    },
    Edit {
        files: &["time/clock.rs"],
        anchor: "fn pause(&self)",
        old: "{",
        new: "{ tracing::tell(&tracing::Event::ClockPaused);",
    },
    Edit {
        files: &["runtime/mod.rs", "runtime/runtime.rs"],
        anchor: "impl Drop for Runtime {",
        old: "(&mut self) {",
        new: "(&mut self) { if tracing::tell(&tracing::Event::RuntimeEnds) == 1 \
              && !std::thread::panicking() && crate::runtime::Handle::try_current().is_err() \
              { self.block_on(tracing::Settle) }",
    },
];

/// Changes whenever the hooks do.
pub(super) fn digest() -> u64 {
    let texts = EDITS.iter().map(|edit| edit.new).chain([STAND_IN_SOURCE]);
    texts.fold(0, |digest, text| fold(digest, hash(text.as_bytes())))
}

/// `original` is tokio's `src`. Returns false if some hook has no place in this release.
pub(super) fn write(original: &Path, copy: &Path) -> Result<bool, Error> {
    // It may have links to files that are gone.
    let _ = fs::remove_dir_all(copy);
    link_all(original, copy)?;
    files::update(&copy.join(STAND_IN), STAND_IN_SOURCE)?;
    for edit in &EDITS {
        let mut is_made = false;
        for name in edit.files {
            let (from, to) = (original.join(name), copy.join(name));
            let Some(mut text) = fs::read_to_string(&to)
                .ok()
                .and_then(|text| edit.apply(&text))
            else {
                continue;
            };
            if to.is_symlink() {
                // Cargo must hear of a change to the original.
                text += &format!("\nconst _: &[u8] = include_bytes!({from:?});\n");
                text += "use tracing::Pick as _;\n";
            }
            files::update(&to, text)?;
            // To cargo, a file that is newer than the start of a build has changed since.
            let dated =
                File::open(&to).and_then(|file| file.set_modified(from.metadata()?.modified()?));
            dated.map_err(Error::at("write", &to))?;
            is_made = true;
        }
        if !is_made {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Edit {
    fn apply(&self, text: &str) -> Option<String> {
        let mut edited = String::new();
        let mut rest = text;
        while let Some(anchor) = rest.find(self.anchor) {
            let at = anchor + rest[anchor..].find(self.old)?;
            edited += &rest[..at];
            edited += self.new;
            rest = &rest[at + self.old.len()..];
        }
        (!edited.is_empty()).then(|| edited + rest)
    }
}

fn link_all(from: &Path, to: &Path) -> Result<(), Error> {
    fs::create_dir_all(to).map_err(Error::at("create", to))?;
    for entry in fs::read_dir(from).map_err(Error::at("read", from))? {
        let name = entry.map_err(Error::at("read", from))?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        match from.is_dir() {
            true => link_all(&from, &to)?,
            false => files::link(&from, &to)?,
        }
    }
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_release_in_which_a_hook_has_no_place_is_refused_and_left_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let (original, copy) = (folder.path().join("src"), folder.path().join("copy"));
        let scheduler = "a.tasks.pop_front();\nif b.reset_woken() {\nc.tasks.pop_front()";
        files::update(&original.join(SCHEDULER[0]), scheduler).unwrap();
        files::update(&original.join("time/clock.rs"), "fn pause(&self) -> R {").unwrap();
        let select = "pub fn thread_rng_n(n: u32) -> u32 {";
        files::update(&original.join("macros/support.rs"), select).unwrap();
        assert!(!write(&original, &copy).unwrap());

        let runtime = "impl Drop for Runtime {\nfn drop(&mut self) {";
        files::update(&original.join("runtime/mod.rs"), runtime).unwrap();
        assert!(write(&original, &copy).unwrap());
        let read = |folder: &Path| fs::read_to_string(folder.join(SCHEDULER[0])).unwrap();
        assert_eq!(read(&original), scheduler);
        assert_eq!(
            read(&copy).lines().nth(2),
            Some("c.tasks.lastorders_pick()")
        );
    }
}
