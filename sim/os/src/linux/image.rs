//! The loaded program: its code addresses, and the thread-locals of its main executable.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use super::rewind::machine::is_return_from_signal;

/// Calls `visit` with each loaded object, the executable first, until it has an answer.
fn find_in_objects<R>(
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
    let own = frames[..count as usize]
        .iter()
        .filter(|frame| code.contains(&frame.addr()) && !is_return_from_signal(frame.addr()));
    let id = own.fold(0_u64, |id, frame| {
        (id.rotate_left(23) ^ (frame.addr() - code.start) as u64)
            .wrapping_mul(0x9E37_79B9_7F4A_7C15)
    });
    (id >> 32) as u32
}

thread_local! {
    /// Every other thread-local of the executable lies at a fixed distance from this one.
    static ANCHOR: u8 = const { 0 };
}

fn anchor() -> usize {
    ANCHOR.with(|anchor| std::ptr::from_ref(anchor).expose_provenance())
}

/// The distances from the anchor that the executable's thread-locals span.
fn span() -> &'static Range<isize> {
    static SPAN: OnceLock<Range<isize>> = OnceLock::new();
    SPAN.get_or_init(|| {
        let own = find_in_objects(|info, headers| {
            let size = headers
                .iter()
                .find(|header| header.p_type == libc::PT_TLS)?
                .p_memsz;
            let start = info.dlpi_tls_data.addr().wrapping_sub(anchor()) as isize;
            Some(start..start.saturating_add(size as isize)).filter(|span| span.contains(&0))
        });
        own.unwrap_or(0..0)
    })
}

/// A copy of the calling thread's thread-locals at one instant.
pub struct ThreadLocals(Vec<u8>);

impl ThreadLocals {
    /// Takes the copy.
    pub fn snapshot() -> Self {
        let start = anchor().wrapping_add_signed(span().start);
        let byte = |index| std::ptr::with_exposed_provenance::<u8>(start + index);
        // SAFETY: the loader says that this block is the thread's own, and zeroed it at the start.
        Self(
            (0..span().len())
                .map(|index| unsafe { byte(index).read_volatile() })
                .collect(),
        )
    }
}

/// A few bytes of another crate's thread-local, found by how they change.
#[derive(Clone, Copy)]
pub struct ThreadSlot<const SIZE: usize>(usize);

impl<const SIZE: usize> ThreadSlot<SIZE> {
    /// The one place, at a multiple of `alignment`, whose values in `snapshots` pass `test`.
    pub fn find(
        snapshots: &[ThreadLocals],
        alignment: usize,
        test: impl Fn(&[[u8; SIZE]]) -> bool,
    ) -> Option<Self> {
        let places = (0..span().len().saturating_sub(SIZE - 1))
            .step_by(alignment)
            .map(Self);
        let values = |place: Self| {
            snapshots
                .iter()
                .map(|all| place.within(all))
                .collect::<Vec<_>>()
        };
        let mut matches = places.filter(|&place| test(&values(place)));
        matches.next().filter(|_| matches.next().is_none())
    }

    /// Its value in a snapshot.
    pub fn within(self, snapshot: &ThreadLocals) -> [u8; SIZE] {
        std::array::from_fn(|index| snapshot.0[self.0 + index])
    }

    fn pointer(self) -> *mut [u8; SIZE] {
        std::ptr::with_exposed_provenance_mut(anchor().wrapping_add_signed(span().start) + self.0)
    }

    /// Its value on the calling thread.
    pub fn get(self) -> [u8; SIZE] {
        // SAFETY: `find` kept the place inside the thread's own block.
        unsafe { self.pointer().read_volatile() }
    }

    /// Sets it on the calling thread. Pass only a value that its owner has stored there itself.
    pub fn replace(self, value: [u8; SIZE]) -> [u8; SIZE] {
        let old = self.get();
        // SAFETY: as in `get`. The place is a `Cell`, as its owner changes it through `&self`.
        unsafe { self.pointer().write_volatile(value) };
        old
    }
}
