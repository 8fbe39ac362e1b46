//! Finds replay tokens in text that has been through a terminal, a chat or a CI log.
//!
//! A token may be quoted, end a sentence, or be wrapped behind a prefix on each line. Its checksum
//! tells when the right pieces have been joined.

use std::ops::Range;

use crate::text::clipped;
use crate::token::Token;

/// What stands before a token in a report.
const ANNOUNCEMENTS: [&str; 2] = ["LASTORDERS_REPLAY=", "lastorders replay "];
/// Anything shorter is a version number.
const SHORTEST_TOKEN: usize = 13;
const MOST_PIECES: usize = 64;
/// How many words of a line may be a log's prefix.
const MOST_PREFIX_WORDS: usize = 32;
/// No piece of a token is further from its start.
const FURTHEST_BYTES: usize = 32 << 10;

/// A token in a text, or something that was meant as one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mention<'a> {
    /// The line that it starts on, from 1.
    pub line: usize,
    /// In lower case and in one piece. Of a damaged token, only the first piece.
    pub text: String,
    /// The token, or why there is none.
    pub token: Result<Token, &'static str>,
    /// What follows it on its last line, where a replay line names the test.
    pub rest: &'a str,
}

impl Mention<'_> {
    /// The token, or a message that names the line and the damage.
    pub fn checked(&self) -> Result<&Token, String> {
        self.token.as_ref().map_err(|why| {
            let (line, text) = (self.line, clipped(&self.text, 60));
            format!("line {line}: `{text}` is not a replay token: {why}")
        })
    }
}

/// The distinct tokens in `text`, which may be none. A damaged one is an error.
pub fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let mut tokens = Vec::new();
    for mention in mentions(text) {
        let token = mention.checked()?;
        if !tokens.contains(token) {
            tokens.push(token.clone());
        }
    }
    Ok(tokens)
}

/// Every token in `text`, whole or damaged, but for those that a `#` comments out.
pub fn mentions(text: &str) -> impl Iterator<Item = Mention<'_>> {
    let mut next_start = 0;
    let lines = text.split_inclusive('\n').zip(1..);
    lines.flat_map(move |(line, number)| {
        let start = next_start;
        next_start += line.len();
        mentions_in_line(&text[start..], without_comment(line), number)
    })
}

/// In a file of saved cases, a token in a comment is a case that was switched off.
fn without_comment(line: &str) -> &str {
    match line.split_once('#') {
        _ if ANNOUNCEMENTS.iter().any(|words| line.contains(words)) => line,
        Some((case, _)) if case.trim().is_empty() || case.trim().parse::<Token>().is_ok() => case,
        _ => line,
    }
}

/// `text` starts with `line`, and goes on to the end.
fn mentions_in_line<'a>(text: &'a str, line: &'a str, number: usize) -> Vec<Mention<'a>> {
    let mention = |(start, _)| {
        let (before, from) = (&line[..start], &text[start..]);
        let head = token_start(from)?;
        let (text, token, length) = match whole_token(head, from) {
            Some((text, token, length)) => (text, Ok(token), length),
            None if is_meant_as_token(before, head) => {
                (head.to_ascii_lowercase(), head.parse(), head.len())
            }
            None => return None,
        };
        let rest = text_after(start + length, line, &from[length..]);
        Some(Mention {
            line: number,
            text,
            token,
            rest,
        })
    };
    line.match_indices(['v', 'V']).filter_map(mention).collect()
}

/// The remainder of the line on which a token ends, at offset `end` from the start of `line`.
fn text_after<'a>(end: usize, line: &'a str, after: &'a str) -> &'a str {
    let rest = line.get(end..).or_else(|| after.lines().next());
    rest.unwrap_or_default().trim_end()
}

/// The start of `text`, if a token of any version could start so.
fn token_start(text: &str) -> Option<&str> {
    let after_version = text.strip_prefix(['v', 'V'])?;
    let after_version = after_version.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = match after_version.strip_prefix('.') {
        Some(body) if after_version.len() + 1 < text.len() => {
            body.trim_start_matches(|c: char| c.is_ascii_alphanumeric())
        }
        // The wrap may fall within `v1.` itself.
        None if after_version
            .trim_start_matches([' ', '\r'])
            .starts_with('\n') =>
        {
            after_version
        }
        _ => return None,
    };
    Some(&text[..text.len() - rest.len()])
}

fn is_meant_as_token(before: &str, head: &str) -> bool {
    let Some((_, body)) = head.split_once('.') else {
        return false;
    };
    let lead = before.trim_end_matches(|c: char| !c.is_alphanumeric());
    let announces = |words: &&str| lead.ends_with(words.trim_end_matches(['=', ' ']));
    // A name such as `v1.ConfigMapList` has no digits.
    let is_long = head.len() >= SHORTEST_TOKEN && body.contains(|c: char| c.is_ascii_digit());
    ANNOUNCEMENTS.iter().any(announces) || lead.is_empty() && is_long
}

/// A token's text, the token, and how much of the source it spans.
type Whole = (String, Token, usize);

