use std::time::Duration;

use crate::budget::{self, Budget, CONNECTION_BYTES};
use crate::wire::MAX_MESSAGE_BYTES;

const SERVER_BYTES: usize = 384 << 20;

/// How much a server takes on. At a limit, idle sessions and finished tasks give way. If that is not enough, the server
/// refuses at once, and its other work goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of one incoming message. Default: 16 MiB.
    pub message_bytes: usize,
    /// The memory that one connection may make the server hold. Default: 384 MiB.
    ///
    /// It counts requests, with room for their parsed form, until their handlers end; unread replies; sessions' capabilities;
    /// and tasks' results. The last eighth is kept for small requests and for replies.
    pub connection_bytes: usize,
    /// The same for all connections together. Default: 384 MiB.
    ///
    /// Either of the two that is left at its default grows in step with `message_bytes`.
    pub server_bytes: usize,
    /// Handlers that are running, cleaning up or parked between rounds, and subscriptions. Default: 1,024.
    pub calls: usize,
    /// Tasks, running or kept for their result. Default: 10,000. At the limit, a finished task is forgotten to admit a new one.
    pub tasks: usize,
    /// How long after its creation a task is cancelled and forgotten. Default: 1 hour.
    pub task_ttl: Duration,
    /// How long a handler stays parked for the client's next round. Default: 10 minutes.
    pub round_timeout: Duration,
    /// HTTP sessions. Default: 10,000. At the limit, the one that has been idle longest is ended to admit a new one.
    pub sessions: usize,
    /// How long an HTTP session with no open stream or call is kept. Default: 30 minutes.
    pub session_idle: Duration,
    /// HTTP connections. Default: 4,096.
    pub connections: usize,
    /// How long an HTTP connection may take over the head of its next request, and again over the body. Default: 2 minutes.
    pub read_timeout: Duration,
    /// How long an HTTP peer may take none of a response, before its connection is closed. Default: 2 minutes.
    pub write_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: MAX_MESSAGE_BYTES,
            connection_bytes: CONNECTION_BYTES,
            server_bytes: SERVER_BYTES,
            calls: 1024,
            tasks: 10_000,
            task_ttl: Duration::from_secs(3600),
            round_timeout: Duration::from_secs(600),
            sessions: 10_000,
            session_idle: Duration::from_secs(1800),
            connections: 4096,
            read_timeout: Duration::from_secs(120),
            write_timeout: Duration::from_secs(120),
        }
    }
}

impl Limits {
    pub(super) fn server_budget(&self) -> Budget {
        Budget::new("server", self.scaled(self.server_bytes, SERVER_BYTES), None)
    }

    pub(super) fn connection_budget(&self, server: &Budget) -> Budget {
        let limit = self.scaled(self.connection_bytes, CONNECTION_BYTES);
        Budget::new(
            "connection",
            limit.min(server.limit()),
            Some(server.clone()),
        )
    }

    fn scaled(&self, bytes: usize, default: usize) -> usize {
        if bytes == default {
            budget::scaled(default, self.message_bytes)
        } else {
            bytes
        }
    }
}

/// How long each step of a server's stop may take. A step ends early when it has nothing to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// For calls in flight to finish, before they are cancelled.
    pub drain: Duration,
    /// For a cancelled handler to clean up, before it is dropped. It applies to every cancellation, not only at the stop.
    pub grace: Duration,
    /// For the shutdown hooks, which get equal shares of it.
    pub cleanup: Duration,
    /// For peers to take what is still unwritten.
    pub flush: Duration,
}

impl Timing {
    /// The default on stdio: 1 s, 400 ms, 300 ms and 200 ms, inside the 2 s that clients allow before they signal.
    pub const STDIO: Self = Self::millis(1000, 400, 300, 200);
    /// The default on HTTP: 30 s, 5 s, 5 s and 2 s.
    pub const HTTP: Self = Self::millis(30_000, 5000, 5000, 2000);

    const fn millis(drain: u64, grace: u64, cleanup: u64, flush: u64) -> Self {
        Self {
            drain: Duration::from_millis(drain),
            grace: Duration::from_millis(grace),
            cleanup: Duration::from_millis(cleanup),
            flush: Duration::from_millis(flush),
        }
    }

    /// The longest that a stop takes, unless the server itself is frozen or a handler blocks its thread.
    pub fn total(&self) -> Duration {
        self.before_flush().saturating_add(self.flush)
    }

    pub(crate) fn before_flush(&self) -> Duration {
        self.drain
            .saturating_add(self.grace)
            .saturating_add(self.cleanup)
    }
}
