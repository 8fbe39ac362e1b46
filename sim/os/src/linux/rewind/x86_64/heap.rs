//! A run's two heaps: one for hosted code, and one for the rest, so that what the host allocates
//! moves no address of the code that it runs.
//!
//! Each is a rising top and a list of free blocks for each size class, so it is emptied in no time.

use super::layout::{HOSTED_HEAP, PAGE, UNHOSTED_HEAP, discard};
use super::{exclusively, is_in_a_run, only_in_a_fork};
use crate::host::{has_host, is_hosted};

pub(super) const ALIGNMENT: usize = 16;
/// The word before each block, which holds its class and whether it is in use.
const HEADER: usize = 8;
const IN_USE: usize = 0x6C61_7374_6F72_0000;
const CLASS_MASK: usize = 0xFFFF;
/// Sizes, with the header, go up by `ALIGNMENT` to here, and then by four steps to a doubling.
const SMALL: usize = 1024;
/// For anything larger, the system says whether there is that much memory.
const LARGEST: usize = 16 << 30;
const CLASSES: usize = class_of(LARGEST) + 1;
/// From this size on, it is cheaper to have the system zero a block, as it is used.
const LAZILY_ZEROED: usize = 1 << 20;

const fn class_of(size: usize) -> usize {
    let whole = size + HEADER;
    if whole <= SMALL {
        return whole.div_ceil(ALIGNMENT);
    }
    let power = (whole - 1).ilog2();
    let doublings = (power - SMALL.ilog2()) as usize;
    SMALL / ALIGNMENT + 4 * doublings + ((whole - 1) >> (power - 2)) - 3
}

const fn size_of_class(class: usize) -> usize {
    if class <= SMALL / ALIGNMENT {
        return class * ALIGNMENT - HEADER;
    }
    let steps = class - SMALL / ALIGNMENT;
    ((SMALL / 4 * (4 + steps % 4)) << (steps / 4)) - HEADER
}

struct Heap {
    top: usize,
    end: usize,
    keeps_freed: bool,
    /// The first free block of each class, which holds the address of the next.
    free: [usize; CLASSES],
}

impl Heap {
    const fn new(span: std::ops::Range<usize>) -> Self {
        Self {
            top: span.start,
            end: span.end,
            keeps_freed: false,
            free: [0; CLASSES],
        }
    }

    #[inline]
    fn take(&mut self, class: usize, alignment: usize) -> Option<usize> {
        let mut block = self.free[class];
        if block != 0 && block & (alignment - 1) == 0 && !self.keeps_freed {
            // SAFETY: `release` wrote the link.
            self.free[class] = unsafe { *(block as *const usize) };
        } else {
            block = (self.top + HEADER + alignment - 1) & !(alignment - 1);
            self.top = Some(block + size_of_class(class)).filter(|&top| top <= self.end)?;
        }
        // SAFETY: the header is below the top, and part of no other block.
        unsafe { *header(block) = IN_USE | class };
        Some(block)
    }
}

const EMPTY: [Heap; 2] = [Heap::new(UNHOSTED_HEAP), Heap::new(HOSTED_HEAP)];
/// Every run must find them empty: what their blocks hold, links included, is never rewound.
static mut HEAPS: [Heap; 2] = EMPTY;

/// No block may be in use, and no other thread be in a run.
pub(super) unsafe fn empty() {
    // SAFETY: the caller vouches for it.
    unsafe { HEAPS = EMPTY };
}

#[inline]
fn with_heap<R>(is_hosted: bool, work: impl FnOnce(&mut Heap) -> R) -> R {
    // SAFETY: no other thread is in here, and no `work` comes back in.
    exclusively(|| work(unsafe { &mut HEAPS[usize::from(is_hosted)] }))
}

fn header(block: usize) -> *mut usize {
    (block - HEADER) as *mut usize
}

/// Whether, for the rest of this run, `malloc` gives hosted code only addresses that it has not
/// given before. An allocator of the program's own goes on reusing its memory.
pub fn keep_freed_memory(keeps: bool) {
    if is_in_a_run() {
        with_heap(true, |heap| heap.keeps_freed = keeps);
    }
}

