//! The values of options and settings, as people type them.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use lastorders_format::Millis;

pub(super) const PROFILES: [&str; 3] = ["calm", "jitter", "ci"];

/// One of several equal parts of a search. `part` starts at 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shard {
    pub(super) part: u32,
    pub(super) whole: u32,
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.part, self.whole)
    }
}

/// Takes `10_000` and `10,000` too, but not `1,5`, which could be a fraction.
fn number(text: &str) -> Option<u64> {
    let is_fraction = text.split(',').skip(1).any(|digits| digits.len() != 3);
    let digits = text.trim().replace([',', '_'], "");
    digits.parse().ok().filter(|_| !is_fraction)
}

pub(super) fn runs(text: &str) -> Result<u64, &'static str> {
    let runs = number(text).filter(|runs| (1..u64::MAX).contains(runs));
    runs.ok_or("expected a whole number above 0; to search for a time instead, use --time")
}

pub(super) fn seed(text: &str) -> Result<u64, &'static str> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let seed = hex.map_or(number(text), |hex| u64::from_str_radix(hex, 16).ok());
    seed.ok_or("expected a whole number below 2^64")
}

pub(super) fn time(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let seconds = number(text).map(Duration::from_secs);
    let time = seconds.or(humantime::parse_duration(text).ok());
    time.filter(|time| !time.is_zero() && *time <= YEAR)
        .ok_or("expected a time above zero and under a year, such as 30s, 10m or 1h30m")
}

pub(super) fn shard(text: &str) -> Result<Shard, &'static str> {
    let parts: Vec<_> = text.split('/').map(|n| n.trim().parse::<u32>()).collect();
    match parts[..] {
        [Ok(part @ 1..), Ok(whole)] if part <= whole => Ok(Shard { part, whole }),
        _ => Err("expected K/N with K from 1 to N, such as 2/8"),
    }
}

/// A bare number could be seconds or milliseconds, so only 0 needs no unit.
pub(super) fn stall(text: &str) -> Result<Millis, &'static str> {
    let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    let time = time.filter(|time| time.subsec_nanos() % 1_000_000 == 0);
    let millis = time.and_then(|time| u32::try_from(time.as_millis()).ok());
    (millis.map(Millis::from)).ok_or("expected 0, or whole milliseconds with a unit, such as 10ms")
}

pub(super) fn service(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_name = |host: &str| {
        let is_label = |label: &str| {
            let fits = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            !label.is_empty() && label.chars().all(fits)
        };
        host.split('.').all(is_label) && host.contains(|c: char| c.is_ascii_alphabetic())
    };
    match (text.parse::<SocketAddr>(), text.rsplit_once(':')) {
        (Ok(address), _) if address.port() > 0 => Some(address.to_string()),
        (Err(_), Some((host, port))) if is_name(host) => {
            let port = port.parse::<u16>().ok().filter(|port| *port > 0);
            port.map(|port| format!("{}:{port}", host.to_lowercase()))
        }
        _ => None,
    }
    .ok_or("expected one HOST:PORT, such as localhost:5432, 127.0.0.1:6379 or [::1]:80")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_typed_or_refused() {
        assert_eq!((runs("10,000"), seed("0xff")), (Ok(10_000), Ok(255)));
        assert_eq!(time("1m 30s"), time("90"));
        assert_eq!(shard("2 / 8").unwrap().to_string(), "2/8");
        assert!(["0", "-1", "1,5", "1.5"].iter().all(|n| runs(n).is_err()));
        assert!(["0s", "soon", "9y"].iter().all(|t| time(t).is_err()));
        assert!(
            ["0/8", "9/8", "3", "1/2/3"]
                .iter()
                .all(|s| shard(s).is_err())
        );
    }

    #[test]
    fn a_stall_needs_its_unit() {
        let good = ["0", "0ms", " 10 MS", "1s 5ms", "1.5s"];
        assert_eq!(good.map(stall), [0, 0, 10, 1_005, 1_500].map(Ok));
        for bad in ["", "10", "-1ms", "500us", "1,5s", "9y"] {
            assert!(stall(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_service_is_one_host_and_port() {
        for good in [
            "localhost:1",
            "127.0.0.1:65535",
            "[::1]:80",
            "my_db.test:80",
        ] {
            assert_eq!(service(&good.to_uppercase()).as_deref(), Ok(good));
        }
        let bad = "db db: :80 db:0 db:65536 ::1:80 127.0.0.1:0 1.2.3:80 a:1,b:2 http://db:80 *:80";
        for bad in bad.split(' ') {
            assert!(service(bad).is_err(), "{bad}");
        }
    }
}
