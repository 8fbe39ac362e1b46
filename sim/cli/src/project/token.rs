//! As much of a replay token as finds its test: its checksum, and the scenario that it names.
//!
//! Saved cases fix both for ever, which is what lets this stand apart from the lab.

use std::ops::Range;

use data_encoding::BASE32_DNSSEC as BASE32;

pub(super) const PREFIX: &str = "v1.";
/// Unnamed searches of one test differ only in their position in it.
const POSITIONS: Range<u64> = 0..256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Token {
    pub(super) text: String,
    scenario: u64,
}

impl Token {
    /// `body` is what follows the prefix, in lower case.
    pub(super) fn from_body(body: &str) -> Option<Self> {
        let bytes = BASE32.decode(body.as_bytes()).ok()?;
        let (numbers, sum) = bytes.split_last_chunk()?;
        if numbers.len() < 4 || u16::from_le_bytes(*sum) != digest(numbers) as u16 {
            return None;
        }
        // The scenario is the first LEB128 number.
        let last = numbers.iter().take(5).position(|byte| *byte < 0x80)?;
        let digits = numbers[..=last].iter().rev();
        Some(Self {
            text: format!("{PREFIX}{body}"),
            scenario: digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)),
        })
    }

    /// A token that every lab test skips: real scenarios have 28 bits, and this one has 29.
    pub(super) fn of_no_test() -> String {
        let mut bytes = vec![0x80, 0x80, 0x80, 0x80, 1, 0, 0, 0];
        bytes.extend((digest(&bytes) as u16).to_le_bytes());
        format!("{PREFIX}{}", BASE32.encode(&bytes))
    }

    /// `title` is the test's name, and then `/name` if the scenario has one.
    pub(super) fn names(&self, binary: &str, title: &str) -> bool {
        let name = digest(format!("{binary} {title}").as_bytes());
        { POSITIONS }.any(|position| combine(name, position) >> 36 == self.scenario)
    }
}

pub(super) fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().copied().map(u64::from).fold(0, combine)
}

/// Two rounds of SplitMix64's finaliser.
fn combine(state: u64, next: u64) -> u64 {
    let mix = |word: u64| {
        let steps = [
            (30, 0xBF58_476D_1CE4_E5B9),
            (27, 0x94D0_49BB_1331_11EB),
            (31, 1),
        ];
        (steps.iter()).fold(word, |w, &(shift, by)| (w ^ w >> shift).wrapping_mul(by))
    };
    mix(mix(state.wrapping_add(0x9E37_79B9_7F4A_7C15)) ^ next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_the_lab_wrote_names_its_test() {
        let token = Token::from_body("ieod42cu7000007nvrngc001okv0").unwrap();
        assert!(token.names("lab", "planted::first_poll::is_saved"));
        assert!(!token.names("lab", "planted::first_poll::other"));
        assert!(!token.names("it", "planted::first_poll::is_saved"));
        assert_eq!(Token::from_body("ieod42cu7000007nvrngc001okvg"), None);
    }
}
