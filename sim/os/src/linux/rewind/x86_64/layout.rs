//! The fixed addresses of a run's memory. They are only reserved: a page costs nothing until used.

use std::ffi::{c_int, c_long};
use std::ops::Range;

use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use super::{give_up, is_rewinding, kernel};
use crate::platform::raw::real_syscall;

pub(super) const PAGE: usize = 4096;
pub(super) const READ_WRITE: c_int = PROT_READ | PROT_WRITE;
const GIB: usize = 1 << 30;

const fn after(before: Range<usize>, size: usize) -> Range<usize> {
    before.end..before.end + size
}

/// Far from where the kernel, the sanitizers and the common allocators put things.
const START: usize = 0x3000_0000_0000;

/// Anonymous mappings. These must start as zeros, so this part alone is in the snapshot.
pub(super) const MAPPINGS: Range<usize> = START..START + 256 * GIB;
pub(super) const HOSTED_HEAP: Range<usize> = after(MAPPINGS, 128 * GIB);
pub(super) const UNHOSTED_HEAP: Range<usize> = after(HOSTED_HEAP, 96 * GIB);
/// What the snapshot's written pages held.
pub(super) const ORIGINALS: Range<usize> = after(UNHOSTED_HEAP, 16 * GIB);
// What a worker keeps from run to run.
pub(super) const SNAPSHOT: Range<usize> = after(ORIGINALS, GIB);
pub(super) const STACK_SIZES: Range<usize> = after(SNAPSHOT, 1 << 20);
pub(super) const WORKER: Range<usize> = after(STACK_SIZES, 1 << 20);
pub(super) const WORKER_STACK: Range<usize> = after(WORKER, 1 << 20);
pub(super) const SIGNAL_STACK: Range<usize> = after(WORKER_STACK, 1 << 20);
pub(super) const DONOR_STACK: Range<usize> = after(SIGNAL_STACK, 64 << 20);
pub(super) const THREAD_BLOCK: Range<usize> = after(DONOR_STACK, 124 << 20);
pub(super) const SPINS: Range<usize> = after(THREAD_BLOCK, 64 << 20);
/// The stacks of a run's threads, with nothing accessible between them.
pub(super) const STACKS: Range<usize> = after(SPINS, 8192 * GIB);

/// Returns false if something else is there, or if the system limits address space.
pub(super) fn reserve() -> bool {
    let flags =
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    let all = START..STACKS.end;
    // SAFETY: the mapping replaces nothing. A kernel that ignores the flag puts it elsewhere.
    unsafe {
        let start = libc::mmap(START as *mut _, all.len(), PROT_NONE, flags, -1, 0);
        if start.addr() == START && protect(START..STACKS.start, READ_WRITE) {
            // A huge page for each part would cost a fork far more than its run does.
            on_pages(libc::SYS_madvise, all.clone(), libc::MADV_NOHUGEPAGE);
            on_pages(libc::SYS_madvise, all, libc::MADV_DONTDUMP);
            return true;
        }
        if start != libc::MAP_FAILED {
            libc::munmap(start, all.len());
        }
    }
    false
}

/// The whole pages that hold some of these bytes.
pub(super) fn pages_of(start: usize, length: usize) -> Range<usize> {
    start & !(PAGE - 1)..start.saturating_add(length).saturating_add(PAGE - 1) & !(PAGE - 1)
}

/// The call must be one that takes a start, a length and a number, and be safe on these pages.
pub(super) unsafe fn on_pages(call: c_long, pages: Range<usize>, number: c_int) -> bool {
    let (start, length) = (pages.start as c_long, pages.len() as c_long);
    let arguments = [start, length, number.into(), 0, 0, 0];
    // SAFETY: the caller vouches for the call.
    unsafe {
        if !is_rewinding() {
            return real_syscall(call, arguments) == 0;
        }
        if kernel(call, arguments) != 0 {
            give_up("the system refused the worker's system call", Some(call));
        }
    }
    true
}

/// Nothing may need an access that this takes away, unless its fault is handled.
pub(super) unsafe fn protect(pages: Range<usize>, access: c_int) -> bool {
    // SAFETY: the caller vouches for the pages.
    unsafe { on_pages(libc::SYS_mprotect, pages, access) }
}

/// Gives pages back to the system, and leaves zeros. Nothing may need what they held.
pub(super) unsafe fn discard(pages: Range<usize>) {
    // SAFETY: the caller vouches for the pages.
    unsafe { on_pages(libc::SYS_madvise, pages, libc::MADV_DONTNEED) };
}
