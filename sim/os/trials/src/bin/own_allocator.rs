//! An allocator as a program might write one: it maps large blocks, and cuts small ones from chunks.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::Mutex;

use lastorders_os_trials::{compare, try_allocator};

const CHUNK: usize = 1 << 20;
const LARGE: usize = 1 << 16;

struct Chunks {
    next: usize,
    end: usize,
    /// The first free block of each power of two.
    free: [usize; 17],
}

struct Own(Mutex<Chunks>);

fn map(length: usize) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping replaces nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        std::process::abort();
    }
    start.cast()
}

fn rounded(layout: Layout) -> usize {
    layout.pad_to_align().size().max(8).next_power_of_two()
}

// SAFETY: no block is given out twice, and nothing here asks for more alignment than a page's.
unsafe impl GlobalAlloc for Own {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = rounded(layout);
        if size > LARGE {
            return map(layout.size());
        }
        let chunks = &mut *self.0.lock().unwrap();
        let first = &mut chunks.free[size.ilog2() as usize];
        if *first != 0 {
            // SAFETY: `dealloc` wrote the link.
            return std::mem::replace(first, unsafe { *(*first as *const usize) }) as *mut u8;
        }
        if chunks.next + 2 * size > chunks.end {
            chunks.next = map(CHUNK) as usize;
            chunks.end = chunks.next + CHUNK;
        }
        chunks.next = chunks.next.next_multiple_of(size) + size;
        (chunks.next - size) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = rounded(layout);
        // SAFETY: the caller gives up the block, which has room for a link.
        unsafe {
            if size > LARGE {
                libc::munmap(block.cast(), layout.size());
            } else {
                let first = &mut self.0.lock().unwrap().free[size.ilog2() as usize];
                *block.cast() = std::mem::replace(first, block as usize);
            }
        }
    }
}

#[global_allocator]
static ALLOCATOR: Own = Own(Mutex::new(Chunks {
    next: 0,
    end: 0,
    free: [0; 17],
}));

fn main() {
    try_allocator("own allocator");
    let repeat = compare("own allocator, an empty run", 1000, || {
        lastorders_os::addresses_repeat().to_string()
    });
    assert_eq!(repeat, "false");
}
