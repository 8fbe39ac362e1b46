use std::fmt;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use serde_json::Value;

use super::call::Call;
use super::error::ClientError;
use super::greeting::Greeter;
use crate::probe::Verdict;
use crate::wire::{Era, meta_of};

pub(super) type Closing = BoxFuture<'static, Result<(), ClientError>>;
pub(super) type InputHandler =
    Box<dyn Fn(Value) -> BoxFuture<'static, Result<Value, ClientError>> + Send + Sync>;

/// A connection to an MCP server of either era, made by [`ClientBuilder`](super::ClientBuilder). Clones share it.
///
/// It has one task, which has ended when [`close`](Self::close) returns. Dropping the last clone starts the same close, and
/// leaves it to finish in the background.
#[derive(Clone)]
pub struct Client {
    pub(super) inner: Arc<Inner>,
}

pub(super) struct Inner {
    pub(super) greeter: Greeter,
    pub(super) verdict: Verdict,
    pub(super) description: Value,
    pub(super) on_input: Option<InputHandler>,
    /// How many lost sessions have been replaced. It is held during a handshake, so that there is one at a time.
    pub(super) sessions_replaced: tokio::sync::Mutex<u64>,
    pub(super) driver: Shared<Closing>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.greeter.link.end(ClientError::Closed);
    }
}

impl Client {
    /// The era in use.
    pub fn era(&self) -> Era {
        self.inner.verdict.era()
    }

    /// How the era was found.
    pub fn verdict(&self) -> Verdict {
        self.inner.verdict
    }

    /// The protocol revision in use.
    pub fn version(&self) -> String {
        self.inner.greeter.link.version().unwrap_or_default()
    }

    /// The result of `server/discover` or of the first `initialize`, with the server's `capabilities`.
    pub fn description(&self) -> &Value {
        &self.inner.description
    }

    /// Sends a request that asks for progress, and gives the call to follow it by. `params` is an object, or `Null`.
    ///
    /// It waits only if a lost session has to be replaced first.
    pub async fn start(&self, method: &str, mut params: Value) -> Result<Call, ClientError> {
        let greeter = &self.inner.greeter;
        greeter.link.check_open()?;
        let mut replaced = self.inner.sessions_replaced.lock().await;
        let lost = greeter.link.sessions_lost();
        if *replaced < lost {
            greeter.initialize().await?;
            *replaced = lost;
        }
        let call = Call::send(&greeter.link, |id| {
            meta_of(&mut params)["progressToken"] = id.to_value();
            greeter.identity.request(self.era(), id, method, params)
        });
        Ok(call.timeout(Some(greeter.timeout)))
    }

    /// Sends a request and gives its result as it came. Dropping the future cancels the request.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value, ClientError> {
        self.start(method, params).await?.result().await
    }

    /// Opens a modern subscription with a filter such as `{"toolsListChanged":true}`. It has no timeout.
    ///
    /// The first event is the acknowledgement. A result means that the server ended it gracefully.
    pub async fn listen(&self, filter: Value) -> Result<Call, ClientError> {
        Ok(self
            .start(
                "subscriptions/listen",
                serde_json::json!({ "notifications": filter }),
            )
            .await?
            .timeout(None))
    }

    /// Fails and cancels the calls that are waiting, and ends the connection within the close timeout.
    ///
    /// An HTTP session is deleted first; an error means that the server may still hold it. Repeating the call, or dropping its
    /// future, is harmless.
    pub async fn close(&self) -> Result<(), ClientError> {
        self.inner.greeter.link.end(ClientError::Closed);
        self.inner.driver.clone().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Client")
            .field("verdict", &self.verdict())
            .finish_non_exhaustive()
    }
}
