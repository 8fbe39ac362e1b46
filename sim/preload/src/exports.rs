//! The C symbols through which a program comes to this library. libc's are in `lastorders-os`.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use lastorders_os::preloaded::{self, RawMain};

use crate::intercept::Hooks;
use crate::tasks::{self, Event};

#[unsafe(no_mangle)]
unsafe extern "C" fn __libc_start_main(
    main: RawMain,
    count: c_int,
    words: *mut *mut c_char,
    init: usize,
    fini: usize,
    loader_fini: usize,
    stack_end: usize,
) -> c_int {
    let rest = [init, fini, loader_fini, stack_end];
    // SAFETY: only a program's entry point calls this function.
    unsafe { preloaded::start(main, count, words, rest, crate::host, &Hooks) }
}

/// `tokio/tracing.rs` looks this up by its name.
#[unsafe(no_mangle)]
extern "C" fn lastorders_tokio_event(event: &Event<'_>) -> u64 {
    tasks::hear(event)
}
