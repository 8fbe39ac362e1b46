//! Small formatters shared by every message.

use crate::Millis;

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 run`, `2,000 runs`, `2 searches`.
pub fn counted(number: u64, noun: &str) -> String {
    let plural = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{plural}", grouped(number))
}

/// `250 ms`, `2 s`, `2.500 s`.
pub fn time(at: Millis) -> String {
    match (at / 1000, at % 1000) {
        (0, ms) => format!("{ms} ms"),
        (seconds, 0) => format!("{seconds} s"),
        (seconds, ms) => format!("{seconds}.{ms:03} s"),
    }
}

/// Escapes whatever a terminal would act on, line breaks and direction overrides included, and
/// what XML cannot hold.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FFFE}' | '\u{FFFF}')
        {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// At most `width` characters of `text`.
pub fn clipped(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    let kept: String = text.chars().take(width.saturating_sub(3)).collect();
    kept + "..."
}

/// `word` as one argument of a shell.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_./:=,+@".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.to_owned();
    }
    if printable(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    format!("$'{}'", word.as_bytes().escape_ascii())
}

/// Text without its colour codes. Line breaks stay, and tabs become spaces.
pub fn uncoloured(text: &str) -> String {
    // Line by line, so that a sequence that was cut short cannot swallow the rest.
    let strip = |line: &str| strip_ansi_escapes::strip_str(line.replace('\t', " "));
    Vec::from_iter(text.lines().map(strip)).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202E}é"), r"a\u{1b}[2J\n\u{202e}é");
        assert_eq!(shell_word("m::t"), "m::t");
        assert_eq!(shell_word("a'; rm $x"), r"'a'\''; rm $x'");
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
