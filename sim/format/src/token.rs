//! The replay token: `v1.` and then base32, of LEB128 numbers and a 16-bit checksum.
//!
//! The numbers are the scenario, the digest, the entropy and the input seed, then tagged items.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC as BASE32;

use crate::hash::hash;
use crate::plan::{Choice, Decision, Key, Plan, Point, Position};

const PREFIX: &str = "v1.";
const LAND_BEFORE: u64 = 16;
const LAND_IDLE: u64 = 17;
const SHRUNK_INPUT: u64 = 18;
const DAMAGED: &str = "it is cut short or mistyped";

/// One run of one scenario. It prints and parses as the text that reports show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// Which lab test it belongs to.
    pub scenario: u32,
    /// A digest of the failing run, to tell when the code has changed under the token.
    pub digest: u16,
    /// The run.
    pub plan: Plan,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan = &self.plan;
        let mut numbers = vec![
            self.scenario.into(),
            self.digest.into(),
            plan.entropy,
            plan.input_seed,
        ];
        for choice in &plan.choices {
            match *choice {
                Choice::Depart { point, amount } => numbers
                    .extend([point.decision as u32, point.key.0, point.nth, amount].map(u64::from)),
                Choice::Land { moment, at } => match at {
                    Position::Before { key, nth } => {
                        numbers.extend([LAND_BEFORE, moment.0.into(), key.0.into(), nth.into()]);
                    }
                    Position::Idle(time) => numbers.extend([LAND_IDLE, moment.0.into(), time]),
                },
            }
        }
        for (key, path) in &plan.shrunk_inputs {
            numbers.extend([SHRUNK_INPUT, key.0.into(), path.len() as u64]);
            let pack = |bits: &[bool]| bits.iter().rfold(0, |n, &bit| n << 1 | u64::from(bit));
            numbers.extend(path.chunks(7).map(pack));
        }
        let mut bytes = Vec::new();
        for mut number in numbers {
            while number >= 0x80 {
                bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            bytes.push(number as u8);
        }
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{}", BASE32.encode(&bytes))
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let Some(body) = text.strip_prefix(PREFIX) else {
            return Err(if looks_like_token(&text) {
                "this release reads only v1 tokens; upgrade lastorders"
            } else {
                "a token starts with `v1.`"
            });
        };
        let bytes = BASE32.decode(body.as_bytes()).map_err(|_| DAMAGED)?;
        match bytes.split_last_chunk() {
            Some((numbers, sum)) if *sum == checksum(numbers) => {
                Numbers(numbers).token().ok_or(DAMAGED)
            }
            _ => Err(DAMAGED),
        }
    }
}

/// Whether `text` starts as a token of any version does.
pub fn looks_like_token(text: &str) -> bool {
    text.strip_prefix(['v', 'V'])
        .and_then(|rest| rest.split_once('.'))
        .is_some_and(|(version, _)| version.parse::<u32>().is_ok())
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    (hash(bytes) as u16).to_le_bytes()
}

struct Numbers<'a>(&'a [u8]);

impl Numbers<'_> {
    fn next<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return number.try_into().ok();
            }
        }
        None
    }

    fn token(mut self) -> Option<Token> {
        let (scenario, digest) = (self.next()?, self.next()?);
        let mut plan = Plan {
            entropy: self.next()?,
            input_seed: self.next()?,
            ..Plan::default()
        };
        while !self.0.is_empty() {
            let (tag, key): (u64, _) = (self.next()?, Key(self.next()?));
            if tag == SHRUNK_INPUT {
                plan.shrunk_inputs.push((key, self.path()?));
            } else {
                plan.choices.push(self.choice(tag, key)?);
            }
        }
        Some(Token {
            scenario,
            digest,
            plan,
        })
    }

    fn choice(&mut self, tag: u64, key: Key) -> Option<Choice> {
        let at = match tag {
            LAND_BEFORE => Position::Before {
                key: Key(self.next()?),
                nth: self.next()?,
            },
            LAND_IDLE => Position::Idle(self.next()?),
            _ => {
                let decision = *Decision::ALL.get(usize::try_from(tag).ok()?)?;
                let (nth, amount) = (self.next()?, self.next()?);
                let point = Point { decision, key, nth };
                return Some(Choice::Depart { point, amount });
            }
        };
        Some(Choice::Land { moment: key, at })
    }

    fn path(&mut self) -> Option<Vec<bool>> {
        let length: usize = self.next()?;
        let mut path = Vec::new();
        while path.len() < length {
            let bits: u8 = self.next()?;
            path.extend((0..7).map(|bit| bits >> bit & 1 == 1));
        }
        path.truncate(length);
        Some(path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `sample()` as the first release wrote it. It must open for ever.
    const STORED: &str = "v1.9k4vvvvvvvvvvvvvvs0ga079l2o6u0lc080uja5gds1ao0g2t6kb0ro2lg107qd8m1ng5b020jkqhc3f0am041f9l2o6u0lc08801qd8m1ng2480349eja5gds4ki060g8";

    fn sample() -> Token {
        let key = Key::SCENARIO.child(3);
        let depart = |decision| Choice::Depart {
            point: Point {
                decision,
                key,
                nth: 2,
            },
            amount: 300,
        };
        let land = |at| Choice::Land {
            moment: Key::STOP,
            at,
        };
        let mut choices = Decision::ALL.map(depart).to_vec();
        choices.extend([Position::Before { key, nth: 1 }, Position::Idle(25)].map(land));
        Token {
            scenario: 77,
            digest: 9,
            plan: Plan {
                entropy: u64::MAX,
                input_seed: 5,
                shrunk_inputs: vec![(key, (0..9).map(|n| n % 3 == 0).collect())],
                choices,
            },
        }
    }

    #[test]
    fn a_stored_token_opens_whole() {
        assert_eq!(sample().to_string(), STORED);
        assert_eq!(STORED.parse(), Ok(sample()));
        assert_eq!(STORED.to_uppercase().parse(), Ok(sample()));
    }

    #[test]
    fn damage_is_refused() {
        for length in PREFIX.len()..STORED.len() {
            assert_eq!(STORED[..length].parse::<Token>(), Err(DAMAGED));
        }
        assert!("v2.00".parse::<Token>().unwrap_err().contains("upgrade"));
        assert!(
            "héllo"
                .parse::<Token>()
                .unwrap_err()
                .contains("starts with")
        );
    }
}
