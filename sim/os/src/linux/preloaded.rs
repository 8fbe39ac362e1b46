//! What a preloaded library needs in order to host a program that never linked this crate.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

use super::image::writable_span_of;
use crate::call::Address;
use crate::host::host;

type Words = *mut *mut c_char;
/// A C program's `main`.
pub type RawMain = unsafe extern "C-unwind" fn(c_int, Words, Words) -> c_int;
pub(super) type RawRoutine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Hears of a hosted thread's calls before its host does. It runs hosted, so it may block.
pub trait Interceptor: Sync {
    /// The thread is about to start another. Returns whether that is left to the interceptor.
    fn takes_threads(&self) -> bool;
    /// It is. Returns a made-up `pthread_t`.
    fn take_thread(&self, routine: Routine) -> usize;
    /// The thread joins another. Returns whether that was a made-up one, which has now ended.
    fn joins(&self, thread: usize) -> bool;
    /// The thread writes to stdout or stderr. Returns whether it has taken the bytes.
    fn prints(&self, is_stderr: bool, bytes: &[u8]) -> bool;
    /// The thread calls `exit`.
    fn exits(&self, status: i32);
    /// A panic's hook has run, if it had one, and the stack is about to unwind.
    fn unwinds(&self);
    /// The thread uses something that all threads share.
    fn uses(&self, what: Use<'_>);
}

/// A use of something that belongs to the whole process.
#[derive(Clone, Copy)]
pub enum Use<'a> {
    /// An atomic operation at this address of the executable's file.
    Static(usize),
    /// A variable of the environment is read.
    GetVariable(&'a [u8]),
    /// It is set or removed.
    SetVariable(&'a [u8]),
    /// The current folder is read.
    GetFolder,
    /// It is changed.
    SetFolder,
    /// A path is opened for reading.
    ReadPath(&'a [u8]),
    /// It is opened for writing, made, moved or removed.
    WritePath(&'a [u8]),
    /// A socket is bound to this address.
    Bind(&'a Address),
    /// One is connected to it.
    Connect(&'a Address),
    /// Random bytes are drawn.
    Randomness,
}

struct Program {
    main: RawMain,
    host: fn(Main) -> i32,
    interceptor: &'static dyn Interceptor,
    statics: Range<usize>,
    /// How far the executable was moved when it was loaded.
    bias: usize,
}

/// Set before `main`, and never again. An instrumented build would show an atomic to the host.
static mut PROGRAM: Option<Program> = None;

#[inline]
fn program() -> Option<&'static Program> {
    let program = &raw const PROGRAM;
    // SAFETY: it is written only while the process has one thread, and before it is first lent.
    unsafe { (*program).as_ref() }
}

/// `None` unless the thread is hosted by a preloaded library.
#[inline]
pub(super) fn interceptor() -> Option<&'static dyn Interceptor> {
    let interceptor = program()?.interceptor;
    host().map(|_| interceptor)
}

#[inline]
pub(super) fn tell(what: Use<'_>) {
    if let Some(interceptor) = interceptor() {
        interceptor.uses(what);
    }
}

/// `text` must be null or a C string. Returns `None`, so that libc's own function is called.
#[cfg(feature = "preload")]
unsafe fn told<T>(
    text: *const c_char,
    what: impl FnOnce(&'static [u8]) -> Use<'static>,
) -> Option<T> {
    if !text.is_null() && program().is_some() {
        // SAFETY: the caller vouches for it, and the interceptor cannot keep it.
        tell(what(unsafe { std::ffi::CStr::from_ptr(text) }.to_bytes()));
    }
    None
}

#[allow(dead_code, reason = "only some targets have the hooks")]
#[inline]
pub(super) fn atomic_at(address: usize) {
    if let Some(program) = program()
        && program.statics.contains(&address)
    {
        tell(Use::Static(address - program.bias));
    }
}

/// The program's own `main`, with its arguments.
pub struct Main {
    main: RawMain,
    count: c_int,
    words: Words,
    variables: Words,
}

// SAFETY: the arguments live as long as the process, and belong to no thread.
unsafe impl Send for Main {}

impl Main {
    /// Returns its exit status.
    pub fn run(self) -> i32 {
        // SAFETY: these are what libc would have given it, and there is one `Main` for a process.
        unsafe { (self.main)(self.count, self.words, self.variables) }
    }
}

/// What a new thread was to run.
pub struct Routine(pub(super) RawRoutine, pub(super) *mut c_void);

// SAFETY: its maker has handed it to `pthread_create`, for another thread.
unsafe impl Send for Routine {}

impl Routine {
    /// Runs it on this thread. Rust's std aborts if the program has used this thread before.
    pub fn run(self) {
        // SAFETY: the caller of `pthread_create` vouched for the pair.
        unsafe { (self.0)(self.1) };
    }
}

/// Stands for `__libc_start_main`, and has libc call `host` in place of `main`.
///
/// # Safety
///
/// The arguments must be those that the program's entry point has passed.
pub unsafe fn start(
    main: RawMain,
    count: c_int,
    words: Words,
    rest: [usize; 4],
    host: fn(Main) -> i32,
    interceptor: &'static dyn Interceptor,
) -> c_int {
    unsafe extern "C-unwind" fn instead(count: c_int, words: Words, variables: Words) -> c_int {
        let program = program().expect("`start` has set it");
        (program.host)(Main {
            main: program.main,
            count,
            words,
            variables,
        })
    }
    let (statics, bias) = writable_span_of(main as usize).unwrap_or((0..0, 0));
    let program = Program {
        main,
        host,
        interceptor,
        statics,
        bias,
    };
    let [init, fini, loader_fini, stack_end] = rest;
    // SAFETY: no code of the program has run. The type is libc's, and the caller vouches for the rest.
    unsafe {
        (&raw mut PROGRAM).write(Some(program));
        let real = real!(
            __libc_start_main as fn(RawMain, c_int, Words, usize, usize, usize, usize) -> c_int
        );
        real(instead, count, words, init, fini, loader_fini, stack_end)
    }
}

/// Zeroed words that this process shares with all that it forks, and that no rewind puts back.
pub fn shared_words(count: usize) -> io::Result<&'static [AtomicU64]> {
    let bytes = (count.checked_mul(size_of::<u64>())).ok_or(io::ErrorKind::OutOfMemory)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: the mapping is new, aligned, zeroed and never unmapped.
    unsafe {
        match libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(std::slice::from_raw_parts(start.cast(), count)),
        }
    }
}

/// These change nothing, and only tell the interceptor.
#[cfg(feature = "preload")]
mod overridden {
    use super::*;

    type Text = *const c_char;

    overrides! {
        real;

        fn _Unwind_RaiseException(_exception: *mut c_void) -> c_int {
            interceptor()?.unwinds();
            None
        }

        fn getenv(name: Text) -> *mut c_char {
            told(name, Use::GetVariable)
        }

        fn setenv(name: Text, _value: Text, _replaces: c_int) -> c_int {
            told(name, Use::SetVariable)
        }

        fn unsetenv(name: Text) -> c_int {
            told(name, Use::SetVariable)
        }
    }
}
