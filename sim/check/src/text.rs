//! The words of the evidence.

use std::process::ExitStatus;
use std::time::Duration;

use lastorders_format::text::{clipped, printable};

/// The start of `text`, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    printable(&clipped(text.trim(), 200))
}

pub(crate) fn seconds(time: Duration) -> String {
    match time.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", time.as_secs_f64()).replace(".0 ", " "),
    }
}

/// How a process ended, to follow "it".
pub(crate) fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!(
            "was ended by {}",
            status.to_string().replace("signal: ", "signal ")
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_stay_text() {
        assert_eq!(excerpt("\x1b[2Jé\nb\n"), r"\u{1b}[2Jé\nb");
        assert_eq!(excerpt(&"é".repeat(300)), "é".repeat(197) + "...");
    }
}
