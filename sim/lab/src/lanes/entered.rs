//! The handles that the lab enters inside a poll, to steer where spawns, timers and sockets go.

use std::fmt::{self, Debug, Write};

use lastorders_engine::ActorId;
use tokio::runtime::{EnterGuard, Handle};

self_cell::self_cell!(
    struct OwnedGuard {
        owner: Handle,
        #[covariant]
        dependent: EnterGuard,
    }
);

struct Guard {
    _guard: OwnedGuard,
    lane: ActorId,
    is_redirect: bool,
}

/// Innermost last.
#[derive(Default)]
pub(crate) struct Entered(Vec<Guard>);

impl Entered {
    fn push(&mut self, lane: ActorId, handle: Handle, is_redirect: bool) {
        self.0.push(Guard {
            _guard: OwnedGuard::new(handle, |handle| handle.enter()),
            lane,
            is_redirect,
        });
    }

    /// Makes `home` what `Handle::current()` returns, until the matching `leave`.
    pub(crate) fn enter(&mut self, lane: ActorId, home: Handle) {
        self.push(lane, home, false);
    }

    pub(crate) fn leave(&mut self) {
        while self.0.pop().is_some_and(|last| last.is_redirect) {}
    }

    pub(crate) fn lane(&self) -> Option<ActorId> {
        self.0.last().map(|last| last.lane)
    }

    /// Whether the code has entered no handle of its own. Guards must drop in order, so the lab's
    /// cannot come or go while it has.
    fn is_on_top(&self) -> bool {
        // One guard belongs to the tick, and one is made to ask.
        !self.0.is_empty() && depth(&Handle::current().enter()) == Some(self.0.len() + 2)
    }

    /// Sends the `tokio::spawn` in progress to `lane`, if it can.
    pub(crate) fn redirect(&mut self, lane: ActorId, handle: Handle) -> bool {
        let is_on_top = self.is_on_top();
        if is_on_top {
            self.0.pop_if(|last| last.is_redirect);
            self.push(lane, handle, true);
        }
        is_on_top
    }

    /// Goes back to the home lane. tokio has no hook at the end of a spawn, so this is called at
    /// the next clock read or system call, which come before a timer or socket picks its lane.
    pub(crate) fn end_redirect(&mut self) {
        if self.0.last().is_some_and(|last| last.is_redirect) && self.is_on_top() {
            self.0.pop();
        }
    }
}

/// How many handles are entered. tokio shows this only in a guard's `Debug` output.
fn depth(guard: &impl Debug) -> Option<usize> {
    #[derive(Default)]
    struct Finder {
        named: bool,
        depth: Option<usize>,
    }

    impl Write for Finder {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            if self.named {
                self.depth = piece.parse().ok();
            }
            self.named |= piece == "depth";
            self.depth.map_or(Ok(()), |_| Err(fmt::Error))
        }
    }

    let mut finder = Finder::default();
    // The error is how `Finder` stops early.
    let _ = write!(finder, "{guard:?}");
    finder.depth
}
