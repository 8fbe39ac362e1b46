//! Catches every system call of hosted code, libc's own too, with Syscall User Dispatch. It takes
//! Linux 5.11. The processor's cycle counter is caught as well, by the fault that reading it makes.

use std::arch::x86_64::_rdtsc;
use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use libc::{REG_R11, REG_RAX, REG_RCX, REG_RDX, REG_RIP, REG_RSP, siginfo_t, ucontext_t};

use super::futex::futex;
use super::image::segment_of;
use super::rewind::machine::{call_in_a_worker, is_rewinding};
use super::syscalls::{Arguments, simulate};
use super::time::to_timespec;
use super::{children, errno, fail};
use crate::agent::door::{self, Context, kernel};
use crate::host::{has_host, hosted_flag, is_hosted, unhosted, with_host};

/// One of libc's own locks may be held by a thread that is starting or ending, in real time.
const LOCK_PATIENCE: Duration = Duration::from_millis(50);
const CONTENDED: c_long = 2;

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
}

// The kernel's frame for the trap holds whatever the host left in vector registers, which would turn
// up in the fingerprint of a loop. This clears 16 KB below the red zone, and goes on at `r11`. Any
// system call may change that and `rcx`.
std::arch::global_asm!(
    ".pushsection .text.lastorders_scrub, \"ax\", @progbits",
    ".globl lastorders_scrub",
    ".hidden lastorders_scrub",
    "lastorders_scrub:",
    "mov ecx, 2048",
    "2:",
    "mov qword ptr [rsp + rcx * 8 - 16520], 0",
    "loop 2b",
    "jmp r11",
    ".popsection",
);

unsafe extern "C" {
    fn lastorders_scrub();
}

pub(super) fn traps_calls() -> bool {
    IS_ON.get()
}

/// Whether the calling thread's system calls go to its host while it is hosted. Turn it off before
/// the thread ends, as the kernel reads a thread-local of its.
pub fn trap_system_calls(traps: bool) {
    static HANDLER: OnceLock<()> = OnceLock::new();
    // A worker traps every call already.
    if is_rewinding() {
        return IS_ON.set(traps);
    }
    unhosted(|| {
        // SAFETY: the handler has the kernel's type, and the flag lives as long as the thread.
        unsafe {
            HANDLER.get_or_init(|| door::handle(libc::SIGSYS, trapped as *const () as usize, 0));
            door::unblock(libc::SIGSYS);
            IS_ON.set(door::dispatch(traps, hosted_flag().addr()) && traps);
        }
    });
}

pub(super) extern "C" fn trapped(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the thread's registers, which hold the call that it trapped.
    unsafe {
        let context = &mut *context.cast::<Context>();
        let (number, arguments) = context.call();
        let before = errno();
        let simulated =
            (is_hosted() && traps_calls()).then(|| as_hosted(number, arguments, context));
        let result = match simulated.flatten() {
            Some(-1) => Some(-c_long::from(errno())),
            Some(result) => Some(result),
            None if is_rewinding() => Some(call_in_a_worker(number, arguments)),
            None => context.make_natively(number, arguments),
        };
        fail::<c_int>(before);
        if let Some(result) = result {
            context.registers[REG_RAX as usize] = result;
            if crate::loops::is_watched() {
                let back = std::mem::replace(
                    &mut context.registers[REG_RIP as usize],
                    lastorders_scrub as *const () as i64,
                );
                context.registers[REG_R11 as usize] = back;
            }
        }
    }
}