/// The token that starts with `head`, which starts `text`.
fn whole_token(head: &str, text: &str) -> Option<Whole> {
    let parsed = |joined: &str, end| {
        let joined = token_start(joined)?.to_ascii_lowercase();
        let token = joined.parse().ok()?;
        Some((joined, token, end))
    };
    if let Some(whole) = parsed(head, head.len()) {
        return Some(whole);
    }
    // A version number, such as `v1.55.0`.
    let mut after = text[head.len()..].chars();
    if after.next() == Some('.') && after.next().is_some_and(|c| c.is_ascii_digit()) {
        return None;
    }
    let end = (0..=FURTHEST_BYTES.min(text.len())).rfind(|&end| text.is_char_boundary(end))?;
    let text = &text[..end];

    // Only spaces and punctuation may have come between the pieces.
    let mut joined = head.to_owned();
    for word in words(text, head.len()..end).take(MOST_PIECES) {
        joined += &text[word.clone()];
        if let Some(whole) = parsed(&joined, word.end) {
            return Some(whole);
        }
        if !could_go_on(&joined) {
            break;
        }
    }

    // Or each line has a prefix. Then any word may end the token, and a line's last may continue it.
    let mut joined = head.to_owned();
    let mut start = head.len();
    let mut lines = text.get(start..)?.split_inclusive('\n').map(|line| {
        start += line.len();
        Vec::from_iter(words(text, start - line.len()..start).take(MOST_PREFIX_WORDS))
    });
    lines.next().filter(Vec::is_empty)?;
    for line in lines.take(MOST_PIECES) {
        let ends = |word: &Range<usize>| parsed(&(joined.clone() + &text[word.clone()]), word.end);
        if let Some(whole) = line.iter().find_map(ends) {
            return Some(whole);
        }
        joined += line.last().map_or("", |word| &text[word.clone()]);
        if !could_go_on(&joined) {
            break;
        }
    }
    None
}

/// Whether more text could make `joined` a token, whose alphabet ends at `v`.
fn could_go_on(joined: &str) -> bool {
    let (version, body) = joined.split_once('.').unwrap_or((joined, ""));
    version.bytes().skip(1).all(|byte| byte.is_ascii_digit())
        && body.chars().all(|c| c.is_digit(32))
}

/// The runs of letters, digits and dots in that part of `text`.
fn words(text: &str, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '.';
    let mut end = part.start;
    std::iter::from_fn(move || {
        let start = end + text.get(end..part.end)?.find(is_in_word)?;
        let length = text[start..part.end].find(|c| !is_in_word(c));
        end = length.map_or(part.end, |length| start + length);
        Some(start..end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "v1.ieod42cu7000007nvrngc001okv0";

    #[track_caller]
    fn holds_the_token(text: &str) {
        assert_eq!(tokens(text), Ok(vec![TOKEN.parse().unwrap()]), "{text:?}");
        assert_eq!(mentions(text).next().unwrap().text, TOKEN);
    }

    #[test]
    fn quotes_and_punctuation_do_no_harm() {
        let forms = "@| @\r\n|`@`|```\n@\n```|“@”|‘@’.|@.|(see @).|**@**|<@>,|{\"token\":\"@\"}|\
            a%0A@%0Ab|a\\n@\\n|\u{200B}@\u{A0}|@ @|LASTORDERS_REPLAY='@' cargo test a|\
            #7 0.4 replay:  lastorders replay @";
        for form in forms.split('|') {
            holds_the_token(&form.replace('@', TOKEN));
            holds_the_token(&form.replace('@', &TOKEN.to_uppercase()));
        }
    }

    #[test]
    fn a_token_may_be_wrapped_at_any_width_behind_any_prefix() {
        let line = format!("  replay:  LASTORDERS_REPLAY={TOKEN} cargo test a::b");
        for prefix in [
            "",
            "> ",
            ">> ",
            "│ ",
            "2026-01-02T03:04:05.6789012Z ",
            "test (ubuntu, 1.88)\tRun cargo test\t2026-01-02T03:04:05Z ",
            "[12:00:01] web_1  | ",
        ] {
            for width in 3..line.len() {
                let pieces = line.as_bytes().chunks(width).map(String::from_utf8_lossy);
                let text: String = pieces.map(|piece| format!("{prefix}{piece}\r\n")).collect();
                holds_the_token(&text);
            }
        }
    }

    #[test]
    fn a_wrap_may_have_become_something_else() {
        let (head, tail) = TOKEN.split_at(12);
        for gap in [" ", " \\\n  ", "\n\n", " │\n│ ", "\u{AD}", "=\r\n", "`\n`"] {
            let text = format!("\n{head}{gap}{tail} cargo test a\nmore");
            holds_the_token(&text);
            let mention = mentions(&text).next().unwrap();
            assert_eq!((mention.line, mention.rest), (2, " cargo test a"));
        }
    }

    #[test]
    fn versions_names_and_comments_are_no_tokens() {
        let text = format!("tokio v1.55.0\nv1.2\nvé v v1\nv\nv1.ConfigMapList\nv.\n # {TOKEN}");
        assert_eq!(tokens(&text), Ok(Vec::new()));
        assert_eq!(mentions(&format!("{TOKEN} # was {TOKEN}")).count(), 1);
    }

    #[test]
    fn damage_is_named_and_never_mended_from_the_next_line() {
        for length in SHORTEST_TOKEN..TOKEN.len() {
            let cut = &TOKEN[..length];
            for form in [
                format!("> `{cut}`"),
                format!("12:00 LASTORDERS_REPLAY=“{cut}"),
            ] {
                let error = tokens(&format!("\n{form}\n{TOKEN}\n")).unwrap_err();
                assert!(error.starts_with(&format!("line 2: `{cut}`")), "{error}");
            }
        }
        let later = tokens(&TOKEN.replace("v1", "v99")).unwrap_err();
        assert!(later.contains("upgrade"), "{later}");
    }
}
