//! The seven promises as lab scenarios, for any server.

mod caller;
mod promises;
mod report;
mod rig;
mod scenario;
mod subject;

use std::fmt;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use lastorders::{Finish, Lab, Sim, Stop};
use lastorders_mcp::Era;
use serde_json::Value;

pub use self::report::{Conclusion, Report};
use self::rig::{Fit, Rig};
pub use self::scenario::Scenario;
use self::subject::{Failure, Start, Subject};
pub use self::subject::{Listener, Stdio};

/// Puts an MCP server through the shutdown [scenarios](Scenario). Say how to start and stop it, and which tools to call.
///
/// ```no_run
/// use lastorders_sim_mcp::Suite;
/// # fn my_server() -> lastorders_mcp::Server { lastorders_mcp::Server::new("mine", "1") }
///
/// Suite::new("slow", serde_json::json!({}))
///     .stdio(|stdio, stop, _| async { my_server().serve(stdio, stop).await; })
///     .http(|listener, stop, _| async { my_server().serve_http(listener, Default::default(), stop).await; })
///     .check();
/// ```
#[derive(Clone)]
#[must_use = "a suite does nothing until `check` or `explore` is called"]
pub struct Suite {
    subject: Subject,
    lab: Lab,
    runs: u64,
    name: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Check,
    Explore,
}

impl Suite {
    /// A suite that calls this tool. It should take some virtual time, so that a stop can land during the call.
    pub fn new(tool: &str, arguments: Value) -> Self {
        let suite = Self {
            subject: Subject::default(),
            lab: Lab::new(),
            runs: 1_000,
            name: None,
        };
        suite.tool(tool, arguments)
    }

    /// Also calls this tool. Add those that start background work, ask for input, or run until they are cancelled.
    pub fn tool(mut self, name: &str, arguments: Value) -> Self {
        self.subject.tools.push((name.to_owned(), arguments));
        self
    }

    /// How to run the server on stdio, as its `main` would. The stop stands for SIGTERM, returning for exit status 0, and an
    /// `Err` for any other. The [`Sim`] is for assertions about what the wire cannot show.
    pub fn stdio<F>(mut self, serve: impl Fn(Stdio, Stop, Sim) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        self.subject.stdio = Some(erase(serve));
        self
    }

    /// The same as [`stdio`](Self::stdio), for Streamable HTTP.
    pub fn http<F>(
        mut self,
        serve: impl Fn(Listener, Stop, Sim) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: Finish> + Send + 'static,
    {
        self.subject.http = Some(erase(serve));
        self
    }

    /// The path and `Host` of HTTP requests. By default, `http://localhost/mcp`. Nothing is ever sent outside the lab.
    ///
    /// # Panics
    ///
    /// Unless it is a whole `http://` URL.
    #[track_caller]
    pub fn url(mut self, url: &str) -> Self {
        match url.parse::<http::Uri>() {
            Ok(uri) if uri.scheme_str() == Some("http") => self.subject.uri = uri,
            _ => panic!("{url:?} is not a URL such as \"http://localhost/mcp\""),
        }
        self
    }

    /// Greets the server in this era alone. By default each run tries one era, and falls back to the other.
    pub fn only(mut self, era: Era) -> Self {
        self.subject.only = Some(era);
        self
    }

    /// How long the server keeps an unused session. Without it, reclaiming is not tested.
    pub fn session_idle(mut self, idle: Duration) -> Self {
        self.subject.session_idle = Some(bounded(idle));
        self
    }

    /// How long the stop may take on stdio. By default, the 2 s that clients allow before they signal.
    pub fn stdio_deadline(mut self, deadline: Duration) -> Self {
        self.subject.stdio_deadline = bounded(deadline);
        self
    }

    /// How long the stop may take on HTTP. By default, 60 s.
    pub fn http_deadline(mut self, deadline: Duration) -> Self {
        self.subject.http_deadline = bounded(deadline);
        self
    }

    /// How many runs each scenario makes, shared among its transports and profiles. By default, 1,000.
    pub fn runs(mut self, runs: u64) -> Self {
        self.runs = runs;
        self
    }

    /// The lab to search with, for its seed, grace period and allowances. The suite sets the runs, name, profile and deadlines.
    pub fn lab(mut self, lab: Lab) -> Self {
        self.lab = lab;
        self
    }

    /// Names the server in reports, tokens and saved cases, for a test that has several.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.to_owned());
        self
    }

    /// Runs every scenario as [`Lab::check`] does, saved cases first. What could not be tested is printed even if the test passes.
    ///
    /// # Panics
    ///
    /// If a promise is broken, or no scenario applies.
    #[track_caller]
    pub fn check(&self) {
        self.check_only(Scenario::ALL);
    }

