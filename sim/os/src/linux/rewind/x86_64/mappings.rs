//! A run's `mmap` and the calls that go with it.
//!
//! Private anonymous memory, which allocators ask for, comes from fixed addresses. The kernel
//! places any other mapping, and a worker unmaps it after the run.

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_EXEC, PROT_NONE, PROT_WRITE};

use super::layout::{MAPPINGS, PAGE, READ_WRITE, on_pages, pages_of, protect};
use super::snapshot::snapshot;
use super::spans::Spans;
use super::{exclusively, is_in_a_run, is_rewinding, kernel, only_in_a_fork};

/// Flags that change nothing that a run can see.
const HINTS: c_int = libc::MAP_NORESERVE | libc::MAP_POPULATE | libc::MAP_STACK;
/// Allocators want their chunks aligned, and would otherwise map again and trim.
const LARGEST_ALIGNMENT: usize = 64 << 20;
/// Unmapped pages stay in memory for the next run, unless there are this many when the run maps more.
const MOST_UNMAPPED_BYTES: usize = 64 << 20;

static mut TOP: usize = MAPPINGS.start;
/// The mappings of this run that the kernel has placed.
static mut PLACED: Spans = Spans::new();
/// What this run has unmapped of `MAPPINGS` and not given back.
static mut UNMAPPED: Spans = Spans::new();

/// Only in a worker, and no two results may be in use at once.
#[allow(static_mut_refs, reason = "a worker has one real thread")]
unsafe fn placed() -> &'static mut Spans {
    // SAFETY: the caller vouches for it.
    unsafe { &mut PLACED }
}

/// As `placed`.
#[allow(static_mut_refs, reason = "a worker has one real thread")]
unsafe fn unmapped() -> &'static mut Spans {
    // SAFETY: the caller vouches for it.
    unsafe { &mut UNMAPPED }
}

/// Only in a worker.
unsafe fn give_back_unmapped() {
    // SAFETY: the caller vouches for it.
    unsafe {
        if unmapped().iter().map(|pages| pages.len()).sum::<usize>() > MOST_UNMAPPED_BYTES {
            for pages in unmapped().iter() {
                snapshot().discard_unmapped(pages);
            }
            unmapped().remove(MAPPINGS);
        }
    }
}

fn map_anonymous(length: usize, access: c_int, flags: c_int) -> Option<*mut c_void> {
    let is_plain = flags & !HINTS == MAP_PRIVATE | MAP_ANONYMOUS && access & PROT_EXEC == 0;
    if !is_in_a_run() || !is_plain || length == 0 || length > MAPPINGS.len() / 4 {
        return None;
    }
    let size = length.next_multiple_of(PAGE);
    let alignment = (1 << size.trailing_zeros()).min(LARGEST_ALIGNMENT);
    // SAFETY: no other thread is in here.
    let start = exclusively(|| unsafe {
        let start = TOP.next_multiple_of(alignment);
        TOP = Some(start + size).filter(|&top| top <= MAPPINGS.end)?;
        Some(start)
    })
    .or_else(|| only_in_a_fork("the run has mapped 256 GiB"))?;
    if is_rewinding() {
        // SAFETY: this is a worker.
        unsafe { give_back_unmapped() };
    }
    if access & PROT_WRITE == 0 {
        // SAFETY: the pages are new, and only a worker uses its snapshot.
        unsafe {
            if is_rewinding() {
                snapshot().set_access(start..start + size, access);
            } else {
                protect(start..start + size, access);
            }
        }
    }
    Some(start as *mut c_void)
}

overrides! {
    real;

    fn mmap(_start: *mut c_void, length: usize, access: c_int, flags: c_int, _fd: c_int, _offset: i64) -> *mut c_void {
        map_anonymous(length, access, flags)
    }

    fn mmap64(_start: *mut c_void, length: usize, access: c_int, flags: c_int, _fd: c_int, _offset: i64) -> *mut c_void {
        map_anonymous(length, access, flags)
    }
}

