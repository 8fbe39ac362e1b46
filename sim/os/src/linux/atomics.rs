//! The functions that LLVM's `tsan` pass calls in place of every atomic operation.
//!
//! This file goes through that pass too, so it does its own atomic operations in assembly.

use std::arch::{asm, naked_asm};

use super::preloaded;
use super::stacks::nearest_calls;
use crate::host::{Access, watches_atomics, with_host};
use crate::loops;

/// Enough to get from an operation out of a debug build's layers of wrappers.
const CALLS: usize = 16;

trait Word: Copy + Eq + Into<u64> {
    /// `at` must be an atomic of this size.
    unsafe fn load(at: *mut Self) -> Self;
    /// As `load`. Returns the value that was there.
    unsafe fn swap_if(at: *mut Self, expected: Self, new: Self) -> Self;
}

/// Applies `change` atomically, under the host's eye if it is watching. Returns the old value.
#[inline(always)]
unsafe fn update<W: Word>(
    at: *mut W,
    (caller, frame): (usize, usize),
    change: impl Fn(W) -> Option<W>,
) -> W {
    // SAFETY: the compiler passes the address of an atomic of this size.
    let apply = || unsafe {
        loop {
            let old = W::load(at);
            match change(old) {
                Some(new) if W::swap_if(at, old, new) != old => {}
                new => return (old, new),
            }
        }
    };
    let mut result = None;
    if watches_atomics() {
        preloaded::atomic_at(at.addr());
        with_host(|host| {
            let mut calls = [0; CALLS];
            let count = nearest_calls(caller, frame, &mut calls);
            if loops::is_watched() {
                // SAFETY: as above.
                unsafe { loops::add_guarded_data(at.addr()) };
            }
            host.atomic(&calls[..count], &mut || {
                let (old, new) = apply();
                result = Some(old);
                Access {
                    address: at.addr(),
                    size: size_of::<W>() as u8,
                    writes: new.is_some(),
                    old: old.into(),
                    new: new.unwrap_or(old).into(),
                }
            });
        });
    }
    result.unwrap_or_else(|| apply().0)
}

/// Exports `$body` with the caller's frame pointer and address as its last arguments, which Rust has no other way to get.
macro_rules! hook {
    ($bits:literal, $name:literal, |$at:ident: $type:ty, $a:ident: $first:ty, $b:ident: $second:ty, $caller:ident| $body:expr) => {
        const _: () = {
            unsafe extern "C" fn body(
                $at: *mut $type,
                $a: $first,
                $b: $second,
                _: usize,
                frame: usize,
                address: usize,
            ) -> $type {
                let $caller = (address, frame);
                // SAFETY: the compiler passes the address of an atomic of this size.
                unsafe { $body }
            }

            #[unsafe(naked)]
            #[unsafe(export_name = concat!("__tsan_atomic", $bits, "_", $name))]
            unsafe extern "C" fn entry() {
        naked_asm!(".cfi_startproc", "mov r8, rbp", "mov r9, [rsp]", "jmp {}", ".cfi_endproc", sym body)
            }
        };
    };
}

macro_rules! hooks {
    ($type:ty, $bits:literal, $class:ident, $operand:literal, $accumulator:tt) => {
        impl Word for $type {
            #[inline(always)]
            unsafe fn load(at: *mut Self) -> Self {
                let value;
                // SAFETY: on x86-64 an aligned load is atomic.
                unsafe {
                    asm!(concat!("mov ", $operand, ", [{1}]"), out($class) value, in(reg) at, options(nostack));
                }
                value
            }

            #[inline(always)]
            unsafe fn swap_if(at: *mut Self, mut expected: Self, new: Self) -> Self {
                // SAFETY: the caller vouches for the address.
                unsafe {
                    asm!(
                        concat!("lock cmpxchg [{1}], ", $operand),
                        in($class) new,
                        in(reg) at,
                        inout($accumulator) expected,
                        options(nostack),
                    );
                }
                expected
            }
        }

        hook!($bits, "load", |at: $type, _order: i32, _none: usize, by| update(at, by, |_| None));
        hook!($bits, "store", |at: $type, new: $type, _order: i32, by| update(at, by, |_| Some(new)));
        hook!($bits, "exchange", |at: $type, new: $type, _order: i32, by| update(at, by, |_| Some(new)));
        hook!($bits, "fetch_add", |at: $type, step: $type, _order: i32, by| {
            update(at, by, |old| Some(old.wrapping_add(step)))
        });
        hook!($bits, "fetch_sub", |at: $type, step: $type, _order: i32, by| {
            update(at, by, |old| Some(old.wrapping_sub(step)))
        });
        hook!($bits, "fetch_and", |at: $type, bits: $type, _order: i32, by| update(at, by, |old| Some(old & bits)));
        hook!($bits, "fetch_or", |at: $type, bits: $type, _order: i32, by| update(at, by, |old| Some(old | bits)));
        hook!($bits, "fetch_xor", |at: $type, bits: $type, _order: i32, by| update(at, by, |old| Some(old ^ bits)));
        hook!($bits, "fetch_nand", |at: $type, bits: $type, _order: i32, by| update(at, by, |old| Some(!(old & bits))));
        hook!($bits, "compare_exchange_val", |at: $type, expected: $type, new: $type, by| {
            update(at, by, |old| (old == expected).then_some(new))
        });
    };
}

hooks!(u8, "8", reg_byte, "{0}", "al");
hooks!(u16, "16", reg, "{0:x}", "ax");
hooks!(u32, "32", reg, "{0:e}", "eax");
hooks!(u64, "64", reg, "{0:r}", "rax");

#[unsafe(export_name = "__tsan_atomic_thread_fence")]
extern "C" fn fence(_order: i32) {
    // SAFETY: a fence touches no memory of its own.
    unsafe { asm!("lock or qword ptr [rsp], 0") };
}

#[unsafe(export_name = "__tsan_atomic_signal_fence")]
extern "C" fn compiler_fence(_order: i32) {}