    /// The same as [`check`](Self::check), for some of the scenarios.
    #[track_caller]
    pub fn check_only(&self, scenarios: &[Scenario]) {
        let reports: Vec<_> = scenarios
            .iter()
            .map(|&scenario| self.conduct(scenario, Mode::Check))
            .collect();
        let summary: String = reports.iter().map(|report| format!("{report}\n")).collect();
        let some = |conclusion| {
            reports
                .iter()
                .any(|report| report.conclusion() == conclusion)
        };
        assert!(
            !some(Conclusion::Broken),
            "the server breaks a promise\n{summary}"
        );
        assert!(
            some(Conclusion::Kept),
            "no scenario applies to the server\n{summary}"
        );
        // Past the test harness, which hides the output of a test that passes.
        for report in reports
            .iter()
            .filter(|report| !report.untested().is_empty())
        {
            let _ = writeln!(std::io::stderr(), "lastorders: {report}");
        }
    }

    /// Runs one scenario, and returns what it found. It reads and writes no saved cases.
    ///
    /// # Panics
    ///
    /// If the suite has no server, or the lab cannot run at all.
    #[track_caller]
    pub fn explore(&self, scenario: Scenario) -> Report {
        self.conduct(scenario, Mode::Explore)
    }

    #[track_caller]
    fn conduct(&self, scenario: Scenario, mode: Mode) -> Report {
        let subject = Arc::new(self.subject.clone());
        assert!(
            subject.stdio.is_some() || subject.http.is_some(),
            "the suite has no server: call `stdio`, `http` or both"
        );
        let mut report = Report::new(scenario);
        let transports = scenario.transports().iter().copied();
        let transports: Vec<_> = transports
            .filter(|&transport| subject.serves(transport))
            .collect();
        if transports.is_empty() {
            report.untested.push(format!(
                "the suite was given no {} server",
                scenario.transports()[0]
            ));
            return report;
        }
        let runs = self
            .runs
            .div_ceil((transports.len() * scenario.profiles().len()) as u64);
        let prefix = self
            .name
            .as_ref()
            .map(|name| format!("{name}/"))
            .unwrap_or_default();
        for transport in transports {
            let mut obstacle = None;
            for (profile, profile_name) in scenario.profiles() {
                let lab = self.lab.clone().runs(runs).profile(profile);
                let lab = lab.name(format!("{prefix}{scenario}/{transport}/{profile_name}"));
                let lab = scenario.settings(lab, &subject, transport);
                let fit = Arc::<Fit>::default();
                let shared = (subject.clone(), fit.clone());
                let is_obstructed = obstacle.is_some();
                let play = move |sim| {
                    let (subject, fit) = shared.clone();
                    scenario.play(Rig {
                        sim,
                        subject,
                        transport,
                        profile,
                        fit,
                        is_obstructed,
                    })
                };
                match mode {
                    Mode::Explore => report.outcomes.push(lab.explore(play)),
                    Mode::Check => {
                        // Caught, so that one test reports on every scenario.
                        let panic = catch_unwind(AssertUnwindSafe(|| lab.check(play))).err();
                        report.failure =
                            panic.map(|panic| panic.downcast_ref().cloned().unwrap_or_default());
                    }
                }
                // The other searches would mostly repeat the finding.
                if report.conclusion() == Conclusion::Broken {
                    return report;
                }
                obstacle = obstacle.or(fit.obstacle());
            }
            report.applies |= obstacle.is_none();
            report
                .untested
                .extend(obstacle.map(|reason| format!("on {transport}, {reason}")));
        }
        if scenario == Scenario::Sessions && report.applies && subject.session_idle.is_none() {
            report
                .untested
                .push("the reclaiming of sessions, which needs `session_idle`".into());
        }
        report
    }
}

fn erase<Io, F>(serve: impl Fn(Io, Stop, Sim) -> F + Send + Sync + 'static) -> Start<Io>
where
    F: Future<Output: Finish> + Send + 'static,
{
    Arc::new(move |io, stop, sim| {
        let serving = Box::pin(serve(io, stop, sim));
        Box::pin(async move { serving.await.into_result().map_err(Failure) })
    })
}

/// At most a year, so that sums of times cannot overflow.
fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(365 * 86_400))
}

impl fmt::Debug for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Suite")
            .field("name", &self.name)
            .field("tools", &self.subject.tools)
            .field("runs", &self.runs)
            .finish_non_exhaustive()
    }
}
