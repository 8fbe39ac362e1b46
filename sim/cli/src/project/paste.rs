//! Finds the tokens in whatever the user has: an argument, a saved file or a CI log.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use lastorders_format::decode::decode;
use lastorders_format::hash::scenario_codes;
use lastorders_format::pasted::{self, Mention};
use lastorders_format::plan::Mode;
use lastorders_format::text::clipped;
use lastorders_format::token::{Company, Odds, Token};

use super::error::Error;
use super::text::uncoloured;

const MAX_BYTES: u64 = 512 << 20;
const MAX_TOKENS: usize = 1_000;
/// Unnamed searches of one test differ only in their position in it.
const MAX_SEARCHES_IN_A_TEST: u64 = 256;
const VARIABLE: &str = "LASTORDERS_REPLAY=";

#[derive(Clone, Debug)]
pub(super) struct Case {
    /// As the lab wrote it, so that the same release of the lab can read it.
    pub(super) token: String,
    pub(super) scenario: u32,
    /// The kind of run, which decides the build.
    pub(super) mode: Mode,
    /// The tests beside which a hunt ran it.
    pub(super) company: Company,
    /// How often its search met its fault.
    pub(super) odds: Option<Odds>,
    /// The test that the rest of a replay line names.
    pub(super) test: Option<String>,
    /// The name of the file that it came from, without the extension.
    pub(super) file: Option<String>,
}

impl Case {
    /// `title` is the test's name, and then `/name` if the scenario has one.
    pub(super) fn names(&self, binary: &str, title: &str) -> bool {
        let mut codes = (0..MAX_SEARCHES_IN_A_TEST).map(scenario_codes(binary, title));
        codes.any(|code| code == self.scenario)
    }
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
    // So does a token that was wrapped, and then no one word holds it.
    let joined = texts.join(" ").to_ascii_lowercase();
    let is_in_pieces = pasted::mentions(&joined).any(|mention| !joined.contains(&mention.text));
    if is_line || is_in_pieces {
        texts = vec![texts.join(" ").into()];
    }
    for text in texts {
        let start = clipped(text.trim(), 100);
        let if_none = format!("there is no file `{start}`, and no replay token in that text");
        found.add(&decode(text.as_bytes()), None, &if_none)?;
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
        _ => Ok(decode(&bytes)),
    }
}

impl Found {
    fn add(&mut self, text: &str, file: Option<&str>, if_none: &str) -> Result<(), Error> {
        // Some viewers show the escape character as text.
        let text = ["^[", "␛", "\\u001b"]
            .iter()
            .fold(text.to_owned(), |text, shown| text.replace(shown, "\x1b"));
        let text = uncoloured(&text);
        let (mut has_token, damaged_before) = (false, self.damaged.len());
        for mention in pasted::mentions(&text) {
            match mention.checked() {
                Ok(token) => {
                    has_token = true;
                    self.keep(&mention, token, file)?;
                }
                Err(why) if self.damaged.len() < MAX_TOKENS => self.damaged.push(why),
                Err(_) => {}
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
        mention: &Mention<'_>,
        parsed: &Token,
        file: Option<&str>,
    ) -> Result<(), Error> {
        let (token, test) = (mention.text.clone(), test_named(mention.rest));
        if let Some(case) = self.cases.iter_mut().find(|case| case.token == token) {
            case.test = case.test.take().or(test);
        } else if self.cases.len() == MAX_TOKENS {
            let why = format!("there are over {MAX_TOKENS} tokens; replay fewer at a time");
            return Err(Error::CannotRun(why));
        } else {
            let file = file.map(Into::into);
            self.cases.push(Case {
                token,
                scenario: parsed.scenario,
                mode: parsed.plan.mode,
                company: parsed.company.clone(),
                odds: parsed.history.odds,
                test,
                file,
            });
        }
        Ok(())
    }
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
            log.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            [b"\xFF\x00\x1b]never closed\n", log.as_bytes()].concat(),
        ];
        for form in forms {
            let found = scan(&form).unwrap();
            assert_eq!((found.cases.len(), found.damaged.len()), (1, 0));
            assert_eq!(found.cases[0].token, TOKEN);
            assert_eq!(found.cases[0].test.as_deref(), Some("a::b"));
        }
        for text in [
            format!("{VARIABLE}{head}\n{tail} cargo test"),
            format!("{{\"token\":\"{TOKEN}\"}}"),
            format!("`{}`.", TOKEN.to_uppercase()),
        ] {
            assert_eq!(scan(text.as_bytes()).unwrap().cases[0].token, TOKEN);
        }
    }

    #[test]
    fn a_wrapped_token_may_arrive_as_several_arguments() {
        let (head, tail) = TOKEN.split_at(20);
        let found = read(&[head.into(), tail.into()]).unwrap();
        assert_eq!(found.cases[0].token, TOKEN);
        assert!(found.cases[0].names("lab", "planted::first_poll::is_saved"));
        assert!(!found.cases[0].names("lab", "planted::first_poll::other"));
        let error = read(&[TOKEN.into(), "missing.log".into()]).unwrap_err();
        assert!(error.to_string().contains("no file `missing.log`"));
    }

    #[test]
    fn what_is_no_token_is_named() {
        let why = |text: String| scan(text.as_bytes()).unwrap_err().to_string();
        assert_eq!(why("tokio v1.55.0\nv1.2\nvé v v1".into()), "none");
        assert_eq!(why(format!("# {TOKEN}")), "none");
        assert!(why(format!("\n{}", &TOKEN[..20])).starts_with("line 2: `v1.ieod"));
        assert!(why(TOKEN.replace("v1", "v99")).contains("upgrade"));
    }
}
