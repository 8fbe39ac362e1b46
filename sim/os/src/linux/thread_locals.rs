//! The thread-locals of the executable, as bytes.

use std::ops::Range;
use std::sync::OnceLock;

use super::image::find_in_objects;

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
pub(super) struct ThreadLocals(Vec<u8>);

impl ThreadLocals {
    /// Takes the copy.
    pub(super) fn snapshot() -> Self {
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
pub(super) struct ThreadSlot<const SIZE: usize>(usize);

impl<const SIZE: usize> ThreadSlot<SIZE> {
    /// The one place, at a multiple of `alignment`, whose values in `snapshots` pass `test`.
    pub(super) fn find(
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
    pub(super) fn within(self, snapshot: &ThreadLocals) -> [u8; SIZE] {
        std::array::from_fn(|index| snapshot.0[self.0 + index])
    }

    fn pointer(self) -> *mut [u8; SIZE] {
        std::ptr::with_exposed_provenance_mut(anchor().wrapping_add_signed(span().start) + self.0)
    }

    /// Its value on the calling thread.
    pub(super) fn get(self) -> [u8; SIZE] {
        // SAFETY: `find` kept the place inside the thread's own block.
        unsafe { self.pointer().read_volatile() }
    }

    /// Sets it on the calling thread. The place must be in a `Cell`, and `value` one that its owner
    /// could have stored there now.
    pub(super) unsafe fn replace(self, value: [u8; SIZE]) -> [u8; SIZE] {
        let old = self.get();
        // SAFETY: as in `get`. The caller vouches for the value.
        unsafe { self.pointer().write_volatile(value) };
        old
    }
}
