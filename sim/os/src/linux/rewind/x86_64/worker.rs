//! The worker's own loop: take a request, make its run, and put everything back.

use std::time::Duration;

use super::layout::{
    HOSTED_HEAP, PAGE, STACKS, UNHOSTED_HEAP, WORKER, WORKER_STACK, discard, pages_of,
};
use super::snapshot::snapshot;
use super::{
    Exchange, MODE, Mode, context, fibers, files, give_up, heap, mappings, thread_block, threads,
    traps,
};
use crate::platform::own_pthread;

/// Answers are held back for no longer than this, and one more run.
const BATCH_TIME: Duration = Duration::from_millis(2);
/// A heap keeps this much memory beyond what the last run used.
const SPARE_HEAP_BYTES: usize = 32 << 20;
/// The stacks are emptied after this many runs, in case one run went deep or started many threads.
const STACKS_LAST_FOR: u64 = 4096;

/// What outlasts each rewind. All zeros is a new one.
struct Worker {
    /// The loop's, while a run is being made.
    context: usize,
    block: usize,
    process_id: i32,
    /// How far each heap may have memory.
    heap_tops: [usize; 2],
}

const STATE: *mut Worker = WORKER.start as *mut Worker;

/// Turns a new child of the server into a worker.
pub(crate) fn work(exchange: &Exchange, job: &dyn Fn()) -> ! {
    extern "C" fn end() -> ! {
        give_up("the worker could not take a snapshot", None)
    }
    let errand = (exchange, job);
    // SAFETY: this is the only thread of a new process. The loop has a stack of its own, because
    // this one holds what `job` has captured, which is rewound.
    unsafe {
        (*STATE).block = own_pthread();
        (*STATE).process_id = libc::getpid();
        fibers::now(libc::CLOCK_MONOTONIC);
        if !thread_block::make_template() || traps::install().is_none() {
            give_up("this system has no fibers", None);
        }
        MODE = Mode::Rewinding;
        let errand = (&raw const errand).addr();
        let context = context::prepare(WORKER_STACK.end, make_runs as *const (), errand, end);
        context::switch(&raw mut (*STATE).context, context, 0);
    }
    end()
}

unsafe extern "C" fn make_runs(errand: *const (&Exchange, &dyn Fn())) {
    // SAFETY: `work` is suspended for good, so its locals live. Nothing of a run is used after it.
    unsafe {
        let (exchange, job) = *errand;
        // The kernel writes to the thread's descriptor, and beside it, when it moves the thread.
        let pinned = pages_of((*STATE).block - PAGE, 2 * PAGE);
        if snapshot().take(pinned).is_none() {
            return;
        }
        let mut flushed_at = fibers::now(libc::CLOCK_MONOTONIC);
        for count in 1_u64.. {
            exchange.begin_run();
            threads::run_first(job, &raw mut (*STATE).context);
            exchange.end_run();
            let now = fibers::now(libc::CLOCK_MONOTONIC);
            if now - flushed_at > BATCH_TIME {
                exchange.flush();
                flushed_at = now;
            }
            files::close_opened();
            mappings::unmap_placed();
            trim_heaps();
            if count.is_multiple_of(STACKS_LAST_FOR) {
                discard(STACKS);
            }
            snapshot().rewind();
        }
    }
}

/// Nothing of the run may be used again.
unsafe fn trim_heaps() {
    let ends = [UNHOSTED_HEAP.end, HOSTED_HEAP.end];
    for (index, top) in heap::tops().into_iter().enumerate() {
        // SAFETY: only the loop uses the state, and the caller vouches for the heaps.
        unsafe {
            let highest = &mut (*STATE).heap_tops[index];
            if *highest > top + SPARE_HEAP_BYTES {
                discard(top.next_multiple_of(PAGE)..ends[index]);
                *highest = top;
            }
            *highest = top.max(*highest);
        }
    }
}

/// Only in a worker.
pub(super) unsafe fn process_id() -> i32 {
    // SAFETY: a worker has its state.
    unsafe { (*STATE).process_id }
}

/// Leaves a worker's run for good.
pub(super) fn resume() -> ! {
    // SAFETY: the loop saved its context as the run began.
    unsafe { context::switch(&mut 0, (*STATE).context, (*STATE).block) };
    unreachable!("nothing switches back to a run that has ended")
}
