//! What tokio's own atomic operations are for, so that a proof does not interleave its bookkeeping.

use lastorders_engine::Operation::{Read, Write};
use lastorders_engine::{Frame, Meaning};

/// The parts of a task's state word that the code can tell apart.
const NOTIFIED: u8 = 0;
const COMPLETE: u8 = 1;
const CANCELLED: u8 = 2;

const BOOKKEEPING: [&[&str]; 4] = [
    &["runtime"],
    &["time", "clock"],
    &["util", "metric_atomics"],
    &["util", "sharded_list"],
];
/// The modules among those through which tasks do signal each other, or which run and drop
/// the code's own values.
const OBSERVABLE: [&[&str]; 7] = [
    &["runtime", "io", "scheduled_io"],
    &["runtime", "park"],
    &["runtime", "signal"],
    &["runtime", "task", "core"],
    &["runtime", "task", "harness"],
    &["runtime", "task", "join"],
    &["runtime", "blocking", "task"],
];

/// `frames` lead to an atomic operation, innermost first.
pub(super) fn meaning(frames: &[Frame], has_guests: bool) -> Option<Meaning> {
    let is_a_primitive = |frame: &&Frame| {
        let packages = [
            "core",
            "alloc",
            "std",
            "parking_lot",
            "parking_lot_core",
            "lock_api",
        ];
        packages.iter().any(|package| frame.is_in(package, &[])) || frame.is_in("tokio", &["loom"])
    };
    let mut callers = frames.iter().skip_while(is_a_primitive).peekable();
    // With no line tables, the code's own operations may have been inlined into any function.
    let caller = *callers.peek().filter(|frame| frame.site.is_some())?;
    if caller.is_the_labs() || caller.is_in("tracing", &[]) || caller.is_in("tracing_core", &[]) {
        return Some(Meaning::Internal);
    }
    // The order of a guest's polls is up to its runtime's own queues.
    if has_guests {
        return None;
    }
    let in_state = callers.take_while(|frame| frame.is_in("tokio", &["runtime", "task", "state"]));
    let names = Vec::from_iter(in_state.map(Frame::name));
    if let (Some(innermost), Some(outermost)) = (names.first(), names.last()) {
        return transition(innermost, outermost);
    }
    let is_observable = OBSERVABLE
        .iter()
        .any(|module| caller.is_in("tokio", module));
    let is_bookkeeping = BOOKKEEPING
        .iter()
        .any(|module| caller.is_in("tokio", module));
    (is_bookkeeping && !is_observable).then_some(Meaning::Internal)
}

/// A name that is not known here is taken at face value, which costs schedules but misses none.
fn transition(innermost: &str, outermost: &str) -> Option<Meaning> {
    Some(Meaning::Parts(match outermost {
        // The load that begins the loop stands for the whole of it.
        _ if innermost.starts_with("fetch_update") => return Some(Meaning::Internal),
        "transition_to_running" => &[(NOTIFIED, Write), (CANCELLED, Read)],
        "transition_to_idle" => &[(CANCELLED, Read)],
        "transition_to_notified_by_val" | "transition_to_notified_by_ref" => &[(NOTIFIED, Write)],
        "transition_to_notified_and_cancel" | "transition_to_shutdown" => {
            &[(NOTIFIED, Write), (CANCELLED, Write)]
        }
        "transition_to_complete" => &[(COMPLETE, Write)],
        "load" => &[(COMPLETE, Read)],
        // Whoever drops the output, it goes when both the task and its handle have gone.
        "drop_join_handle_fast" | "transition_to_join_handle_dropped" => {
            return Some(Meaning::Internal);
        }
        "ref_inc"
        | "ref_dec"
        | "ref_dec_twice"
        | "transition_to_terminal"
        | "set_join_waker"
        | "unset_waker"
        | "unset_waker_after_complete" => return Some(Meaning::Internal),
        _ => return None,
    }))
}
