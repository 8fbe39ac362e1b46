//! Finds the tokens in whatever the user has: an argument, a saved file or a CI log.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use super::error::Error;
use super::text::{decoded, uncoloured};
use super::token::{PREFIX, Token};

const MAX_BYTES: u64 = 512 << 20;
const MAX_TOKENS: usize = 1_000;
/// Anything shorter is a version number.
const SHORTEST_BODY: usize = 10;
const MAX_WRAPPED_LINES: usize = 64;
const VARIABLE: &str = "LASTORDERS_REPLAY=";

#[derive(Debug)]
pub(super) struct Case {
    pub(super) token: Token,
    /// The test that the rest of a replay line names.
    pub(super) test: Option<String>,
    /// The name of the file that it came from, without the extension.
    pub(super) file: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) cases: Vec<Case>,
    /// What looked like a token and was none, with the reason.
    pub(super) damaged: Vec<String>,
}

pub(super) fn read(sources: &[OsString]) -> Result<Found, Error> {
    let mut found = Found::default();
    if sources.is_empty() || sources.iter().any(|source| source == "-") {
        if io::stdin().is_terminal() {
            let _ = writeln!(io::stderr(), "Paste a token or a log, then press Ctrl-D.");
        }
        let text = read_text(io::stdin()).map_err(Error::at("read", "standard input".as_ref()))?;
        found.add(&text, None, "standard input holds no replay token")?;
    }
    let paths = sources.iter().filter(|s| *s != "-").map(Path::new);
    // A replay line that is pasted without quotes arrives as several words.
    let is_line = sources
        .iter()
        .any(|s| s.to_string_lossy().starts_with(VARIABLE));
    let (files, words): (Vec<_>, Vec<_>) = paths.partition(|path| !is_line && path.exists());
    for path in files {
        let text = File::open(path).and_then(read_text);
        let text = text.map_err(Error::at("read", path))?;
        let stem = path.file_stem().map(|stem| stem.to_string_lossy());
        let if_none = format!("{} holds no replay token", path.display());
        found.add(&text, stem.as_deref(), &if_none)?;
    }
    let mut texts = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()));
    if is_line {
        texts = vec![texts.join(" ").into()];
    }
    for text in texts {
        let start: String = text.trim().chars().take(100).collect();
        let if_none = format!("there is no file `{start}`, and no replay token in that text");
        found.add(&decoded(text.as_bytes()), None, &if_none)?;
    }
    Ok(found)
}

fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    match bytes[..] {
        [b'P', b'K', 3, 4, ..] | [0x1F, 0x8B, ..] => Err(io::Error::other("unpack it first")),
        _ if bytes.len() as u64 > MAX_BYTES => Err(io::Error::other(
            "it is over 512 MiB; pipe in the output of `grep LASTORDERS_REPLAY`",
        )),
        _ => Ok(decoded(&bytes)),
    }
}

impl Found {
    fn add(&mut self, text: &str, file: Option<&str>, if_none: &str) -> Result<(), Error> {
        // Some viewers show the escape character as text.
        let text = ["^[", "␛", "\\u001b"]
            .iter()
            .fold(text.to_owned(), |text, shown| text.replace(shown, "\x1b"));
        let text = uncoloured(&text);
        let lines: Vec<&str> = text.lines().collect();
        let (mut has_token, damaged_before) = (false, self.damaged.len());
        for (index, line) in lines.iter().enumerate() {
            // In a saved file, this is a case that was switched off.
            if line.trim_start().starts_with('#') && !line.contains(VARIABLE) {
                continue;
            }
            for (start, _) in line.match_indices(['v', 'V']) {
                let (before, from) = line.split_at(start);
                match candidate(before, from, &lines[index + 1..]) {
                    Some(Ok(token)) => {
                        has_token = true;
                        self.keep(token, test_named(from), file)?;
                    }
                    Some(Err(why)) if self.damaged.len() < MAX_TOKENS => {
                        let shown: String = word(from).chars().take(60).collect();
                        let place = format!("line {}", index + 1);
                        self.damaged.push(format!("{place}: `{shown}` {why}"));
                    }
                    _ => {}
                }
            }
        }
        match self.damaged.get(damaged_before) {
            _ if has_token => Ok(()),
            Some(why) => Err(Error::CannotRun(why.clone())),
            None => Err(Error::CannotRun(if_none.into())),
        }
    }

