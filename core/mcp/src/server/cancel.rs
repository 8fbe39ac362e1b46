use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use lastorders_lifetime::{Cause, Reason, Refused, Signal};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::wire::{RpcError, code};

pub(super) const SESSION_ENDED: Cause = Cause::Named("the session ended");

/// Why a handler is asked to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CancelReason {
    /// The client sent `notifications/cancelled` or `tasks/cancel`.
    Client,
    /// The reply has nowhere to go: a modern HTTP client closed its stream, or stdout is closed.
    Disconnect,
    /// The HTTP session was deleted.
    SessionEnd,
    /// The server is stopping.
    Shutdown,
    /// A task passed its time to live, or the client never sent the next round.
    Expired,
}

impl CancelReason {
    pub(super) fn of(reason: Reason) -> Self {
        if reason.cause() == SESSION_ENDED {
            Self::SessionEnd
        } else {
            Self::Shutdown
        }
    }
}

impl fmt::Display for CancelReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Client => "the client cancelled it",
            Self::Disconnect => "the client disconnected",
            Self::SessionEnd => "the session ended",
            Self::Shutdown => "the server is stopping",
            Self::Expired => "it expired",
        })
    }
}

impl From<CancelReason> for RpcError {
    fn from(reason: CancelReason) -> Self {
        Self::new(code::CUT_OFF, format!("the call was cut off: {reason}"))
    }
}

/// So that a handler can use `?` when its scope refuses a runner.
impl From<Refused> for RpcError {
    fn from(refused: Refused) -> Self {
        match refused {
            Refused::Closed(reason) => CancelReason::of(reason).into(),
            other => Self::internal(other.to_string()),
        }
    }
}

/// Cancels one handler, alone or with its lifetime. The first reason seen stands.
pub(super) struct Trigger {
    reason: OnceLock<CancelReason>,
    fired: CancellationToken,
    pub(super) lifetime: Signal,
}

impl Trigger {
    pub(super) fn new(lifetime: Signal) -> Arc<Self> {
        Arc::new(Self {
            reason: OnceLock::new(),
            fired: CancellationToken::new(),
            lifetime,
        })
    }

    pub(super) fn fire(&self, reason: CancelReason) -> CancelReason {
        let reason = self
            .reason()
            .unwrap_or_else(|| *self.reason.get_or_init(|| reason));
        self.fired.cancel();
        reason
    }

    pub(super) fn reason(&self) -> Option<CancelReason> {
        // The first test takes no lock, so a handler may poll in a tight loop.
        if self.lifetime.is_set()
            && let Some(reason) = self.lifetime.reason()
        {
            self.reason.get_or_init(|| CancelReason::of(reason));
        }
        self.reason.get().copied()
    }

    pub(super) fn requested(self: &Arc<Self>) -> CancelRequested {
        CancelRequested {
            trigger: self.clone(),
            fired: Box::pin(self.fired.clone().cancelled_owned()),
            lifetime: self.lifetime.clone(),
        }
    }
}

/// A handler's cancellation: await it for the reason, or ask [`is_set`](Self::is_set), from any thread.
///
/// It fires once and stays fired. Waiting is cancel safe.
pub struct CancelRequested {
    trigger: Arc<Trigger>,
    fired: Pin<Box<WaitForCancellationFutureOwned>>,
    lifetime: Signal,
}

impl CancelRequested {
    /// Whether the handler has been asked to stop.
    pub fn is_set(&self) -> bool {
        self.reason().is_some()
    }

    /// Why, if it has.
    pub fn reason(&self) -> Option<CancelReason> {
        self.trigger.reason()
    }
}

impl Future for CancelRequested {
    type Output = CancelReason;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<CancelReason> {
        // These only register the waker: the reason is set before either is ready.
        let _ = self.fired.as_mut().poll(cx);
        let _ = Pin::new(&mut self.lifetime).poll(cx);
        self.reason().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Clone for CancelRequested {
    fn clone(&self) -> Self {
        self.trigger.requested()
    }
}

impl fmt::Debug for CancelRequested {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("CancelRequested")
            .field(&self.reason())
            .finish()
    }
}
