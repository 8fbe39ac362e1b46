//! What a run may do, and how it is judged.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use super::{Genre, Kind, Mode, Policy, Site};

/// Virtual time. tokio's timers tick in milliseconds, so the lab's clock does too.
pub type Millis = u64;

/// Rounds up, and saturates far enough below the top that sums of times cannot overflow.
pub fn millis(duration: Duration) -> Millis {
    duration.as_nanos().div_ceil(1_000_000).min(1 << 50) as Millis
}

/// How much delay the lab may inject.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// Reordering only, with no delay.
    Calm,
    /// Latency up to 10 ms, and stalls up to 100 ms each and 1 s a run.
    #[default]
    Jitter,
    /// An overloaded machine: latency up to 10 ms, and heavy-tailed stalls of single tasks and
    /// whole nodes, up to 30 s a run.
    Ci,
}

/// A real address that runs may connect to.
#[derive(Clone, Debug)]
pub struct Service {
    /// As the user wrote it.
    pub(crate) host: String,
    pub(crate) address: SocketAddr,
}

impl Service {
    /// One for each address of `HOST:PORT`.
    pub(crate) fn resolve(text: &str) -> Result<Vec<Self>, String> {
        let wrong =
            |why| format!("cannot allow the service {text:?}: {why}. Write it as HOST:PORT");
        let host = text.rsplit_once(':').map_or(text, |(host, _)| host);
        let service = |address| Self {
            host: host.to_owned(),
            address,
        };
        Ok(text
            .to_socket_addrs()
            .map_err(wrong)?
            .map(service)
            .collect())
    }
}

/// The limits of every run of a search, and what is forgiven. `Lab` documents each.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Rules {
    pub profile: Profile,
    pub stop_within: Millis,
    pub horizon: Millis,
    pub grace: Option<Millis>,
    pub stop_after: Vec<String>,
    pub must_reach: Vec<String>,
    pub allowed: Vec<(Kind, Option<String>)>,
    pub spin_limit: u64,
    pub watchdog: Duration,
    pub genre: Genre,
    pub services: Vec<Service>,
    pub workspace: PathBuf,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            stop_within: 60_000,
            horizon: 120_000,
            grace: None,
            stop_after: Vec::new(),
            must_reach: Vec::new(),
            allowed: Vec::new(),
            spin_limit: 250_000,
            watchdog: Duration::from_secs(10),
            genre: Genre::default(),
            services: Vec::new(),
            workspace: PathBuf::new(),
        }
    }
}

impl Rules {
    pub(crate) fn policy(&self, mode: Mode) -> Policy {
        Policy::resolve(self.genre, self.profile, mode)
    }

    pub(crate) fn allows_service(&self, to: SocketAddr) -> bool {
        let plain = |at: SocketAddr| (at.ip().to_canonical(), at.port());
        self.services
            .iter()
            .any(|service| plain(service.address) == plain(to))
    }

    pub(crate) fn allows(&self, kind: Kind, site: Option<Site>) -> bool {
        self.allowed.iter().any(|(allowed, pattern)| {
            *allowed == kind
                && pattern
                    .as_ref()
                    .is_none_or(|pattern| site.is_some_and(|site| site.matches(pattern)))
        })
    }
}