    fn keep(
        &mut self,
        token: Token,
        test: Option<String>,
        file: Option<&str>,
    ) -> Result<(), Error> {
        if let Some(case) = self.cases.iter_mut().find(|case| case.token == token) {
            case.test = case.test.take().or(test);
        } else if self.cases.len() == MAX_TOKENS {
            let why = format!("there are over {MAX_TOKENS} tokens; replay fewer at a time");
            return Err(Error::CannotRun(why));
        } else {
            let file = file.map(Into::into);
            self.cases.push(Case { token, test, file });
        }
        Ok(())
    }
}

/// Reads the token at the start of `from`, if it is meant as one.
fn candidate(before: &str, from: &str, next: &[&str]) -> Option<Result<Token, &'static str>> {
    let digits = from[1..].find(|c: char| !c.is_ascii_digit())?;
    let rest = from[1 + digits..]
        .strip_prefix('.')
        .filter(|_| digits > 0)?;
    let is_current = from[..digits + 2].eq_ignore_ascii_case(PREFIX);
    let mut body = alphanumeric_start(rest).to_ascii_lowercase();
    if let Some(token) = Token::from_body(&body).filter(|_| is_current) {
        return Some(Ok(token));
    }
    let is_announced = before.trim_end_matches(['"', '\'']).ends_with(VARIABLE);
    if !is_announced && (!before.trim().is_empty() || body.len() < SHORTEST_BODY) {
        return None;
    }
    if !is_current {
        return Some(Err("is from a later release; upgrade lastorders-cli"));
    }
    // A terminal may have wrapped it. The checksum tells when it is whole again.
    let mut ends_line = rest.trim_end().len() == body.len();
    for line in next.iter().take(MAX_WRAPPED_LINES) {
        let piece = alphanumeric_start(line.trim());
        if !ends_line || piece.is_empty() {
            break;
        }
        body += &piece.to_ascii_lowercase();
        if let Some(token) = Token::from_body(&body) {
            return Some(Ok(token));
        }
        ends_line = piece == line.trim();
    }
    Some(Err("is cut short or mistyped"))
}

fn alphanumeric_start(text: &str) -> &str {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.next().unwrap_or_default()
}

fn word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

fn test_named(replay_line: &str) -> Option<String> {
    let (_, name) = replay_line.split_once(" cargo test ")?;
    let is_in_name = |c: char| c.is_alphanumeric() || "_:#".contains(c);
    let name = name
        .trim_start_matches('\'')
        .split(|c| !is_in_name(c))
        .next();
    name.map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "v1.ieod42cu7000007nvrngc001okv0";

    fn scan(bytes: &[u8]) -> Result<Found, Error> {
        let mut found = Found::default();
        found.add(&read_text(bytes).unwrap(), None, "none")?;
        Ok(found)
    }

    #[test]
    fn the_token_is_found_however_the_log_was_kept() {
        let (head, tail) = TOKEN.split_at(12);
        let log = format!(
            "2026-01-02T03:04:05.678Z \x1b[32m Compiling\x1b[0m tokio v1.55.0\r\n\
             job\tstep\t2026-01-02T03:04:06Z   replay:  {VARIABLE}\x1b[1m{head}\x1b[0m{tail} cargo test a::b\r\n\
             ##[error]replay:  {VARIABLE}{TOKEN} cargo test a::b%0A\r\n"
        );
        let wide = format!("\u{FEFF}{log}");
        let forms = [
            log.clone().into_bytes(),
            log.replace('\n', "").into_bytes(),
            log.replace('\x1b', "^[").into_bytes(),
            wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            [b"\xFF\x00\x1b]never closed\n", log.as_bytes()].concat(),
        ];
        for form in forms {
            let found = scan(&form).unwrap();
            assert_eq!((found.cases.len(), found.damaged.len()), (1, 0));
            assert_eq!(found.cases[0].token.text, TOKEN);
            assert_eq!(found.cases[0].test.as_deref(), Some("a::b"));
        }
        for text in [
            format!("{VARIABLE}{head}\n{tail} cargo test"),
            format!("{{\"token\":\"{TOKEN}\"}}"),
            format!("`{}`.", TOKEN.to_uppercase()),
        ] {
            assert_eq!(scan(text.as_bytes()).unwrap().cases[0].token.text, TOKEN);
        }
    }

    #[test]
    fn what_is_no_token_is_named() {
        let why = |text: String| scan(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(why("tokio v1.55.0\nv1.2\nvé v v1".into()), "none");
        assert_eq!(why(format!("# {TOKEN}")), "none");
        assert!(why(format!("\n{}", &TOKEN[..20])).starts_with("line 2: `v1.ieod"));
        assert!(why(TOKEN.replace("v1", "v2")).contains("upgrade"));
    }
}
