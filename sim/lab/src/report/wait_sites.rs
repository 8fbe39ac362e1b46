//! Reads "waiting at this line, on that" out of the backtraces of a detailed run.

use std::backtrace::Backtrace;
use std::path::Path;

use crate::engine::record::Watch;
use crate::site::{dependency_path, tidy};

const OWN_SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
/// Crates through which a task waits, but in which the reason for a wait is never found.
const PLUMBING: [&str; 17] = [
    "alloc",
    "atomic_waker",
    "core",
    "std",
    "futures",
    "futures_channel",
    "futures_core",
    "futures_task",
    "futures_util",
    "lastorders",
    "parking_lot",
    "parking_lot_core",
    "tokio",
    "tokio_stream",
    "tokio_util",
    "tracing",
    "tracing_core",
];
/// A part of a plumbing frame's path, and what that means the task is waiting on.
const PRIMITIVES: [(&str, &str); 20] = [
    ("/sync/cancellation_token", "a CancellationToken"),
    ("/task/task_tracker", "a TaskTracker"),
    ("/task/join_set", "a JoinSet"),
    ("/task/join.rs", "another task"),
    ("/time/sleep.rs", "a timer"),
    ("/sync/oneshot.rs", "a oneshot channel"),
    ("/sync/mpsc", "a channel"),
    ("/sync/broadcast.rs", "a broadcast channel"),
    ("/sync/watch.rs", "a watch channel"),
    ("/sync/notify.rs", "a Notify"),
    ("/sync/mutex.rs", "a Mutex"),
    ("/sync/rwlock.rs", "an RwLock"),
    ("/sync/semaphore.rs", "a Semaphore"),
    ("/sync/barrier.rs", "a Barrier"),
    ("/condvar.rs", "a Condvar"),
    ("/task/yield_now.rs", "a yield"),
    ("/io/util/mem.rs", "a pipe"),
    ("/net/pipe.rs", "a pipe"),
    ("/net/tcp.rs", "a socket"),
    ("/sim/moment.rs", "the stop or a moment"),
];

struct Frame {
    function: String,
    /// `path:line`, if there is debug info.
    place: Option<String>,
}

impl Frame {
    fn is_plumbing(&self) -> bool {
        let Some(place) = &self.place else {
            let path = self
                .function
                .trim_start_matches(['<', '&'])
                .split_once("::");
            return path.is_none_or(|(name, _)| PLUMBING.contains(&name) || name.contains(' '));
        };
        let package = dependency_path(place).and_then(|path| path.split('/').next());
        let name = package.and_then(|package| package.rsplit_once('-'));
        name.is_some_and(|(name, _)| {
            name == "turmoil-net" || PLUMBING.contains(&&*name.replace('-', "_"))
        }) || !place.contains(".rs:")
            || place.starts_with("/rustc/")
            || place.contains("/rustlib/src/")
            || place.starts_with(OWN_SOURCES)
    }

    fn is_users(&self) -> bool {
        let is_own = |place: &String| dependency_path(place).is_none();
        !self.is_plumbing() && self.place.as_ref().is_some_and(is_own)
    }

    fn describe(&self, workspace: &Path) -> String {
        let Some(place) = &self.place else {
            return format!("{} (no debug info)", self.function);
        };
        let place = &tidy(place);
        let own = Path::new(place).strip_prefix(workspace).ok();
        let short = dependency_path(place).or(own.and_then(Path::to_str));
        short.unwrap_or(place).to_owned()
    }
}

/// std offers a backtrace's frames only as text.
fn frames(backtrace: &Backtrace) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    for line in format!("{backtrace:#}").lines().map(str::trim) {
        if let (Some(place), Some(frame)) = (line.strip_prefix("at "), frames.last_mut()) {
            let has_column = !place
                .rsplit_once(':')
                .is_some_and(|(path, _)| path.ends_with(".rs"));
            let without_column = place.rsplit_once(':').filter(|_| has_column);
            frame.place = Some(without_column.map_or(place, |(place, _)| place).to_owned());
        } else {
            let name = line.split_once(" - ").map_or(line, |(_, name)| name);
            let unhashed = name.rsplit_once("::h").filter(|(_, hash)| hash.len() == 16);
            frames.push(Frame {
                function: unhashed.map_or(name, |(name, _)| name).to_owned(),
                place: None,
            });
        }
    }
    frames
}

/// The line at which the task's outermost async body is suspended. It is at one line at a time,
/// unlike a hand-written `poll`.
fn await_point(frames: &[Frame]) -> Option<&str> {
    let outermost = frames.iter().rfind(|frame| !frame.is_plumbing())?;
    // Symbols call it `{{closure}}`, and debug info `{async_block#0}` or `{async_fn#0}`.
    let is_async = outermost.function.ends_with('}');
    outermost.place.as_deref().filter(|_| is_async)
}

fn describe(frames: &[Frame], workspace: &Path) -> Option<String> {
    let first = frames.iter().position(|frame| !frame.is_plumbing());
    let primitive = frames[..first.unwrap_or(frames.len())]
        .iter()
        .rev()
        .find_map(|frame| {
            let place = frame.place.as_ref()?;
            PRIMITIVES.iter().find(|(part, _)| place.contains(part))
        });
    let Some(innermost) = first.map(|first| &frames[first]) else {
        return primitive.map(|(_, name)| (*name).to_owned());
    };
    let users = frames.iter().find(|frame| frame.is_users());
    let mut text = users.unwrap_or(innermost).describe(workspace);
    if let Some((_, name)) = primitive {
        text += &format!(" on {name}");
    }
    if users.is_some() && !innermost.is_users() {
        text += &format!(" in {}", innermost.describe(workspace));
    }
    Some(text)
}

/// Where the task waits, newest first: as many distinct places as it has wakers out, or else the
/// last place at which it did wait.
pub(super) fn of(watch: &Watch, workspace: &Path) -> Vec<String> {
    let mut sites = Vec::new();
    let mut current = None;
    for backtrace in watch.captures.iter().rev() {
        if sites.len() == watch.live_wakers.clamp(1, 4) {
            break;
        }
        let frames = frames(backtrace);
        // A channel or listener keeps the waker from a `select!` that the task has since left.
        if let Some(point) = await_point(&frames)
            && point != current.get_or_insert_with(|| point.to_owned())
        {
            continue;
        }
        sites.extend(describe(&frames, workspace).filter(|site| !sites.contains(site)));
    }
    sites
}
