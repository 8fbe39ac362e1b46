//! The replay token: `v3.` and then base32, of LEB128 numbers and a 16-bit checksum.
//!
//! The numbers are the scenario, the digest, the entropy, the input seed, the mode, the kind of
//! finding and the digest of the lead-up, and then tagged items. `v1.` lacks the last three, and
//! each version has kinds of item that those before it lack.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE32_DNSSEC as BASE32;

use crate::hash::hash;
use crate::plan::{Choice, Decision, Key, Mode, Plan, Point, Position};

/// The version of the tokens that this release writes.
pub const VERSION: u8 = 3;
const LAND_BEFORE: u64 = 16;
const LAND_IDLE: u64 = 17;
const SHRUNK_INPUT: u64 = 18;
const LAND_AFTER: u64 = 19;
const LAND_AT: u64 = 20;
const COMPANION: u64 = 32;
const TEST_THREADS: u64 = 33;
const MINUTE: u64 = 34;
const SYMPTOM: u64 = 40;
const ODDS: u64 = 41;
const DAMAGED: &str = "it is cut short or mistyped";

/// One run of one scenario. It prints and parses as the text that reports show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    /// The version that it was written in, and prints in.
    pub version: u8,
    /// Which lab test it belongs to.
    pub scenario: u32,
    /// A digest of the failing run, to tell when the code has changed under the token.
    pub digest: u16,
    /// The kind of finding that the run had, by its place in `Kind`, from 1. 0 if unknown.
    pub finding: u8,
    /// A digest of the run up to its last choice, which a fix usually leaves as it was.
    pub lead_up: u16,
    /// The run.
    pub plan: Plan,
    /// The other tests that `lastorders hunt` ran in the same process.
    pub company: Company,
    /// What `verify` needs to know of the failure.
    pub history: History,
}

/// What was known of a failure when it was found. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// A digest of the fault's words, which an edit that only moves its line leaves as it was.
    pub symptom: Option<u16>,
    /// How often its search met it.
    pub odds: Option<Odds>,
}

/// How often a search met a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Odds {
    /// How many runs had it.
    pub failing_runs: u64,
    /// How many there were.
    pub runs: u64,
}

impl Odds {
    /// Enough runs to meet a fault with these odds ten times, within reason.
    pub fn telling_runs(self) -> u64 {
        (self.runs / self.failing_runs.max(1)).min(10_000) * 10
    }
}

