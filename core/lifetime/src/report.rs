use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;

pub(crate) type Site = &'static Location<'static>;

/// How much of an error's text is kept.
const ERROR_CHARS: usize = 1024;

/// The result of [`dispose`](crate::Scope::dispose).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Every runner's future has been dropped, and the hooks are done.
    Complete(Report),
    /// The caller is a runner or hook that disposal waits for. Disposal goes on without it.
    Started,
}

impl Disposal {
    /// The report, if disposal is complete.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Complete(report) => Some(report),
            Self::Started => None,
        }
    }
}

/// The kinds of work in a lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Work {
    /// A task from [`spawn`](crate::Scope::spawn).
    Background,
    /// A task from [`spawn_in_flight`](crate::Scope::spawn_in_flight), or a helper.
    InFlight,
    /// A [`Guard`](crate::Guard).
    Guard,
    /// A hook from [`on_dispose`](crate::Scope::on_dispose).
    Hook,
    /// A runner that stops after all the others: see [`consumer`](crate::Supervised::consumer).
    Consumer,
}

impl Work {
    /// Whether the drain waits for it.
    pub(crate) fn is_in_flight(self) -> bool {
        matches!(self, Self::InFlight | Self::Guard)
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Background => "background runner",
            Self::InFlight => "runner in flight",
            Self::Guard => "guard",
            Self::Hook => "hook",
            Self::Consumer => "consumer",
        })
    }
}

/// How a piece of work ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It ended before its signal fired; or, for a hook, in time.
    Finished,
    /// It ended by itself after its signal fired.
    Cancelled,
    /// Its future was dropped unfinished, usually because its time ran out.
    Aborted,
    /// It panicked.
    Panicked,
    /// A guard was still held after the grace period. Its work may still be going on.
    Abandoned,
    /// A hook never ran, because the owner was dropped or the runtime had gone.
    Skipped,
    /// A [supervised](crate::Supervised) runner returned an error: see [`Report::errors`].
    Failed,
    /// A [vital](crate::Supervised::vital) runner returned `Ok` while its lifetime was open.
    Quit,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::Aborted => "aborted",
            Self::Panicked => "panicked",
            Self::Abandoned => "abandoned",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Quit => "quit",
        })
    }
}

/// All the work of one kind, from one line of code, that ended in one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// How it ended.
    pub outcome: Outcome,
    /// What it was.
    pub work: Work,
    /// The call that registered it.
    pub site: &'static Location<'static>,
    /// How many there were.
    pub count: usize,
}

/// How the work in a lifetime ended.
///
/// It covers what was alive when disposal began, in descendants too, and this lifetime's earlier
/// panics and errors. It also has the failures of each earlier child whose own report nobody took.
/// Work is counted by site, so the report's size does not grow with the load.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    counts: BTreeMap<(Outcome, Work, Site), usize>,
    errors: BTreeMap<Site, String>,
}

impl Report {
    pub(crate) fn record(&mut self, outcome: Outcome, work: Work, site: Site) {
        *self.counts.entry((outcome, work, site)).or_default() += 1;
    }

    pub(crate) fn explain(&mut self, site: Site, error: String) {
        self.errors
            .entry(site)
            .or_insert_with(|| error.chars().take(ERROR_CHARS).collect());
    }

    pub(crate) fn merge(&mut self, child: &Self) {
        for (&site, error) in &child.errors {
            self.errors.entry(site).or_insert_with(|| error.clone());
        }
        for (&key, count) in &child.counts {
            *self.counts.entry(key).or_default() += count;
        }
    }

    /// The errors, the panics and the vital runners that quit, if there are any.
    pub(crate) fn failures(&self) -> Option<Self> {
        let mut counts = self.counts.clone();
        counts.retain(|(outcome, ..), _| {
            matches!(outcome, Outcome::Failed | Outcome::Panicked | Outcome::Quit)
        });
        if counts.is_empty() {
            return None;
        }
        let errors = self.errors.clone();
        Some(Self { counts, errors })
    }

    /// The entries, ordered by outcome, kind of work and site.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.counts
            .iter()
            .map(|(&(outcome, work, site), &count)| Entry {
                outcome,
                work,
                site,
                count,
            })
    }

    /// How many runners, guards and hooks ended this way.
    pub fn count(&self, outcome: Outcome) -> usize {
        self.entries()
            .filter(|entry| entry.outcome == outcome)
            .map(|entry| entry.count)
            .sum()
    }

    /// The first error from each site where a runner [failed](Outcome::Failed), cut to 1,024 characters.
    pub fn errors(&self) -> impl Iterator<Item = (&'static Location<'static>, &str)> {
        self.errors
            .iter()
            .map(|(&site, error)| (site, error.as_str()))
    }

    /// Whether everything either finished or heeded its signal.
    pub fn is_clean(&self) -> bool {
        self.entries()
            .all(|entry| matches!(entry.outcome, Outcome::Finished | Outcome::Cancelled))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.counts.is_empty() {
            return f.write_str("nothing was running");
        }
        let mut separator = "";
        for Entry {
            outcome,
            work,
            site,
            count,
        } in self.entries()
        {
            write!(f, "{separator}{count} {outcome}: {work} from {site}")?;
            if let (Outcome::Failed, Some(error)) = (outcome, self.errors.get(site)) {
                write!(f, ": {error}")?;
            }
            separator = "\n";
        }
        Ok(())
    }
}
