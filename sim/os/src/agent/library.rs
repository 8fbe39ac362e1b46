//! The root of the library that a child's program preloads. `build.rs` compiles it by itself.

#![no_std]
#![allow(dead_code, reason = "the run's side uses the rest")]

mod door;
mod link;
mod relay;

use core::arch::asm;

use self::door::kernel;
use self::link::{Link, VARIABLE};

const AT_IGNORE: usize = 1;
const AT_SYSINFO_EHDR: usize = 33;

#[link(name = "c")]
unsafe extern "C" {
    fn __errno_location() -> *mut i32;
}

#[panic_handler]
fn panicked(_: &core::panic::PanicInfo<'_>) -> ! {
    relay::exit()
}

/// The library is linked so that this runs before any other constructor.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(i32, usize, *mut *const u8) = begin;

unsafe extern "C" fn begin(_: i32, _: usize, variables: *mut *const u8) {
    const SYS_OPEN: i64 = 2;
    const SYS_CLOSE: i64 = 3;
    const SYS_MMAP: i64 = 9;
    const O_RDWR: i64 = 2;
    const READ_WRITE: i64 = 3;
    const MAP_SHARED: i64 = 1;
    // SAFETY: the run has put its two variables last, and the auxiliary vector follows them.
    unsafe {
        let mut end = variables;
        while !(*end).is_null() {
            end = end.add(1);
        }
        let fd = kernel(SYS_OPEN, [(*end.sub(1)).add(VARIABLE.len()) as i64, O_RDWR, 0, 0, 0, 0]);
        let link = kernel(SYS_MMAP, [0, size_of::<Link>() as i64, READ_WRITE, MAP_SHARED, fd, 0]);
        kernel(SYS_CLOSE, [fd, 0, 0, 0, 0, 0]);
        if link < 0 {
            relay::exit();
        }
        // The program sees only the variables that it was given, and no way to the real clock.
        end.sub(2).write_bytes(0, 2);
        let mut entry = end.add(1).cast::<[usize; 2]>();
        while (*entry)[0] != 0 {
            if (*entry)[0] == AT_SYSINFO_EHDR {
                (*entry)[0] = AT_IGNORE;
            }
            entry = entry.add(1);
        }
        relay::LINK = link as *const Link;
        relay::arrive(relay::running_slot());
    }
}

/// A call that is trapped, with libc's form of result. The arguments must suit it.
unsafe fn trapped(number: i64, [a, b, c]: [i64; 3]) -> i64 {
    let mut result = number;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        asm!("syscall", inout("rax") result, in("rdi") a, in("rsi") b, in("rdx") c, out("rcx") _, out("r11") _);
        if result < 0 {
            *__errno_location() = -result as i32;
        }
    }
    result.max(-1)
}

/// libc answers these from the vDSO, with no system call.
macro_rules! by_system_call {
    ($($name:ident = $number:literal,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: i64, b: i64, c: i64) -> i64 {
            // SAFETY: these are the caller's own arguments.
            unsafe { trapped($number, [a, b, c]) }
        }
    )*};
}

by_system_call! {
    gettimeofday = 96,
    time = 201,
    clock_gettime = 228,
    getrandom = 318,
}
