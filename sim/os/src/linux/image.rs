//! The loaded program: its code addresses.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use super::rewind::machine::{is_on_a_runs_stack, is_return_from_signal};

/// Calls `visit` with each loaded object, the executable first, until it has an answer.
pub(super) fn find_in_objects<R>(
    mut visit: impl FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]) -> Option<R>,
) -> Option<R> {
    type Step<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]) -> bool;
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: libc passes a valid description, and the closure given below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (*step.cast::<Step<'_>>())(&*info, headers).into()
        }
    }
    let mut answer = None;
    let mut step: Step<'_> = &mut |info, headers| {
        answer = visit(info, headers);
        answer.is_some()
    };
    // SAFETY: `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) };
    answer
}

/// The loaded segment that holds `address`.
pub(super) fn segment_of(address: usize) -> Option<Range<usize>> {
    find_in_objects(|info, headers| {
        let loaded = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD);
        loaded
            .map(|header| {
                let start = (info.dlpi_addr + header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            })
            .find(|segment| segment.contains(&address))
    })
}

/// A number for the calling thread's stack of calls, the same in every process of one build.
pub fn stack_id() -> u32 {
    static CODE: OnceLock<Range<usize>> = OnceLock::new();
    let code = CODE.get_or_init(|| segment_of(stack_id as fn() -> u32 as usize).unwrap_or(0..0));
    let mut frames = [std::ptr::null_mut(); 96];
    // SAFETY: the array has room for that many.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let mut count = count as usize;
    // A served run has two frames of its own where other threads have libc's two.
    if count < frames.len() && is_on_a_runs_stack(frames.as_ptr().addr()) {
        count = count.saturating_sub(2);
    }
    let own = frames[..count]
        .iter()
        .filter(|frame| code.contains(&frame.addr()) && !is_return_from_signal(frame.addr()));
    let id = own.fold(0_u64, |id, frame| {
        (id.rotate_left(23) ^ (frame.addr() - code.start) as u64)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
    });
    (id >> 32) as u32
}
