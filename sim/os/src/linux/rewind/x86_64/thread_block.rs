//! Fresh thread-locals for a fiber.
//!
//! glibc puts a thread's descriptor and its static thread-locals at the top of its stack. One real
//! thread, the donor, copies its own as it starts. A fiber gets that image at the top of its stack,
//! with each pointer into the image moved to match.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};
use std::{mem, ptr};

use libc::{pthread_attr_t, pthread_t};

use super::kernel;
use super::layout::{DONOR_STACK, THREAD_BLOCK};

/// The descriptor's word that points to the thread's table of blocks, one for each loaded object.
const TABLE_WORD: usize = 1;
/// Where the descriptor has the thread's id, by which locks know their owner.
const ID_OFFSET: usize = 0x2D0;
const MAX_IMAGE_WORDS: usize = (DONOR_STACK.end - DONOR_STACK.start) / 8;
const MAX_TABLE_WORDS: usize = 1 << 14;
const MAX_POINTERS: usize = 1 << 12;

#[repr(C)]
struct Template {
    is_sound: bool,
    /// How far below the top of the stack the descriptor is.
    descriptor_depth: usize,
    image_words: usize,
    table_words: usize,
    pointer_count: usize,
    /// The words of the image that point into it.
    pointers: [u32; MAX_POINTERS],
    table: [usize; MAX_TABLE_WORDS],
    image: [usize; MAX_IMAGE_WORDS],
}

const _: () = assert!(size_of::<Template>() <= THREAD_BLOCK.end - THREAD_BLOCK.start);
const TEMPLATE: *mut Template = THREAD_BLOCK.start as *mut Template;

#[unsafe(naked)]
extern "C" fn donor(_: *mut c_void) -> *mut c_void {
    naked_asm!("lea rdi, [rsp + 8]", "jmp {}", sym copy_own_block)
}

/// `start` is the stack pointer from which glibc called the donor.
unsafe extern "C" fn copy_own_block(start: *const usize) {
    // SAFETY: the worker waits for this thread, and all that is read is the thread's own. A table
    // has two words for its length, two for its generation, and two for each entry.
    unsafe {
        let template = &mut *TEMPLATE;
        let descriptor = libc::pthread_self() as usize;
        let block = start.addr()..DONOR_STACK.end;
        let id = kernel(libc::SYS_gettid, [0; 6]) as i32;
        if !block.contains(&descriptor) || *((descriptor + ID_OFFSET) as *const i32) != id {
            return;
        }
        let table = (*(descriptor as *const *const usize).add(TABLE_WORD)).sub(2);
        template.table_words = 2 * (*table + 2);
        if template.table_words > MAX_TABLE_WORDS {
            return;
        }
        ptr::copy(table, template.table.as_mut_ptr(), template.table_words);
        template.descriptor_depth = block.end - descriptor;
        template.image_words = block.len() / 8;
        ptr::copy(start, template.image.as_mut_ptr(), template.image_words);
        for index in 0..template.image_words {
            if block.contains(&template.image[index]) {
                let Some(pointer) = template.pointers.get_mut(template.pointer_count) else {
                    return;
                };
                *pointer = index as u32;
                template.pointer_count += 1;
            }
        }
        template.is_sound = true;
    }
}

/// Runs the donor. Returns false if this glibc does not lay a thread out as expected.
pub(super) fn make_template() -> bool {
    // SAFETY: the attributes are initialised before use, and the stack is reserved for the donor.
    unsafe {
        let (mut attributes, mut id) = (mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstack(&mut attributes, DONOR_STACK.start as _, DONOR_STACK.len());
        // The overrides would allocate, which a fork's first thread has not.
        let create = real!(
            pthread_create as fn(*mut pthread_t, *const pthread_attr_t, usize, usize) -> c_int
        );
        let join = real!(pthread_join as fn(pthread_t, usize) -> c_int);
        create(&mut id, &attributes, donor as *const () as usize, 0) == 0
            && join(id, 0) == 0
            && (*TEMPLATE).is_sound
    }
}

/// How much of a stack its block takes. Only in a worker.
pub(super) unsafe fn size() -> usize {
    // SAFETY: a worker has a template.
    unsafe { 8 * (*TEMPLATE).image_words }
}

/// Writes a block below `top`, and returns its descriptor. Only in a worker. `top` must be the end
/// of a page, and of a stack that has room.
pub(super) unsafe fn write(top: usize, id: i32) -> usize {
    // SAFETY: a worker has a template, and the caller vouches for the stack.
    unsafe {
        let template = &*TEMPLATE;
        let moved = |word: usize| word.wrapping_add(top.wrapping_sub(DONOR_STACK.end));
        let image = (top as *mut usize).sub(template.image_words);
        image.copy_from_nonoverlapping(template.image.as_ptr(), template.image_words);
        for &index in &template.pointers[..template.pointer_count] {
            *image.add(index as usize) = moved(template.image[index as usize]);
        }
        let table = libc::malloc(8 * template.table_words).cast::<usize>();
        for (index, &word) in template.table[..template.table_words].iter().enumerate() {
            *table.add(index) = if DONOR_STACK.contains(&word) {
                moved(word)
            } else {
                word
            };
        }
        let descriptor = top - template.descriptor_depth;
        *(descriptor as *mut *mut usize).add(TABLE_WORD) = table.add(2);
        *((descriptor + ID_OFFSET) as *mut i32) = id;
        descriptor
    }
}
