//! `malloc` and its family, which use the run's heaps in a run and libc's at any other time.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::heap::{self, ALIGNMENT};
use super::layout::PAGE;
use super::{MODE, Mode, is_in_a_run};

type Block = *mut c_void;

// These need no `dlsym`, which may itself allocate.
unsafe extern "C" {
    fn __libc_malloc(size: usize) -> Block;
    fn __libc_calloc(count: usize, size: usize) -> Block;
    fn __libc_realloc(block: Block, size: usize) -> Block;
    fn __libc_memalign(alignment: usize, size: usize) -> Block;
    fn __libc_free(block: Block);
}

/// Defines each name as a weak symbol, so that a program can still link a `malloc` of its own.
#[cfg(not(feature = "preload"))]
macro_rules! export {
    ($($name:ident => $definition:ident),* $(,)?) => {$(
        std::arch::global_asm!(
            concat!(".pushsection .text.", stringify!($name), ", \"ax\", @progbits"),
            concat!(".weak ", stringify!($name)),
            concat!(".type ", stringify!($name), ", @function"),
            concat!(stringify!($name), ":"),
            "jmp {}",
            ".popsection",
            sym $definition,
        );
    )*};
}

/// A `cdylib` exports only the symbols that the compiler knows of, and those are never weak.
#[cfg(feature = "preload")]
macro_rules! export {
    ($($name:ident => $definition:ident),* $(,)?) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!("jmp {}", sym $definition)
        }
    )*};
}

export! {
    malloc => allocate,
    calloc => allocate_zeroed,
    realloc => resize,
    free => release,
    memalign => allocate_aligned,
    aligned_alloc => allocate_aligned,
    posix_memalign => allocate_into,
    valloc => allocate_pages,
    malloc_usable_size => usable_size,
}

/// Whether Rust's global allocator comes here. The process must have no other busy thread.
#[inline(never)] // The call makes the linker take this module, and its weak symbols with it.
pub(super) unsafe fn serves_rust() -> bool {
    // SAFETY: the caller vouches that nothing else reads the mode.
    unsafe {
        (&raw mut MODE).write_volatile(Mode::Forked);
        let probe = std::hint::black_box(Box::new(0_u8));
        let is_served = heap::holds(ptr::from_ref(&*probe).addr());
        drop(std::hint::black_box(probe));
        (&raw mut MODE).write_volatile(Mode::Outside);
        heap::empty();
        is_served
    }
}

extern "C" fn allocate(size: usize) -> Block {
    match heap::allocate(size, ALIGNMENT) {
        Some(block) => block as Block,
        // SAFETY: it takes a plain number.
        None => unsafe { __libc_malloc(size) },
    }
}

extern "C" fn allocate_zeroed(count: usize, size: usize) -> Block {
    match count.checked_mul(size).and_then(heap::allocate_zeroed) {
        Some(block) => block as Block,
        // SAFETY: it takes plain numbers.
        None => unsafe { __libc_calloc(count, size) },
    }
}

extern "C" fn allocate_aligned(alignment: usize, size: usize) -> Block {
    let rounded = alignment.max(ALIGNMENT).checked_next_power_of_two();
    match rounded.and_then(|alignment| heap::allocate(size, alignment)) {
        Some(block) => block as Block,
        // SAFETY: it takes plain numbers.
        None => unsafe { __libc_memalign(alignment, size) },
    }
}

extern "C" fn allocate_pages(size: usize) -> Block {
    allocate_aligned(PAGE, size)
}

unsafe extern "C" fn allocate_into(out: *mut Block, alignment: usize, size: usize) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<Block>() {
        return libc::EINVAL;
    }
    let block = allocate_aligned(alignment, size);
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller of `posix_memalign` gives a place for the block.
    unsafe { out.write(block) };
    0
}

unsafe extern "C" fn release(block: Block) {
    // SAFETY: the caller of `free` gives up a block of one of the heaps.
    unsafe {
        if heap::holds(block.addr()) {
            heap::release(block.addr());
        } else if !is_in_a_run() || is_huge(block) {
            __libc_free(block);
        }
        // Nothing in a run takes from libc's heap, so a free there would only write to its pages.
    }
}

/// Whether a fork has had this from libc, because the run's heaps would not give it.
unsafe fn is_huge(block: Block) -> bool {
    // SAFETY: the caller vouches for the block.
    !super::is_rewinding() && unsafe { usable_size(block) } > 1 << 30
}

unsafe extern "C" fn usable_size(block: Block) -> usize {
    // SAFETY: the caller gives a block of one of the heaps, or null. The type is libc's.
    unsafe {
        if heap::holds(block.addr()) {
            heap::usable_size(block.addr())
        } else {
            real!(malloc_usable_size as fn(Block) -> usize)(block)
        }
    }
}

unsafe extern "C" fn resize(block: Block, size: usize) -> Block {
    // SAFETY: the caller of `realloc` gives up a block of one of the heaps, or null.
    unsafe {
        if !is_in_a_run() {
            return __libc_realloc(block, size);
        }
        if block.is_null() {
            return allocate(size);
        }
        if size == 0 {
            release(block);
            return ptr::null_mut();
        }
        if heap::holds(block.addr()) && heap::grow_in_place(block.addr(), size) {
            return block;
        }
        let moved = allocate(size);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, usable_size(block).min(size));
            release(block);
        }
        moved
    }
}
