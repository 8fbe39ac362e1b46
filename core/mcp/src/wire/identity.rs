use std::fmt;

use serde_json::{Value, json};

use super::{Id, Message};

/// The protocol revision in which each request stands alone.
pub const MODERN_VERSION: &str = "2026-07-28";
/// The protocol revisions with a handshake and sessions that the server speaks, newest first.
pub const LEGACY_VERSIONS: &[&str] = &["2025-11-25", "2025-06-18"];
/// The name of the tasks extension, under `capabilities.extensions`.
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Keys of `_meta` in the modern era.
pub mod meta {
    /// The request's protocol revision.
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// What the client can do for this request.
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// The client's name and version.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// The server's name and version.
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    /// The id of the `subscriptions/listen` request that a message belongs to.
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
}

/// The two families of protocol revisions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Era {
    /// `initialize`, `ping` and sessions.
    Legacy,
    /// `server/discover`, and `_meta` on every request.
    Modern,
}

impl Era {
    /// The newest revision of the era that this crate speaks.
    pub fn version(self) -> &'static str {
        match self {
            Self::Legacy => LEGACY_VERSIONS[0],
            Self::Modern => MODERN_VERSION,
        }
    }
}

impl fmt::Display for Era {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Legacy => "legacy",
            Self::Modern => "modern",
        })
    }
}

/// What a client says of itself, and so the builder of its requests in either era.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    info: Value,
    capabilities: Value,
}

impl Identity {
    /// A client that declares no capability.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            info: json!({ "name": name, "version": version }),
            capabilities: json!({}),
        }
    }

    /// Declares a capability, such as `"elicitation"` with `{}`.
    #[must_use]
    pub fn capability(mut self, name: &str, settings: Value) -> Self {
        self.capabilities[name] = settings;
        self
    }

    /// Declares the tasks extension.
    #[must_use]
    pub fn with_tasks(mut self) -> Self {
        object(&mut self.capabilities["extensions"])[TASKS_EXTENSION] = json!({});
        self
    }

    /// Any request. `params` is an object, or `Null` for none; the modern era adds its keys to `_meta`.
    pub fn request(&self, era: Era, id: impl Into<Id>, method: &str, mut params: Value) -> Message {
        if era == Era::Modern {
            let fields = meta_of(&mut params);
            fields[meta::VERSION] = json!(MODERN_VERSION);
            fields[meta::CLIENT_CAPABILITIES] = self.capabilities.clone();
            fields[meta::CLIENT_INFO] = self.info.clone();
        }
        Message::request(id, method, params)
    }

    /// `initialize`, for the newest legacy revision. Follow its result with [`Message::initialized`].
    pub fn initialize(&self, id: impl Into<Id>) -> Message {
        let params = json!({
            "protocolVersion": Era::Legacy.version(),
            "capabilities": self.capabilities,
            "clientInfo": self.info,
        });
        Message::request(id, "initialize", params)
    }

    /// `server/discover`.
    pub fn discover(&self, id: impl Into<Id>) -> Message {
        self.request(Era::Modern, id, "server/discover", Value::Null)
    }

    /// `tools/call`. It asks for progress, with the request's id as the token.
    pub fn call_tool(&self, era: Era, id: impl Into<Id>, name: &str, arguments: Value) -> Message {
        let id = id.into();
        let params = json!({ "name": name, "arguments": arguments, "_meta": { "progressToken": id.to_value() } });
        self.request(era, id, "tools/call", params)
    }

    /// `subscriptions/listen`, for changes to the list of tools.
    pub fn listen(&self, id: impl Into<Id>) -> Message {
        self.request(
            Era::Modern,
            id,
            "subscriptions/listen",
            json!({ "notifications": { "toolsListChanged": true } }),
        )
    }
}

/// Makes `value` an object unless it is one, since assigning to a key of anything else panics.
fn object(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}

/// The `_meta` object of parameters or a result, made if need be.
pub(crate) fn meta_of(value: &mut Value) -> &mut Value {
    object(&mut object(value)["_meta"])
}
