//! The calling thread's stack: its bounds, and the calls on it.

use std::arch::asm;
use std::cell::Cell;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::OnceLock;
use std::{mem, ptr};

use super::image::find_in_objects;
use super::rewind::machine::{is_on_a_runs_stack, is_return_from_signal};

const DEEPEST: usize = 96;

/// Where the program's main executable is loaded.
pub fn executable() -> Range<usize> {
    static EXECUTABLE: OnceLock<Range<usize>> = OnceLock::new();
    let find = || {
        find_in_objects(|info, headers| {
            let loaded = headers
                .iter()
                .filter(|header| header.p_type == libc::PT_LOAD);
            let start = loaded.clone().map(|header| header.p_vaddr).min()?;
            let end = loaded.map(|header| header.p_vaddr + header.p_memsz).max()?;
            Some((info.dlpi_addr + start) as usize..(info.dlpi_addr + end) as usize)
        })
    };
    EXECUTABLE.get_or_init(|| find().unwrap_or(0..0)).clone()
}

fn offset_in(executable: &Range<usize>, address: usize) -> Option<u32> {
    executable
        .contains(&address)
        .then(|| (address - executable.start) as u32)
}

/// The return addresses on the stack that lie in the [`executable`], as offsets into it and innermost
/// first. They are the same in every process of one build.
pub fn calls() -> Vec<u32> {
    let (executable, mut frames) = (executable(), [ptr::null_mut(); DEEPEST]);
    // SAFETY: the array has room for that many.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), DEEPEST as c_int) };
    let mut count = count as usize;
    // A served run has two frames of its own where other threads have libc's two.
    if count < DEEPEST && is_on_a_runs_stack(frames.as_ptr().addr()) {
        count = count.saturating_sub(2);
    }
    let addresses = frames[..count].iter().map(|frame| frame.addr());
    let addresses = addresses.filter(|&address| !is_return_from_signal(address));
    addresses
        .filter_map(|address| offset_in(&executable, address))
        .collect()
}

/// As `calls`, but quickly: from `caller` on, by way of the frame pointer `frame`. Returns how many
/// it has put in `calls`. Code with no frame pointers gives too few, or wrong ones.
#[allow(dead_code, reason = "only some targets have the hooks")]
pub(super) fn nearest_calls(mut caller: usize, mut frame: usize, calls: &mut [u32]) -> usize {
    let (executable, stack) = (executable(), stack_bounds());
    let mut floor = (&raw const executable).addr();
    for (count, call) in calls.iter_mut().enumerate() {
        let Some(offset) = offset_in(&executable, caller) else {
            return count;
        };
        *call = offset;
        let is_a_frame = stack.contains(&floor)
            && (floor..stack.end - 16).contains(&frame)
            && frame.is_multiple_of(8);
        if !is_a_frame {
            return count + 1;
        }
        floor = frame + 16;
        // SAFETY: both words are on the live part of the thread's stack, and any bits will do.
        [frame, caller] =
            unsafe { ptr::with_exposed_provenance::<[usize; 2]>(frame).read_volatile() };
    }
    calls.len()
}

/// It is empty if libc does not know it.
pub(crate) fn stack_bounds() -> Range<usize> {
    thread_local! {
        static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    let (start, size) = BOUNDS.get().unwrap_or_else(|| {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are read only once they have been initialised.
        unsafe {
            let mut attributes = mem::zeroed();
            if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
                libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
                libc::pthread_attr_destroy(&mut attributes);
            }
        }
        BOUNDS.set(Some((start.addr(), size)));
        (start.addr(), size)
    });
    start..start + size
}

/// The registers that a function must preserve for its caller.
#[inline(always)]
pub(crate) fn saved_registers() -> [usize; 10] {
    let mut saved = [0; 10];
    // SAFETY: it only stores them, within the array.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12",
            "mov [rax + 24], r13", "mov [rax + 32], r14", "mov [rax + 40], r15",
            in("rax") saved.as_mut_ptr(),
            options(nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "stp x19, x20, [x0]", "stp x21, x22, [x0, 16]", "stp x23, x24, [x0, 32]",
            "stp x25, x26, [x0, 48]", "stp x27, x28, [x0, 64]",
            in("x0") saved.as_mut_ptr(),
            options(nostack, preserves_flags),
        );
    }
    saved
}
