//! Reads "waiting at this line, on that" out of the stacks of a detailed run.

use std::path::Path;

use super::Context;
use crate::trace::{Frame, Record, Stack, Waits};

const MOMENT: &str = "the stop or a moment";
/// A part of a plumbing frame's path, and what that means the task is waiting on.
const PRIMITIVES: [(&str, &str); 34] = [
    ("/sync/cancellation_token", "a CancellationToken"),
    ("/task/task_tracker", "a TaskTracker"),
    ("/task/join_set", "a JoinSet"),
    ("/task/join.rs", "another task"),
    ("/time/sleep.rs", "a timer"),
    ("/src/signal/", "a signal"),
    ("/sync/oneshot.rs", "a oneshot channel"),
    ("/sync/mpsc", "a channel"),
    ("/sync/mpmc", "a channel"),
    ("/sync/broadcast.rs", "a broadcast channel"),
    ("/sync/watch.rs", "a watch channel"),
    ("/sync/notify.rs", "a Notify"),
    ("/mutex.rs", "a Mutex"),
    ("/rwlock.rs", "an RwLock"),
    ("/sync/semaphore.rs", "a Semaphore"),
    ("/sync/barrier.rs", "a Barrier"),
    ("/condvar.rs", "a Condvar"),
    ("/sync/once", "a Once"),
    ("/task/yield_now.rs", "a yield"),
    ("/io/util/mem.rs", "a pipe"),
    ("/api/pipe.rs", "a pipe"),
    ("/src/net/", "a socket"),
    ("/os/unix/net/", "a socket"),
    ("/api/moment.rs", MOMENT),
    ("/exec/latch.rs", MOMENT),
    ("/thread/scoped.rs", "a scope's threads"),
    ("/linux/threads.rs", "a join"),
    ("/linux/time.rs", "a sleep or yield"),
    ("/linux/readiness.rs", "its runtime's events"),
    // A preloaded library's frames are in no stack, so these stand for two of those above.
    ("/std/src/thread/join_handle.rs", "a join"),
    ("/sys/unix/selector/", "its runtime's events"),
    ("/runtime/io/", "a socket"),
    ("/thread_parking/", "a park"),
    ("/runtime/park.rs", "a future"),
];
/// These three lie beneath or around others, which say more.
const LAST_RESORTS: usize = 3;

fn place(frame: &Frame, workspace: &Path) -> String {
    frame.site.map_or_else(
        || format!("{} (no debug info)", frame.function),
        |site| site.within(workspace).to_string(),
    )
}

/// What the plumbing below the stack's cause is.
pub(super) fn primitive(stack: &Stack) -> Option<&'static str> {
    let plumbing = stack.plumbing();
    let among = |primitives: &'static [(&str, &'static str)]| {
        plumbing.iter().rev().find_map(|frame| {
            primitives
                .iter()
                .find(|(part, _)| frame.site.is_some_and(|site| site.file.contains(part)))
        })
    };
    let (telling, last_resorts) = PRIMITIVES.split_at(PRIMITIVES.len() - LAST_RESORTS);
    among(telling)
        .or_else(|| among(last_resorts))
        .map(|(_, name)| *name)
}

/// The user's line, then `between`, and then the library's line if the cause lies in one.
pub(super) fn lines_of(stack: &Stack, between: &str, workspace: &Path) -> Option<String> {
    let cause = stack.cause()?;
    Some(match stack.0.iter().find(|frame| frame.is_users()) {
        Some(users) if !cause.is_users() => format!(
            "{}{between} in {}",
            place(users, workspace),
            place(cause, workspace)
        ),
        _ => format!("{}{between}", place(cause, workspace)),
    })
}

fn describe(stack: &Stack, workspace: &Path) -> Option<String> {
    let primitive = primitive(stack);
    // With no lines, inlining can leave nothing to tell the code's frames from the lab's own.
    if stack.lacks_debug_info() {
        return Some(
            "an unknown line, as the build has no debug info; set `debug = \"line-tables-only\"`"
                .into(),
        );
    }
    lines_of(
        stack,
        &primitive
            .map(|name| format!(" on {name}"))
            .unwrap_or_default(),
        workspace,
    )
    .or(primitive.map(|name| format!("its own future, on {name}")))
}

/// Whether the task has moved on from `old`. An async body is suspended at one line at a time,
/// unlike a hand-written `poll`, and a channel or listener keeps the waker of a `select!` long left.
fn is_over(old: &Stack, newest: &Stack) -> bool {
    let outside_in = |stack: &Stack| {
        Vec::from_iter(
            stack
                .0
                .iter()
                .rev()
                .filter(|frame| !frame.is_plumbing())
                .cloned(),
        )
    };
    let mut pairs = outside_in(old).into_iter().zip(outside_in(newest));
    // Symbols call such a body `{{closure}}`, and debug info `{async_block#0}` or `{async_fn#0}`.
    pairs
        .find(|(old, new)| old.function != new.function || old.site != new.site)
        .is_some_and(|(old, new)| old.function == new.function && old.function.ends_with('}'))
}

/// Whether the thread waits in a runtime's `block_on`, and so not in any future that it polls.
fn is_in_a_runtime(stack: &Stack) -> bool {
    let mut plumbing = stack.0.iter().take_while(|frame| frame.is_plumbing());
    let is_a_runtimes = |frame: &Frame| {
        let files = [
            "/runtime/runtime.rs",
            "/runtime/handle.rs",
            "/runtime/mod.rs",
        ];
        let is_in = |file| frame.site.is_some_and(|site| site.file.ends_with(file));
        frame.name() == "block_on" && files.into_iter().any(is_in)
    };
    stack.cause().is_none() || plumbing.any(is_a_runtimes)
}

/// Whether it is the stack of a runtime's thread that has none of the code's work in hand.
pub(super) fn is_a_runtimes_own(stack: &Stack) -> bool {
    let is_in = |module| {
        stack
            .0
            .iter()
            .any(|frame| frame.is_in("tokio", &["runtime", module]))
    };
    stack.cause().is_none() && is_in("blocking")
}

/// Where the task waits, newest first: as many distinct places as it has wakers out, or else the
/// last place at which it did wait.
pub(super) fn of(waits: &Waits, record: &Record, context: &Context<'_>) -> Vec<String> {
    let (has_stopped, workspace) = (record.stop_step.is_some(), context.workspace);
    let stacks = Vec::from_iter(
        waits
            .stacks
            .iter()
            .map(|&id| context.symbols.stack(record, id)),
    );
    let mut sites = Vec::new();
    let stacks = match &stacks[..] {
        // A test's thread waits in its runtime, for whatever the test's own future waits for.
        [wakers @ .., blocked]
            if waits.is_blocked && is_in_a_runtime(blocked) && !wakers.is_empty() =>
        {
            wakers
        }
        [.., blocked] if waits.is_blocked => std::slice::from_ref(blocked),
        wakers => wakers,
    };
    let live = stacks
        .iter()
        .rev()
        .filter(|old| stacks.last().is_some_and(|newest| !is_over(old, newest)));
    let mut live = Vec::from_iter(live);
    // A socket that is polled again keeps its old waker, while that of a stop that came is spent.
    live.sort_by_key(|stack| has_stopped && primitive(stack) == Some(MOMENT));
    for site in live
        .into_iter()
        .filter_map(|stack| describe(stack, workspace))
    {
        if sites.len() < waits.live_wakers.clamp(1, 4) && !sites.contains(&site) {
            sites.push(site);
        }
    }
    sites
}
