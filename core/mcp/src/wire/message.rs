use std::fmt;

use serde_json::{Map, Value, json};

use super::error::{RpcError, code};

/// A request id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    /// An integer id.
    Number(i64),
    /// A string id, which never equals an integer one.
    Text(String),
}

impl Id {
    /// Reads an id, or a progress token, which has the same form.
    pub fn from_value(value: &Value) -> Option<Self> {
        // Encoders that hold every number as a double write 7 as 7.0.
        let whole = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(53);
        match value {
            Value::String(text) => Some(Self::Text(text.clone())),
            _ => value
                .as_i64()
                .or_else(|| value.as_f64().filter(whole).map(|float| float as i64))
                .map(Self::Number),
        }
    }

    /// The memory that it takes beyond its own size.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Number(_) => 0,
            Self::Text(text) => text.len(),
        }
    }

    /// The id as JSON.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Number(number) => json!(number),
            Self::Text(text) => json!(text),
        }
    }
}

impl From<i64> for Id {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_value().fmt(formatter)
    }
}

/// One JSON-RPC message. `Display` writes it as one line of JSON.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// A message that must be answered.
    Request {
        /// What the reply repeats.
        id: Id,
        /// What is asked.
        method: String,
        /// An object, or `Null` for none.
        params: Value,
    },
    /// A message that must not be answered.
    Notification {
        /// What is told.
        method: String,
        /// An object, or `Null` for none.
        params: Value,
    },
    /// The answer to a request.
    Reply {
        /// Absent only from an error about a message whose id could not be read.
        id: Option<Id>,
        /// The `result` or the `error`.
        outcome: Result<Value, RpcError>,
    },
}

/// Bytes that are not a message, and the error that they are due.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Invalid {
    /// The id, if the bytes looked like a request and had a readable one.
    pub id: Option<Id>,
    /// What is wrong.
    pub error: RpcError,
}

impl From<RpcError> for Invalid {
    fn from(error: RpcError) -> Self {
        Self { id: None, error }
    }
}

impl Invalid {
    /// The reply that a server sends.
    pub fn into_reply(self) -> Message {
        Message::Reply {
            id: self.id,
            outcome: Err(self.error),
        }
    }
}

impl Message {
    /// A request with exactly these parameters. [`Identity`](super::Identity) adds what an era demands.
    pub fn request(id: impl Into<Id>, method: &str, params: Value) -> Self {
        Self::Request {
            id: id.into(),
            method: method.to_owned(),
            params,
        }
    }

    /// A notification.
    pub fn notification(method: &str, params: Value) -> Self {
        Self::Notification {
            method: method.to_owned(),
            params,
        }
    }

    /// A reply.
    pub fn reply(id: impl Into<Id>, outcome: Result<Value, RpcError>) -> Self {
        Self::Reply {
            id: Some(id.into()),
            outcome,
        }
    }

    /// `notifications/initialized`, which ends the legacy handshake.
    pub fn initialized() -> Self {
        Self::notification("notifications/initialized", Value::Null)
    }

    /// `notifications/cancelled` for request `id`.
    pub fn cancelled(id: impl Into<Id>) -> Self {
        Self::notification(
            "notifications/cancelled",
            json!({ "requestId": id.into().to_value() }),
        )
    }

    /// The id of a request or a reply.
    pub fn id(&self) -> Option<&Id> {
        match self {
            Self::Request { id, .. } => Some(id),
            Self::Notification { .. } => None,
            Self::Reply { id, .. } => id.as_ref(),
        }
    }

    /// The method of a request or a notification.
    pub fn method(&self) -> Option<&str> {
        match self {
            Self::Request { method, .. } | Self::Notification { method, .. } => Some(method),
            Self::Reply { .. } => None,
        }
    }

    /// The parameters of a request or a notification, else `Null`.
    pub fn params(&self) -> &Value {
        match self {
            Self::Request { params, .. } | Self::Notification { params, .. } => params,
            Self::Reply { .. } => &Value::Null,
        }
    }

    /// Reads one message. A byte order mark is skipped; JSON nested 128 deep or more is refused.
    pub fn parse(bytes: &[u8]) -> Result<Self, Invalid> {
        Self::from_value(serde_json::from_str(text_of(bytes)?).map_err(not_json)?)
    }

