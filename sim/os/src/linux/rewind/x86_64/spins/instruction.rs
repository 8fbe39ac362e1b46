//! Just enough of x86-64's encoding to see what an instruction does that its registers do not show.

use libc::{
    REG_R8, REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RAX, REG_RBP,
    REG_RBX, REG_RCX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP,
};

use crate::platform::own_pthread;

type Registers = [i64; 23];

/// Where a signal's frame has each register, by its number in an instruction.
const NUMBERED: [i32; 16] = [
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
    REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
];

/// How good a place it is to stop before an instruction, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Other,
    CompareAndSwap,
    Pause,
}

/// Memory whose new value comes from memory. All zeros is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Operand {
    address: i64,
    size: usize,
    /// The address counts from the end of the instruction.
    is_relative: bool,
}

impl Operand {
    /// The instruction must have just been executed, and have left these registers.
    pub(super) unsafe fn read(self, registers: &Registers) -> u64 {
        let mut address = self.address;
        if self.is_relative {
            address += registers[REG_RIP as usize];
        }
        // SAFETY: the instruction has written these bytes.
        let byte = |index| unsafe { (address as *const u8).add(index).read_volatile() };
        (0..self.size).fold(0, |value, index| {
            value | u64::from(byte(index)) << (8 * index)
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Instruction {
    pub(super) role: Role,
    pub(super) operand: Operand,
}

struct Decoder<'a> {
    registers: &'a Registers,
    next: *const u8,
    rex: u8,
    segment: i64,
    is_narrow: bool,
    repeats: bool,
    /// It has a prefix that gives addresses a form which compilers do not use.
    is_unusual: bool,
}

/// `None` for an instruction that a pure spin cannot have, or whose effect is not known. There
/// must be an instruction at the registers' instruction pointer.
pub(super) unsafe fn decode(registers: &Registers) -> Option<Instruction> {
    let mut decoder = Decoder {
        registers,
        next: registers[REG_RIP as usize] as *const u8,
        rex: 0,
        segment: 0,
        is_narrow: false,
        repeats: false,
        is_unusual: false,
    };
    let opcode = decoder.opcode();
    let role = match opcode {
        0x90 if decoder.repeats => Role::Pause,
        0x0FB0 | 0x0FB1 => Role::CompareAndSwap,
        _ => Role::Other,
    };
    let operand = decoder.operand(opcode)?;
    Some(Instruction { role, operand })
}

impl Decoder<'_> {
    fn peek(&self) -> u8 {
        // SAFETY: only `decode` makes a decoder, and no byte past the instruction's end is read.
        unsafe { *self.next }
    }

    fn byte(&mut self) -> u8 {
        let byte = self.peek();
        self.next = self.next.wrapping_add(1);
        byte
    }

    fn opcode(&mut self) -> u16 {
        loop {
            match self.byte() {
                0x66 => self.is_narrow = true,
                0xF2 | 0xF3 => self.repeats = true,
                0x64 => self.segment = own_pthread() as i64,
                0x65 | 0x67 => self.is_unusual = true,
                0xF0 | 0x26 | 0x2E | 0x36 | 0x3E => {}
                rex @ 0x40..=0x4F => self.rex = rex,
                0x0F => return 0x0F00 | u16::from(self.byte()),
                opcode => return opcode.into(),
            }
        }
    }

    fn operand(&mut self, opcode: u16) -> Option<Operand> {
        let wide = match (self.rex & 8 != 0, self.is_narrow) {
            (true, _) => 8,
            (false, true) => 2,
            (false, false) => 4,
        };
        let size = if opcode & 1 == 0 { 1 } else { wide };
        let extension = || self.peek() >> 3 & 7;
        let at = |address, size| Operand {
            address,
            size,
            is_relative: false,
        };
        match opcode {
            // System calls, interrupts, the flags (which have the trap's), and the time stamp.
            0x0F05 | 0x0F34 | 0xCC | 0xCD | 0xF1 | 0x9C | 0x9D | 0xCF | 0x0F31 | 0x0F01 => None,
            // A pop to memory, and APX's prefixes.
            0x8F | 0xD5 => None,
            0x62 if self.peek() & 7 == 4 => None,
            // A bit of memory that a register picks.
            0x0FAB | 0x0FB3 | 0x0FBB if self.peek() < 0xC0 => None,
            // Arithmetic, logic, shifts and rotations, other than a comparison.
            0x00..=0x31 if opcode & 6 == 0 => self.memory(size),
            0x80 | 0x81 | 0x83 if extension() != 7 => self.memory(size),
            0xC0 | 0xC1 | 0xD0..=0xD3 => self.memory(size),
            0xF6 | 0xF7 if matches!(extension(), 2 | 3) => self.memory(size),
            0xFE | 0xFF if extension() < 2 => self.memory(size),
            0x0FA4 | 0x0FA5 | 0x0FAC | 0x0FAD | 0x0FBA => self.memory(wide),
            // A push from memory.
            0xFF if extension() == 6 && self.is_narrow => None,
            0xFF if extension() == 6 => Some(at(self.register(4) - 8, 8)),
            // `movs`, which is stepped one element at a time.
            0xA4 | 0xA5 if self.is_unusual => None,
            0xA4 | 0xA5 if !self.repeats || self.register(1) != 0 => {
                Some(at(self.register(7), size))
            }
            _ => Some(Operand::default()),
        }
    }

    fn register(&self, number: u8) -> i64 {
        self.registers[NUMBERED[usize::from(number)] as usize]
    }

    /// The operand that the ModR/M byte names, which is none if that is a register.
    fn memory(&mut self, size: usize) -> Option<Operand> {
        let byte = self.byte();
        let (mode, mut base) = (byte >> 6, byte & 7);
        if mode == 3 {
            return Some(Operand::default());
        }
        if self.is_unusual {
            return None;
        }
        let is_relative = mode == 0 && base == 5;
        let mut address = self.segment;
        if base == 4 {
            let scaled = self.byte();
            let index = scaled >> 3 & 7 | (self.rex & 2) << 2;
            if index != 4 {
                address = address.wrapping_add(self.register(index) << (scaled >> 6));
            }
            base = scaled & 7;
        }
        let has_base = mode != 0 || base != 5;
        if has_base {
            address = address.wrapping_add(self.register(base | (self.rex & 1) << 3));
        }
        let displacement = match mode {
            0 if has_base => 0,
            1 => i64::from(self.byte() as i8),
            _ => i32::from_le_bytes([(); 4].map(|()| self.byte())).into(),
        };
        Some(Operand {
            address: address.wrapping_add(displacement),
            size,
            is_relative,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Register n holds 0x1000 times n + 1.
    fn operand_of(code: &[u8]) -> Option<(i64, usize, bool)> {
        let mut registers = [0; 23];
        for (number, place) in NUMBERED.into_iter().enumerate() {
            registers[place as usize] = 0x1000 * (number as i64 + 1);
        }
        registers[REG_RIP as usize] = code.as_ptr() as i64;
        // SAFETY: each is a whole instruction.
        let operand = unsafe { decode(&registers) }?.operand;
        Some((operand.address, operand.size, operand.is_relative))
    }

    #[test]
    fn memory_that_changes_in_place_is_found_in_each_form_of_address() {
        let cases: [(&str, &[u8], _); 9] = [
            ("inc byte [rax]", b"\xFE\x00", (0x1000, 1, false)),
            (
                "lock inc qword [rip + 16]",
                b"\xF0\x48\xFF\x05\x10\0\0\0",
                (16, 8, true),
            ),
            (
                "add dword [rsp - 4], 1",
                b"\x83\x44\x24\xFC\x01",
                (0x4FFC, 4, false),
            ),
            (
                "sub [r13 + 4 * r12], cx",
                b"\x66\x43\x29\x4C\xA5\0",
                (0x42000, 2, false),
            ),
            (
                "not dword [2 * rcx + 8]",
                b"\xF7\x14\x4D\x08\0\0\0",
                (0x4008, 4, false),
            ),
            ("rep movsq", b"\xF3\x48\xA5", (0x8000, 8, false)),
            ("cmp dword [rax], 1", b"\x83\x38\x01", (0, 0, false)),
            ("add eax, [rcx]", b"\x03\x01", (0, 0, false)),
            ("inc ecx", b"\xFF\xC1", (0, 0, false)),
        ];
        for (name, code, expected) in cases {
            assert_eq!(operand_of(code), Some(expected), "{name}");
        }
        assert_eq!(operand_of(b"\x0F\x05"), None);
    }
}
