use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::arguments;
use super::changes::Notifier;
use super::context::Context;
use super::job::Outcome;
use super::limits::{Limits, Timing};
use super::route::Description;
use super::tool::{Tool, ToolResult};
use crate::wire::{Era, RpcError, TASKS_EXTENSION};

pub(super) type Handler = Arc<dyn Fn(Context) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(super) struct Registered {
    pub(super) tool: Tool,
    pub(super) handler: Handler,
    pub(super) is_typed: bool,
}

/// An MCP server for both eras. Describe it, then give it to one of the `serve` methods.
///
/// When `serve` returns, every task that the server started has ended. Dropping its future instead cancels them all, and runs
/// no hook.
#[must_use]
pub struct Server {
    pub(super) description: Description,
    pub(super) tools: Vec<Registered>,
    pub(super) fallback: Option<Handler>,
    pub(super) hooks: Vec<BoxFuture<'static, ()>>,
    pub(super) notifier: Notifier,
    pub(super) limits: Limits,
    pub(super) timing: Option<Timing>,
}

impl Server {
    /// A server with no tools, under the name and version that clients see.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            description: Description {
                info: json!({ "name": name, "version": version }),
                capabilities: json!({ "tools": { "listChanged": true }, "extensions": { TASKS_EXTENSION: {} } }),
                instructions: None,
                only: None,
            },
            tools: Vec::new(),
            fallback: None,
            hooks: Vec::new(),
            notifier: Notifier::default(),
            limits: Limits::default(),
            timing: None,
        }
    }

    /// Adds a tool, in place of any with the same name.
    ///
    /// An `Err` becomes a JSON-RPC error, and so does a panic. For a failure that the model should read, return
    /// [`ToolResult::error`].
    ///
    /// A call is refused if its arguments, as a `Value`, could not fit in [`Limits::connection_bytes`]. By default that is about
    /// 5.7 MB of small objects. A [`typed_tool`](Self::typed_tool) can take more.
    pub fn tool<F>(self, tool: Tool, handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ToolResult, RpcError>> + Send + 'static,
    {
        self.register(Registered {
            tool,
            handler: Arc::new(move |context| handler(context).map_ok(|result| result.0).boxed()),
            is_typed: false,
        })
    }

    fn register(mut self, new: Registered) -> Self {
        self.tools.retain(|old| old.tool.name != new.tool.name);
        self.tools.push(new);
        self
    }

    /// Like [`tool`](Self::tool), with the arguments as a type. Absent arguments are read as `{}`.
    ///
    /// Arguments that do not fit never reach the handler. The client gets a result with `isError` that names the field or, in
    /// protocol `2025-06-18`, error -32602.
    ///
    /// Arguments that are too large to hold as a `Value` are counted at their size as an `A`, and [`Context::arguments`] is `Null`.
    pub fn typed_tool<A, F>(
        self,
        tool: Tool,
        handler: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<ToolResult, RpcError>> + Send + 'static,
    {
        let handler = move |context: Context| match arguments::parse(&context.request) {
            Ok(arguments) => {
                // The handler may drop its context and keep the arguments, which must go on counting.
                let counted = context.request.clone();
                let work = handler(context, arguments);
                work.inspect(move |_| drop(counted)).left_future()
            }
            Err(refusal) => std::future::ready(refusal).right_future(),
        };
        self.register(Registered {
            tool,
            handler: Arc::new(move |context| handler(context).map_ok(|result| result.0).boxed()),
            is_typed: true,
        })
    }

    /// Serves every request that the core does not know, with the same promises as a tool.
    ///
    /// On a server with no [`tool`](Self::tool) it also gets `tools/list` and `tools/call`, for a set of tools that changes.
    /// Return [`RpcError::method_not_found`] for what it does not know either.
    pub fn fallback<F>(mut self, handler: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, RpcError>> + Send + 'static,
    {
        self.fallback = Some(Arc::new(move |context| handler(context).boxed()));
        self
    }

    /// Declares a capability that the [`fallback`](Self::fallback) serves, such as `"prompts"` with `{}`.
    pub fn capability(mut self, name: &str, settings: Value) -> Self {
        self.description.capabilities[name] = settings;
        self
    }

    /// Tells clients how to use the server.
    pub fn instructions(mut self, text: &str) -> Self {
        self.description.instructions = Some(text.to_owned());
        self
    }

    /// Speaks one era alone.
    pub fn only(mut self, era: Era) -> Self {
        self.description.only = Some(era);
        self
    }

    /// Adds cleanup, which runs once, whatever stopped the server, after every handler and runner has gone. The last runs first.
    pub fn on_shutdown(mut self, hook: impl Future<Output = ()> + Send + 'static) -> Self {
        self.hooks.push(hook.boxed());
        self
    }

    /// Replaces the default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Replaces [`Timing::STDIO`] or [`Timing::HTTP`].
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = Some(timing);
        self
    }

    /// A handle for telling clients that a list has changed.
    pub fn notifier(&self) -> Notifier {
        self.notifier.clone()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Server")
            .field("info", &self.description.info)
            .finish_non_exhaustive()
    }
}