    pub(super) fn from_value(message: Value) -> Result<Self, Invalid> {
        match message {
            Value::Object(fields)
                if fields.contains_key("result") || fields.contains_key("error") =>
            {
                Self::parse_reply(fields).map_err(|cause| RpcError::invalid_request(cause).into())
            }
            Value::Object(fields) => {
                let id = fields.get("id").and_then(Id::from_value);
                Self::parse_call(id.clone(), fields).map_err(|error| Invalid { id, error })
            }
            Value::Array(_) => {
                Err(RpcError::invalid_request("MCP has no batches: send each message alone").into())
            }
            _ => Err(RpcError::invalid_request("a message must be a JSON object").into()),
        }
    }

    fn parse_call(id: Option<Id>, mut fields: Map<String, Value>) -> Result<Self, RpcError> {
        check_version(&fields).map_err(RpcError::invalid_request)?;
        let Some(Value::String(method)) = fields.remove("method") else {
            return Err(RpcError::invalid_request("\"method\" must be a string"));
        };
        let params = fields.remove("params").unwrap_or_default();
        let well_formed = params.is_object() || params.is_null();
        match id {
            Some(id) if well_formed => Ok(Self::Request { id, method, params }),
            Some(_) => Err(RpcError::invalid_params("\"params\" must be an object")),
            None if fields.contains_key("id") => Err(RpcError::invalid_request(
                "\"id\" must be a string or a signed 64-bit integer",
            )),
            // A notification is never answered, not even to say that it is wrong.
            None => Ok(Self::Notification {
                method,
                params: if well_formed { params } else { Value::Null },
            }),
        }
    }

    fn parse_reply(mut fields: Map<String, Value>) -> Result<Self, &'static str> {
        check_version(&fields)?;
        let id = fields.get("id").and_then(Id::from_value);
        let mut take = |name| fields.remove(name).filter(|value| !value.is_null());
        let outcome = match (take("result"), take("error")) {
            (Some(_), Some(_)) => {
                return Err("a reply must not have both \"result\" and \"error\"");
            }
            (None, Some(error)) => {
                Err(RpcError::from_value(&error).ok_or("an error must have an integer \"code\"")?)
            }
            (_, None) if id.is_none() => return Err("a result must have the id of its request"),
            (result, None) => Ok(result.unwrap_or_default()),
        };
        Ok(Self::Reply { id, outcome })
    }

    /// The message as stdio carries it, newline included.
    pub fn to_line(&self) -> Vec<u8> {
        format!("{self}\n").into_bytes()
    }

    /// The message as one server-sent event.
    pub fn to_event(&self) -> Vec<u8> {
        format!("event: message\ndata: {self}\n\n").into_bytes()
    }
}

pub(super) fn text_of(bytes: &[u8]) -> Result<&str, RpcError> {
    str::from_utf8(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)).map_err(|error| {
        RpcError::new(
            code::PARSE_ERROR,
            format!("the message is not UTF-8: {error}"),
        )
    })
}

pub(super) fn not_json(error: serde_json::Error) -> RpcError {
    RpcError::new(
        code::PARSE_ERROR,
        format!("the message is not JSON: {error}"),
    )
}

fn check_version(fields: &Map<String, Value>) -> Result<(), &'static str> {
    match fields.get("jsonrpc").and_then(Value::as_str) {
        Some("2.0") => Ok(()),
        _ => Err("\"jsonrpc\" must be \"2.0\""),
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Field by field, so that a large result is not copied; `write!` also keeps `{:#}` from adding newlines.
        formatter.write_str(r#"{"jsonrpc":"2.0""#)?;
        if let Some(id) = self.id() {
            write!(formatter, r#","id":{id}"#)?;
        }
        if let Some(method) = self.method() {
            write!(formatter, r#","method":{}"#, json!(method))?;
        }
        match self {
            Self::Reply {
                outcome: Ok(result),
                ..
            } => write!(formatter, r#","result":{result}"#)?,
            Self::Reply {
                outcome: Err(error),
                ..
            } => write!(formatter, r#","error":{}"#, error.to_value())?,
            _ if self.params().is_null() => {}
            _ => write!(formatter, r#","params":{}"#, self.params())?,
        }
        formatter.write_str("}")
    }
}
