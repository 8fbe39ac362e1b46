//! A thread's registers, as a signal's frame has them.

use std::arch::x86_64::__cpuid_count;

use libc::{REG_EFL, REG_RIP, REG_RSP, ucontext_t};

/// Carry, parity, adjust, zero, sign, direction and overflow.
const ARITHMETIC_FLAGS: i64 = 0xCD5;
/// The x87 and SSE registers, in the area that `fxsave` writes.
const LEGACY_WORDS: std::ops::Range<usize> = 4..52;
/// That word starts with this number if `xsave` has written more.
const MAGIC: (usize, u32) = (58, 0x4650_5853);
/// The word that says which of the further parts are in use.
const PARTS_WORD: usize = 64;
/// The parts that hold registers: AVX's, AVX-512's three, AMX's tiles, and APX's.
const PARTS: [u32; 6] = [2, 5, 6, 7, 18, 19];

/// The first word and the number of words of each part.
static mut PLACES: [(usize, usize); PARTS.len()] = [(0, 0); PARTS.len()];

/// The order of the fields gives an order of states that does not depend on where code is loaded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct State {
    code: i64,
    general: [i64; 16],
    flags: i64,
    written: u64,
    /// A hash of the other registers.
    vectors: u64,
}

impl State {
    pub(super) fn stack(&self) -> i64 {
        self.general[REG_RSP as usize]
    }
}

/// Call once, before `state`.
pub(super) fn find_vector_state() {
    if !is_x86_feature_detected!("xsave") {
        return;
    }
    #[allow(unused_unsafe, reason = "older compilers ask for it")]
    // SAFETY: a processor with `xsave` has this leaf, and nothing reads the static yet.
    unsafe {
        PLACES = PARTS.map(|part| {
            let leaf = __cpuid_count(0xD, part);
            (leaf.ebx as usize / 8, leaf.eax as usize / 8)
        });
    }
}

pub(super) fn state(context: &ucontext_t, written: u64) -> State {
    let registers = &context.uc_mcontext.gregs;
    State {
        code: registers[REG_RIP as usize],
        general: std::array::from_fn(|index| registers[index]),
        flags: registers[REG_EFL as usize] & ARITHMETIC_FLAGS,
        written,
        // SAFETY: the kernel has saved them there.
        vectors: unsafe { hash_vectors(context.uc_mcontext.fpregs.cast()) },
    }
}

/// `area` must be a signal frame's.
unsafe fn hash_vectors(area: *const u64) -> u64 {
    let mut hash = 0_u64;
    let mut add = |words: std::ops::Range<usize>| {
        for index in words {
            // SAFETY: the area has these words.
            let word = unsafe { *area.add(index) };
            // A part that is all zeros may or may not be marked as in use.
            if word != 0 {
                hash = mix(mix(hash ^ index as u64) ^ word);
            }
        }
    };
    add(LEGACY_WORDS);
    // SAFETY: the area says itself how much it has.
    unsafe {
        if *area.add(MAGIC.0) as u32 == MAGIC.1 {
            for (part, (start, count)) in PARTS.into_iter().zip(PLACES) {
                if *area.add(PARTS_WORD) & 1 << part != 0 {
                    add(start..start + count);
                }
            }
        }
    }
    hash
}

fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    word ^ word >> 29
}
