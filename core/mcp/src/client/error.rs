use std::time::Duration;

use crate::probe::Undetermined;
use crate::wire::{Invalid, RpcError};

/// Why a client's connect, call or close failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The server replied with an error.
    #[error(transparent)]
    Rpc(#[from] RpcError),
    /// The server answered with an HTTP error status.
    #[error("HTTP status {status}{}", error.as_ref().map(|error| format!(": {error}")).unwrap_or_default())]
    Http {
        /// The status.
        status: u16,
        /// The JSON-RPC error in the body, if there was one.
        error: Option<RpcError>,
    },
    /// The probe could not tell the server's era.
    #[error("the server's protocol era is undetermined: {0}")]
    Undetermined(#[from] Undetermined),
    /// The server speaks only these protocol versions, and the client none of them.
    #[error("no protocol version is shared: the server offers {0:?}")]
    NoSharedVersion(Vec<String>),
    /// There was no reply in time. The server has been told to stop working on it.
    #[error("no reply in {after:?}{}", unreadable.as_ref().map(|line| format!("; earlier, a message was lost: {line}")).unwrap_or_default())]
    TimedOut {
        /// The time allowed.
        after: Duration,
        /// Why a message was last found unreadable, by either side, since it may have been the request or its reply.
        unreadable: Option<Box<Invalid>>,
    },
    /// The server has ended the session. The next call starts a new one.
    #[error("the server ended the session")]
    SessionLost,
    /// The task that ran the call was cancelled.
    #[error("the task was cancelled")]
    TaskCancelled,
    /// The client has been closed.
    #[error("the client is closed")]
    Closed,
    /// The connection could not be made, failed or ended.
    #[error("{0}")]
    Transport(String),
    /// The server broke the protocol, or asked for what this client cannot give.
    #[error("{0}")]
    Protocol(String),
}

impl ClientError {
    /// The server's JSON-RPC error, whatever HTTP status came with it.
    pub fn rpc(&self) -> Option<&RpcError> {
        match self {
            Self::Rpc(error) => Some(error),
            Self::Http { error, .. } => error.as_ref(),
            _ => None,
        }
    }
}
