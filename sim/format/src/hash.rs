//! Hashes built on SplitMix64.
//!
//! Tokens depend on these exact words, so no dependency's release may be able to change them.

/// SplitMix64's increment.
pub const GOLDEN_GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

/// SplitMix64's finaliser.
#[inline]
pub fn scramble(mut word: u64) -> u64 {
    word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}

/// Folds `next` into `state`. The order of the two matters.
#[inline]
pub fn fold(state: u64, next: u64) -> u64 {
    scramble(scramble(state.wrapping_add(GOLDEN_GAMMA)) ^ next)
}

/// Folds every byte in turn.
pub fn hash(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |state, &byte| fold(state, byte.into()))
}

/// The 28 bits by which a token names its scenario.
///
/// `title` is the test's name, and then `/name` if the scenario has one. `ordinal` tells apart the
/// unnamed searches of one test, from 0.
pub fn scenario_code(binary: &str, title: &str, ordinal: u64) -> u32 {
    scenario_codes(binary, title)(ordinal)
}

/// [`scenario_code`] by ordinal, with the name hashed only once.
pub fn scenario_codes(binary: &str, title: &str) -> impl Fn(u64) -> u32 + use<> {
    let name = hash(format!("{binary} {title}").as_bytes());
    move |ordinal| (fold(name, ordinal) >> 36) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::token::Token;

    #[test]
    fn a_stored_token_names_its_test() {
        let token: Token = "v1.ieod42cu7000007nvrngc001okv0".parse().unwrap();
        let title = "planted::first_poll::is_saved";
        assert_eq!(scenario_code("lab", title, 0), token.scenario);
        assert_ne!(scenario_code("lab", title, 1), token.scenario);
        assert_ne!(scenario_code("it", title, 0), token.scenario);
    }
}
