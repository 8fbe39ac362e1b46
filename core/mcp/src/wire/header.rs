//! The headers of Streamable HTTP, in lower case.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::{MODERN_VERSION, Message, meta};

/// Names a legacy session.
pub const SESSION_ID: &str = "mcp-session-id";
/// Names the protocol revision.
pub const PROTOCOL_VERSION: &str = "mcp-protocol-version";
/// Repeats a modern request's method.
pub const METHOD: &str = "mcp-method";
/// Repeats the name of the tool, prompt, resource or task that a modern request is about.
pub const NAME: &str = "mcp-name";

/// The headers that a POST of `message` needs, but for `host` and `content-length`.
///
/// `version` is the revision in use, or `None` before the legacy handshake; a modern request's own `_meta` overrides it.
pub fn for_post(
    message: &Message,
    version: Option<&str>,
    session: Option<&str>,
) -> Vec<(&'static str, String)> {
    let own_version = message.params()["_meta"][meta::VERSION].as_str();
    let modern = own_version.is_some() || version == Some(MODERN_VERSION);
    let method = message.method().filter(|_| modern);
    let name = method.and_then(|method| name_of(method, message.params()));
    [
        ("content-type", Some("application/json")),
        ("accept", Some("application/json, text/event-stream")),
        (PROTOCOL_VERSION, own_version.or(version)),
        (SESSION_ID, session),
        (METHOD, method),
        (NAME, name.map(encode).as_deref()),
    ]
    .into_iter()
    .filter_map(|(header, value)| Some((header, value?.to_owned())))
    .collect()
}

/// What [`NAME`] must repeat.
pub(crate) fn name_of<'a>(method: &str, params: &'a Value) -> Option<&'a str> {
    match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params["taskId"].as_str(),
        _ => None,
    }
}

/// Writes text as a header's value: as it is if that is safe, else as `=?base64?..?=`.
pub fn encode(text: &str) -> String {
    let printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if printable && text.trim() == text && !text.starts_with("=?") {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", STANDARD.encode(text))
    }
}

/// Undoes [`encode`]. It gives `None` for bad Base64 or UTF-8.
pub fn decode(value: &str) -> Option<String> {
    match value
        .strip_prefix("=?base64?")
        .and_then(|rest| rest.strip_suffix("?="))
    {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}
