//! Putting other people's text into a terminal or a command line.

use std::borrow::Cow;
use std::process::ExitStatus;
use std::time::Duration;

pub(crate) use lastorders_format::text::printable;

/// The start of `text`, on one line.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 200;
    let text = text.trim();
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => printable(&text[..end]) + "...",
        None => printable(text),
    }
}

/// Quotes one word for a shell.
pub(crate) fn shell_word(word: &str) -> Cow<'_, str> {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:=,+@".contains(c))
    {
        return word.into();
    }
    if printable(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''")).into();
    }
    format!("$'{}'", word.as_bytes().escape_ascii()).into()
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
        assert_eq!(excerpt(&"é".repeat(300)), "é".repeat(200) + "...");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_shell_reads_quoted_words_back() {
        for word in [
            "",
            "plain",
            "a b",
            "it's",
            "$HOME `x` \\",
            "two\n'lines' é\x1b",
            r#"t={"a":1}"#,
        ] {
            let script = format!("printf %s {}", shell_word(word));
            assert!(!script.contains(char::is_control));
            assert_eq!(
                std::process::Command::new("bash")
                    .args(["-c", &script])
                    .output()
                    .unwrap()
                    .stdout,
                word.as_bytes()
            );
        }
    }
}
