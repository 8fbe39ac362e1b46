//! The stacks of a run's threads. The nth thread has the nth slot, whether it is real or a fiber.

use std::ops::Range;

use super::layout::{PAGE, READ_WRITE, STACK_SIZES, STACKS, protect};
use super::{exclusively, is_in_a_run, only_in_a_fork};

const SLOT_BYTES: usize = 512 << 20;
/// How many threads one run can start here. Each costs two of a process's 65,530 mappings.
pub(super) const SLOTS: usize = (STACKS.end - STACKS.start) / SLOT_BYTES;
/// Leaves a wide guard at the bottom of every slot.
const LARGEST_STACK: usize = SLOT_BYTES - (16 << 20);
/// For the thread's block, and for the frames of signals, which a trapped call needs.
const HEADROOM: usize = 64 << 10;
/// The tops are staggered over this many pages, so that they do not compete for the same caches.
const COLOURS: usize = 16;

static mut USED: usize = 0;

/// Where the stack of `slot` ends. One more page lies above, for the thread's record.
pub(super) fn top_of(slot: usize) -> usize {
    STACKS.start + (slot + 1) * SLOT_BYTES - (1 + slot % COLOURS) * PAGE
}

pub(super) fn slot_of(address: usize) -> Option<usize> {
    STACKS
        .contains(&address)
        .then(|| (address - STACKS.start) / SLOT_BYTES)
}

/// Whether `address` is in the stack of one of this run's threads, or in the guard below one.
pub(crate) fn is_on_a_runs_stack(address: usize) -> bool {
    is_in_a_run() && slot_of(address).is_some()
}

/// How many slots this run has taken.
pub(super) fn used() -> usize {
    // SAFETY: no other thread is in here.
    exclusively(|| unsafe { USED })
}

/// How much of `slot` is accessible. A worker keeps this, so the same stack costs no call next time.
fn size(slot: usize) -> *mut usize {
    (STACK_SIZES.start as *mut usize).wrapping_add(slot)
}

/// The stack of a slot that this run has taken.
pub(super) fn span_of(slot: usize) -> Range<usize> {
    // SAFETY: the table has an entry for each slot, which was set before its thread started.
    top_of(slot) - unsafe { *size(slot) }..top_of(slot)
}

/// The next slot, with room for `wanted` bytes of frames. `None` leaves the thread to libc.
pub(super) fn take(wanted: usize) -> Option<usize> {
    if wanted > LARGEST_STACK {
        return only_in_a_fork("a stack is larger than 496 MiB");
    }
    // SAFETY: no other thread is in here.
    let slot = exclusively(|| unsafe {
        let slot = Some(USED).filter(|&slot| slot < SLOTS)?;
        USED += 1;
        Some(slot)
    })
    .or_else(|| only_in_a_fork("the run starts more than 16,384 threads"))?;
    let (old, new) = (span_of(slot), wanted.next_multiple_of(PAGE) + HEADROOM);
    // SAFETY: the slot is this caller's alone.
    unsafe {
        if new < old.len() {
            protect(old.start..old.end - new, libc::PROT_NONE);
        } else if new > old.len() && !protect(old.end - new..old.end + PAGE, READ_WRITE) {
            return None;
        }
        *size(slot) = new;
    }
    Some(slot)
}