/// Does a worker's `mmap`, `munmap`, `mprotect` or `madvise`. `None` if it could not be undone.
/// The arguments must be the run's own for that call.
pub(super) unsafe fn call(number: c_long, arguments: [c_long; 6]) -> Option<c_long> {
    let [start, length, third, flags, ..] = arguments;
    let mut pages = pages_of(start as usize, length as usize);
    let (third, flags) = (third as c_int, flags as c_int);
    // SAFETY: this is a worker, and the caller vouches for the call.
    unsafe {
        if number == libc::SYS_mmap && flags & MAP_FIXED == 0 {
            let writes_a_file =
                flags & (MAP_PRIVATE | MAP_ANONYMOUS) == 0 && third & PROT_WRITE != 0;
            if writes_a_file || third & PROT_EXEC != 0 || flags & libc::MAP_GROWSDOWN != 0 {
                return None;
            }
            let result = kernel(number, arguments);
            if result >= 0 {
                placed().insert(pages_of(result as usize, length as usize));
            }
            return Some(result);
        }
        if pages.start != start as usize || pages.is_empty() {
            return None;
        }
        if placed().covers(pages.clone()) {
            match number {
                libc::SYS_mmap if flags & MAP_ANONYMOUS == 0 => return None,
                libc::SYS_munmap => placed().remove(pages),
                _ => {}
            }
            return Some(kernel(number, arguments));
        }
        if number == libc::SYS_madvise && is_a_hint(third) {
            return Some(0);
        }
        // As std exits, it unmaps its stack for signals together with the guard below.
        if number == libc::SYS_munmap && pages.len() > PAGE && snapshot().is_a_guard(pages.start) {
            pages.start += PAGE;
        }
        if !snapshot().holds(pages.clone()) {
            return None;
        }
        change_held(number, pages, third, flags)
    }
}

/// Advice that the kernel is free to ignore.
fn is_a_hint(advice: c_int) -> bool {
    matches!(
        advice,
        libc::MADV_NORMAL
            | libc::MADV_RANDOM
            | libc::MADV_SEQUENTIAL
            | libc::MADV_WILLNEED
            | libc::MADV_FREE
            | libc::MADV_HUGEPAGE
            | libc::MADV_NOHUGEPAGE
            | libc::MADV_DONTDUMP
            | libc::MADV_DODUMP
    )
}

/// Only in a worker, whose snapshot must hold the pages.
unsafe fn change_held(
    number: c_long,
    pages: Range<usize>,
    third: c_int,
    flags: c_int,
) -> Option<c_long> {
    // SAFETY: the caller vouches for it. These writes may fault, so they come first.
    unsafe {
        match number {
            libc::SYS_munmap if MAPPINGS.contains(&pages.start) => unmapped().insert(pages.clone()),
            libc::SYS_mmap => unmapped().remove(pages.clone()),
            _ => {}
        }
    }
    // SAFETY: the caller vouches for it.
    let snapshot = unsafe { snapshot() };
    match number {
        libc::SYS_mmap if flags & !HINTS == MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED => {
            snapshot.set_access(pages.clone(), READ_WRITE);
            snapshot.zero(pages.clone());
            snapshot.set_access(pages.clone(), third);
            return Some(pages.start as c_long);
        }
        libc::SYS_munmap => snapshot.set_access(pages, PROT_NONE),
        libc::SYS_mprotect => snapshot.set_access(pages, third),
        libc::SYS_madvise if third == libc::MADV_DONTNEED => snapshot.zero(pages),
        _ => return None,
    }
    Some(0)
}

/// Only in a worker, and nothing of the run may be used again.
pub(super) unsafe fn unmap_placed() {
    // SAFETY: the caller vouches for it.
    unsafe {
        for pages in placed().iter() {
            on_pages(libc::SYS_munmap, pages, 0);
        }
    }
}