/// How far each heap has reached.
pub(super) fn tops() -> [usize; 2] {
    [false, true].map(|is_hosted| with_heap(is_hosted, |heap| heap.top))
}

#[inline]
pub(super) fn holds(block: usize) -> bool {
    is_in_a_run() && (HOSTED_HEAP.start..UNHOSTED_HEAP.end).contains(&block)
}

/// `alignment` is a power of two, and at least `ALIGNMENT`. `None` leaves the call to libc.
#[inline]
pub(super) fn allocate(size: usize, alignment: usize) -> Option<usize> {
    if !is_in_a_run() {
        return None;
    }
    if size > LARGEST || alignment > LARGEST {
        return only_in_a_fork("a block is larger than 16 GiB");
    }
    with_heap(is_hosted(), |heap| heap.take(class_of(size), alignment))
        .or_else(|| only_in_a_fork("the run's heap is full"))
}

#[inline]
pub(super) fn allocate_zeroed(size: usize) -> Option<usize> {
    let block = allocate(size, ALIGNMENT)?;
    // SAFETY: all of this is inside the new block.
    unsafe {
        if size < LAZILY_ZEROED {
            (block as *mut u8).write_bytes(0, size);
        } else {
            (block as *mut u8).write_bytes(0, PAGE);
            ((block + size - PAGE) as *mut u8).write_bytes(0, PAGE);
            discard(block.next_multiple_of(PAGE)..(block + size) & !(PAGE - 1));
        }
    }
    Some(block)
}

/// The heaps must hold `block`. Like libc, this aborts on one that has been freed or overrun.
#[inline]
unsafe fn class_at(block: usize) -> usize {
    // SAFETY: the caller vouches for the block.
    let word = unsafe { *header(block) };
    if word & !CLASS_MASK != IN_USE {
        std::process::abort();
    }
    word & CLASS_MASK
}

/// The heaps must hold `block`.
#[inline]
pub(super) unsafe fn usable_size(block: usize) -> usize {
    // SAFETY: the caller vouches for the block.
    size_of_class(unsafe { class_at(block) })
}

/// Makes room for `size` bytes without a move, if it can. The heaps must hold `block`.
pub(super) unsafe fn grow_in_place(block: usize, size: usize) -> bool {
    // SAFETY: the caller vouches for the block.
    let usable = unsafe { usable_size(block) };
    if size <= usable {
        // A block that shrinks by much is moved, so that its room can be used again.
        return usable <= SMALL || size >= usable / 4;
    }
    size <= LARGEST
        && with_heap(is_hosted(), |heap| {
            let class = class_of(size);
            let top = block + size_of_class(class);
            // Were it to grow past a free block, a loop would add one to that list in each round.
            let is_last = heap.top == block + usable && top <= heap.end && heap.free[class] == 0;
            if is_last {
                heap.top = top;
                // SAFETY: the caller vouches for the block.
                unsafe { *header(block) = IN_USE | class };
            }
            is_last
        })
}

/// The heaps must hold `block`, and nothing may use it again.
#[inline]
pub(super) unsafe fn release(block: usize) {
    // SAFETY: the caller vouches for the block, and each has room for a link.
    unsafe {
        let class = class_at(block);
        *header(block) = class;
        let is_hosted_block = HOSTED_HEAP.contains(&block);
        // A real thread with no host runs beside the one that has the turn, so the order of its
        // frees would not repeat.
        if is_hosted_block && !is_hosted() && !has_host() {
            return;
        }
        with_heap(is_hosted_block, |heap| {
            if !heap.keeps_freed {
                *(block as *mut usize) = heap.free[class];
                heap.free[class] = block;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        let edges = (12..34).flat_map(|power| (0..32).map(move |near| (1 << power) - 16 + near));
        for size in (0..20_000).chain(edges).chain([LARGEST]) {
            let class = class_of(size);
            assert!(
                class < CLASSES && size_of_class(class) >= size.max(8),
                "{size}"
            );
            assert!(class == 1 || size_of_class(class - 1) < size, "{size}");
        }
    }
}
