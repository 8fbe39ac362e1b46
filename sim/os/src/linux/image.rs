//! The loaded program: its code addresses.

use std::ffi::{c_int, c_void};
use std::ops::Range;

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

/// Where the statics lie of the object that holds `address`, and how far it was moved when loaded.
pub(super) fn writable_span_of(address: usize) -> Option<(Range<usize>, usize)> {
    find_in_objects(|info, headers| {
        let bias = info.dlpi_addr as usize;
        let span = |header: &libc::Elf64_Phdr| {
            let start = bias + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        };
        let loaded = headers.iter().filter(|h| h.p_type == libc::PT_LOAD);
        loaded.clone().find(|h| span(h).contains(&address))?;
        let writable = loaded.filter(|h| h.p_flags & libc::PF_W != 0).map(span);
        let whole = writable.reduce(|first, last| first.start..last.end)?;
        Some((whole, bias))
    })
}
