use serde_json::{Value, json};

/// JSON-RPC error codes.
pub mod code {
    /// The bytes are not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The JSON is not a message, or the message is out of place.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The method is unknown, or does not exist in the request's era.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The parameters are wrong, or name an unknown tool or task.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The handler failed or panicked.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// An HTTP header is absent, or unlike the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The protocol version is not served.
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// This crate's own: refused because the server is stopping.
    pub const STOPPING: i64 = -31000;
    /// This crate's own: refused because a limit was reached.
    pub const BUSY: i64 = -31001;
    /// This crate's own: accepted, then cancelled before it finished.
    pub const CUT_OFF: i64 = -31002;
    /// This crate's own: refused because the session has ended, or never existed.
    pub const NO_SESSION: i64 = -31003;
}

/// The start of a peer's text, for quoting in an error.
pub(crate) fn excerpt(text: &str) -> &str {
    const CHARS: usize = 512;
    text.char_indices()
        .nth(CHARS)
        .map_or(text, |(end, _)| &text[..end])
}

/// The `error` of a JSON-RPC reply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} (code {code})")]
#[non_exhaustive]
pub struct RpcError {
    /// One of [`code`], or the application's own.
    pub code: i64,
    /// What went wrong.
    pub message: String,
    /// Details for programs.
    pub data: Option<Value>,
}

impl RpcError {
    /// An error with no `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: None,
        }
    }

    /// Attaches `data`.
    #[must_use]
    pub fn with_data(mut self, data: Value) -> Self {
        self.data = Some(data);
        self
    }

    /// Error -32602.
    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    /// Error -32603.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(code::INTERNAL_ERROR, message)
    }

    /// Error -32601.
    pub fn method_not_found(method: &str) -> Self {
        Self::new(
            code::METHOD_NOT_FOUND,
            format!("unknown method {:?}", excerpt(method)),
        )
    }

    /// Error -32021. `required` is a capabilities object, such as `{"sampling":{}}`.
    pub fn missing_capability(required: Value) -> Self {
        Self::new(
            code::MISSING_CAPABILITY,
            format!("the client must declare the capabilities {required}"),
        )
        .with_data(json!({ "requiredCapabilities": required }))
    }

    /// Whether only a server of the modern era sends this code.
    pub fn is_modern(&self) -> bool {
        matches!(
            self.code,
            code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION
        )
    }

    pub(crate) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_REQUEST, message)
    }

    pub(crate) fn stopping() -> Self {
        Self::new(code::STOPPING, "the server is stopping")
    }

    pub(crate) fn busy(limit: usize, what: &str) -> Self {
        Self::new(
            code::BUSY,
            format!("the server is at its limit of {limit} {what}"),
        )
    }

    pub(crate) fn no_session() -> Self {
        Self::new(
            code::NO_SESSION,
            "the session has ended, or never existed: initialize again",
        )
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        Self::invalid_request(format!("the message is over the limit of {limit} bytes"))
    }

    pub(crate) fn from_value(error: &Value) -> Option<Self> {
        Some(Self {
            code: error["code"].as_i64()?,
            message: error["message"].as_str().unwrap_or_default().to_owned(),
            data: error.get("data").cloned(),
        })
    }

    pub(crate) fn to_value(&self) -> Value {
        let mut error = json!({ "code": self.code, "message": self.message });
        if let Some(data) = &self.data {
            error["data"] = data.clone();
        }
        error
    }
}
