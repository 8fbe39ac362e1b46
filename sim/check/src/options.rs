//! The command line of `lastorders check`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use lastorders_format::text::shell_word;
use serde_json::{Value, json};

use super::catalog::Check;
use super::endpoint::Endpoint;

const EXIT_TIMEOUT: &str = "10";
const REPLY_TIMEOUT: &str = "30";

/// Check how an MCP server stops, in any language
#[derive(Args, Debug)]
#[command(
    after_help = "These runs use real time, so they do not replay.\nExit status: 0 if no check fails, 1 if one does, 2 if the checks could not run."
)]
pub struct Options {
    /// The only tool to call, and its arguments. It is called many times; one that takes about a second shows the most
    #[arg(long, value_name = "TOOL[=JSON]")]
    pub(crate) call: Option<Call>,

    /// Try only this era of the protocol [default: each that the server speaks]
    #[arg(long)]
    pub(crate) era: Option<EraName>,

    /// Reach the command over Streamable HTTP at this loopback URL [default: stdio]
    #[arg(long)]
    pub(crate) url: Option<Endpoint>,

    /// Run only this check; repeat it or use commas for more
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub(crate) only: Vec<Check>,

    /// Print the verdicts as JSON
    #[arg(long)]
    pub(crate) json: bool,

    /// Exit 1 on a warning too: a broken SHOULD, or a hang or a crash that loses no reply
    #[arg(long)]
    pub(crate) strict: bool,

    /// A file that the server's cleanup must write each time it stops
    #[arg(long, value_name = "PATH")]
    pub(crate) cleanup_file: Option<PathBuf>,

    /// How long the server may take to exit, not counting time spent waiting for a core
    #[arg(long, value_name = "SECONDS", default_value = EXIT_TIMEOUT, value_parser = timeout)]
    pub(crate) exit_timeout: Duration,

    /// How long the server may take to start, or to answer, counted in the same way
    #[arg(long, value_name = "SECONDS", default_value = REPLY_TIMEOUT, value_parser = timeout)]
    pub(crate) reply_timeout: Duration,

    /// The most copies of a stdio server to run at once [default: 20]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    pub(crate) jobs: Option<u32>,

    /// Watch over one trial, for the checker that started this process.
    #[arg(long, hide = true)]
    pub(crate) subreaper: bool,

    /// The command that starts the server
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub(crate) command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum EraName {
    Legacy,
    Modern,
}

impl Options {
    /// The chosen checks, in the order of the catalogue.
    pub(crate) fn checks(&self) -> Vec<Check> {
        Check::value_variants()
            .iter()
            .copied()
            .filter(|check| self.only.is_empty() || self.only.contains(check))
            .collect()
    }

    pub(crate) fn skip_reason(&self, check: Check) -> Option<&'static str> {
        check.skip_reason(self.url.is_some(), self.call.is_some())
    }

    /// The command line that runs one check again.
    pub(crate) fn repeat(&self, check: Check, era: Option<EraName>) -> String {
        let changed = |value: Duration, default| {
            (timeout(default) != Ok(value)).then(|| value.as_secs_f64().to_string())
        };
        let flags = [
            ("--only", Some(check.to_string())),
            (
                "--era",
                era.or(self.era)
                    .and_then(|era| era.to_possible_value())
                    .map(|era| era.get_name().to_owned()),
            ),
            ("--call", self.call.as_ref().map(|call| call.text.clone())),
            ("--url", self.url.as_ref().map(Endpoint::to_string)),
            (
                "--cleanup-file",
                self.cleanup_file
                    .as_ref()
                    .map(|path| path.display().to_string()),
            ),
            ("--exit-timeout", changed(self.exit_timeout, EXIT_TIMEOUT)),
            (
                "--reply-timeout",
                changed(self.reply_timeout, REPLY_TIMEOUT),
            ),
            ("--jobs", self.jobs.map(|jobs| jobs.to_string())),
        ];
        let flags: String = flags
            .iter()
            .filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(value.as_ref()?))))
            .collect();
        format!(
            "lastorders check{flags}{} -- {}",
            if self.strict { " --strict" } else { "" },
            self.command_line()
        )
    }

    pub(crate) fn command_line(&self) -> String {
        let words: Vec<_> = self
            .command
            .iter()
            .map(|word| shell_word(&word.to_string_lossy()))
            .collect();
        words.join(" ")
    }
}

/// The tool named by `--call`.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) name: String,
    pub(crate) arguments: Value,
    text: String,
}

impl FromStr for Call {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = r#"quote it, as in --call 'sleep={"ms":500}'"#;
        let (name, arguments) = text.split_once('=').unwrap_or((text, ""));
        let arguments = match arguments.trim() {
            "" => json!({}),
            json => serde_json::from_str(json)
                .map_err(|error| format!("the arguments are not JSON ({error}): {EXAMPLE}"))?,
        };
        if !arguments.is_object() {
            return Err(format!("the arguments must be a JSON object: {EXAMPLE}"));
        }
        match name.trim() {
            "" => Err("the tool's name is missing".to_owned()),
            name => Ok(Self {
                name: name.to_owned(),
                arguments,
                text: text.to_owned(),
            }),
        }
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    match text.trim().trim_end_matches('s').trim_end().parse() {
        Ok(seconds @ 0.1..=3600.0) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("expected seconds, from 0.1 to 3600"),
    }
}