/// As `simulate`, for a call that was trapped in `context`.
unsafe fn as_hosted(number: c_long, arguments: Arguments, context: &Context) -> Option<c_long> {
    let registers = &context.registers;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        match number {
            libc::SYS_futex if libc_code().contains(&(registers[REG_RIP as usize] as usize)) => {
                libcs_futex(arguments)
            }
            libc::SYS_futex => futex(arguments),
            // libc then uses `clone`.
            libc::SYS_clone3 => Some(fail(libc::ENOSYS)),
            libc::SYS_clone | libc::SYS_fork | libc::SYS_vfork => {
                children::clone(number, arguments, registers)
            }
            libc::SYS_rt_sigreturn
            | libc::SYS_rt_sigprocmask
            | libc::SYS_sigaltstack
            | libc::SYS_gettid => None,
            libc::SYS_mmap
            | libc::SYS_munmap
            | libc::SYS_mprotect
            | libc::SYS_madvise
            | libc::SYS_brk => simulate(number, arguments),
            _ => {
                crate::loops::trapped_with(
                    &registers[..=REG_RIP as usize],
                    registers[REG_RSP as usize] as usize,
                );
                simulate(number, arguments)
            }
        }
    }
}

fn libc_code() -> Range<usize> {
    static CODE: OnceLock<Option<Range<usize>>> = OnceLock::new();
    // SAFETY: only the function's address is used.
    let find = || segment_of(unsafe { real!(getpid as fn() -> c_int) } as usize);
    unhosted(|| CODE.get_or_init(find).clone().unwrap_or(0..0))
}

/// As `futex`, for a barrier, `pthread_once`, or a lock inside libc.
unsafe fn libcs_futex(arguments: Arguments) -> Option<c_long> {
    let [address, operation, value, ..] = arguments;
    let is_a_lock = operation as c_int & 0x7F == libc::FUTEX_WAIT && value == CONTENDED;
    // SAFETY: the caller vouches for the word, and the timeout is a local.
    unsafe {
        if is_a_lock && !is_rewinding() {
            let timeout = to_timespec(LOCK_PATIENCE);
            let wait = [
                address,
                operation,
                value,
                &raw const timeout as c_long,
                0,
                0,
            ];
            if kernel(libc::SYS_futex, wait) != -c_long::from(libc::ETIMEDOUT) {
                return Some(0);
            }
        }
        futex(arguments)
    }
}

/// Whether reading the cycle counter faults, on this thread and on those that it starts.
pub(super) fn trap_cycle_counter(traps: bool) {
    let mode = if traps {
        libc::PR_TSC_SIGSEGV
    } else {
        libc::PR_TSC_ENABLE
    };
    // SAFETY: it takes plain numbers.
    unsafe {
        kernel(
            libc::SYS_prctl,
            [libc::PR_SET_TSC.into(), mode.into(), 0, 0, 0, 0],
        )
    };
}

/// Does what `rdtsc` or `rdtscp` would, if one has faulted. Returns whether one has.
///
/// The arguments must be those of a handler of SIGSEGV.
pub(super) unsafe fn read_cycle_counter(info: *const siginfo_t, context: *mut c_void) -> bool {
    // SAFETY: the caller vouches for both. With this code, the instruction could be fetched.
    unsafe {
        if (*info).si_code != libc::SI_KERNEL {
            return false;
        }
        let registers = &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs;
        let code = registers[REG_RIP as usize] as *const u8;
        let length = match (*code, *code.add(1)) {
            (0x0F, 0x31) => 2,
            (0x0F, 0x01) if *code.add(2) == 0xF9 => 3,
            _ => return false,
        };
        // The vDSO reads it for the real clock, which some of libc's own functions ask.
        let is_the_codes = is_hosted() && has_host() && !unhosted(vdso).contains(&code.addr());
        let cycles = is_the_codes
            .then(|| with_host(|host| host.cycles()))
            .flatten()
            .unwrap_or_else(|| {
                trap_cycle_counter(false);
                let real = _rdtsc();
                trap_cycle_counter(true);
                real
            });
        registers[REG_RAX as usize] = (cycles as u32).into();
        registers[REG_RDX as usize] = (cycles >> 32) as i64;
        if length == 3 {
            registers[REG_RCX as usize] = 0;
        }
        registers[REG_RIP as usize] += length;
        true
    }
}

/// It takes no lock, as it is called in a handler.
fn vdso() -> Range<usize> {
    const LONGEST: usize = 16 << 10;
    // SAFETY: it takes a plain number.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) as usize };
    start..start + LONGEST
}