/// The tests beside which one was run. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Company {
    /// Each is named as a token's scenario is.
    pub tests: Vec<u32>,
    /// How many tests the harness ran at once.
    pub threads: u32,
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
        if self.version > 1 {
            let bits = flags(&mut plan.mode.clone()).map(|flag| *flag);
            numbers.extend([pack(&bits), self.finding.into(), self.lead_up.into()]);
        }
        for choice in &plan.choices {
            match *choice {
                Choice::Depart { point, amount } => numbers
                    .extend([point.decision as u32, point.key.0, point.nth, amount].map(u64::from)),
                Choice::Land { moment, at } => match at {
                    Position::Before { key, nth } => {
                        numbers.extend([LAND_BEFORE, moment.0.into(), key.0.into(), nth.into()]);
                    }
                    Position::After { key, nth } => {
                        numbers.extend([LAND_AFTER, moment.0.into(), key.0.into(), nth.into()]);
                    }
                    Position::At(time) => numbers.extend([LAND_AT, moment.0.into(), time]),
                    Position::Idle(time) => numbers.extend([LAND_IDLE, moment.0.into(), time]),
                },
            }
        }
        for (key, path) in &plan.shrunk_inputs {
            numbers.extend([SHRUNK_INPUT, key.0.into(), path.len() as u64]);
            numbers.extend(path.chunks(7).map(pack));
        }
        if plan.minute > 0 {
            numbers.extend([MINUTE, plan.minute.into()]);
        }
        for &test in &self.company.tests {
            numbers.extend([COMPANION, test.into()]);
        }
        if self.company.threads > 0 {
            numbers.extend([TEST_THREADS, self.company.threads.into()]);
        }
        if let Some(symptom) = self.history.symptom {
            numbers.extend([SYMPTOM, symptom.into()]);
        }
        if let Some(Odds { failing_runs, runs }) = self.history.odds {
            // Every item's first number has 32 bits.
            numbers.extend([ODDS, failing_runs.min(u32::MAX.into()), runs]);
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
        write!(f, "v{}.{}", self.version, BASE32.encode(&bytes))
    }
}

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.to_ascii_lowercase();
        let has_prefix = |version| Some((version, text.strip_prefix(&format!("v{version}."))?));
        let Some((version, body)) = (1..=VERSION).find_map(has_prefix) else {
            return Err(if looks_like_token(&text) {
                "this release reads only v1 to v3 tokens; upgrade lastorders"
            } else {
                "a token starts with its version, such as `v3.`"
            });
        };
        let bytes = BASE32.decode(body.as_bytes()).map_err(|_| DAMAGED)?;
        match bytes.split_last_chunk() {
            Some((numbers, sum)) if *sum == checksum(numbers) => {
                Numbers(numbers).token(version).ok_or(DAMAGED)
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

/// In the order of their bits.
fn flags(mode: &mut Mode) -> [&mut bool; 10] {
    [
        &mut mode.isolated,
        &mut mode.parallel,
        &mut mode.instrumented,
        &mut mode.hunted,
        &mut mode.any_order,
        &mut mode.leaks,
        &mut mode.overloaded,
        &mut mode.impatient,
        &mut mode.optimised,
        &mut mode.brief,
    ]
}

fn pack(bits: &[bool]) -> u64 {
    bits.iter().rfold(0, |n, &bit| n << 1 | u64::from(bit))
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

    fn token(mut self, version: u8) -> Option<Token> {
        let (scenario, digest) = (self.next()?, self.next()?);
        let mut plan = Plan {
            entropy: self.next()?,
            input_seed: self.next()?,
            ..Plan::default()
        };
        let (mut finding, mut lead_up) = (0, 0);
        if version > 1 {
            let bits: u16 = self.next()?;
            for (bit, flag) in flags(&mut plan.mode).into_iter().enumerate() {
                *flag = bits >> bit & 1 == 1;
            }
            (finding, lead_up) = (self.next()?, self.next()?);
        }
        let mut company = Company::default();
        let mut history = History::default();
        while !self.0.is_empty() {
            let (tag, key): (u64, _) = (self.next()?, Key(self.next()?));
            match tag {
                SHRUNK_INPUT => plan.shrunk_inputs.push((key, self.path()?)),
                MINUTE => plan.minute = key.0,
                COMPANION => company.tests.push(key.0),
                TEST_THREADS => company.threads = key.0,
                SYMPTOM => history.symptom = Some(key.0.try_into().ok()?),
                ODDS => {
                    let (failing_runs, runs) = (key.0.into(), self.next()?);
                    history.odds = Some(Odds { failing_runs, runs });
                }
                _ => plan.choices.push(self.choice(tag, key)?),
            }
        }
        Some(Token {
            version,
            scenario,
            digest,
            finding,
            lead_up,
            plan,
            company,
            history,
        })
    }

    fn choice(&mut self, tag: u64, key: Key) -> Option<Choice> {
        let at = match tag {
            LAND_BEFORE => Position::Before {
                key: Key(self.next()?),
                nth: self.next()?,
            },
            LAND_AFTER => Position::After {
                key: Key(self.next()?),
                nth: self.next()?,
            },
            LAND_AT => Position::At(self.next()?),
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
        let mut choices = Decision::ALL.map(depart)[..6].to_vec();
        choices.extend([Position::Before { key, nth: 1 }, Position::Idle(25)].map(land));
        Token {
            version: 1,
            scenario: 77,
            digest: 9,
            finding: 0,
            lead_up: 0,
            company: Company::default(),
            history: History::default(),
            plan: Plan {
                mode: Mode::default(),
                entropy: u64::MAX,
                minute: 0,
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
    fn every_mode_survives_a_token() {
        for bit in 0..10 {
            let mut token = Token {
                version: VERSION,
                finding: 3,
                lead_up: 999,
                history: History {
                    symptom: Some(u16::MAX),
                    odds: Some(Odds {
                        failing_runs: 31,
                        runs: 1 << 40,
                    }),
                },
                ..sample()
            };
            *flags(&mut token.plan.mode)[bit] = true;
            let (key, moment) = (Key::SCENARIO, Key::STOP);
            let places = [Position::After { key, nth: 4 }, Position::At(7)];
            token
                .plan
                .choices
                .extend(places.map(|at| Choice::Land { moment, at }));
            assert!(token.to_string().starts_with("v3."));
            assert_eq!(token.to_string().parse(), Ok(token));
        }
    }

    #[test]
    fn damage_is_refused() {
        for length in "v1.".len()..STORED.len() {
            assert_eq!(STORED[..length].parse::<Token>(), Err(DAMAGED));
        }
        assert!("v4.00".parse::<Token>().unwrap_err().contains("upgrade"));
        assert!(
            "héllo"
                .parse::<Token>()
                .unwrap_err()
                .contains("starts with")
        );
    }
}
