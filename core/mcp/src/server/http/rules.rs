//! What a request's head must say. Nothing here does I/O.

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::options::HttpOptions;
use super::response::Refusal;
use crate::wire::{LEGACY_VERSIONS, RpcError, code, excerpt, header};

/// A header's value. One that is repeated, or is not ASCII, reads as empty, which no rule accepts.
pub(super) fn value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let first = values.next()?;
    Some(
        first
            .to_str()
            .ok()
            .filter(|_| values.next().is_none())
            .unwrap_or_default(),
    )
}

pub(super) fn check_address(options: &HttpOptions, head: &Parts) -> Result<(), Refusal> {
    let forbidden = |name, value: &str| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            format!("the {name} {value:?} is not allowed here"),
        )
    };
    let host = value(&head.headers, "host")
        .ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, "the Host header is missing"))?;
    let target = head.uri.authority().map(http::uri::Authority::as_str);
    if let Some(host) = [Some(host), target]
        .into_iter()
        .flatten()
        .find(|host| !options.allows_host(host))
    {
        return Err(forbidden("Host", host));
    }
    if let Some(origin) =
        value(&head.headers, "origin").filter(|origin| !options.allows_origin(origin))
    {
        return Err(forbidden("Origin", origin));
    }
    if head.uri.path().trim_end_matches('/') != options.path.trim_end_matches('/') {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("the MCP endpoint is {}", options.path),
        ));
    }
    Ok(())
}

fn media_type(text: &str) -> String {
    text.split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

pub(super) fn check_accept(headers: &HeaderMap, needed: &[&str]) -> Result<(), Refusal> {
    let listed = headers
        .get_all("accept")
        .iter()
        .flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let ranges: Vec<_> = listed.map(media_type).collect();
    let covers = |range: &str, kind: &str| {
        range == kind
            || range == "*/*"
            || range
                .strip_suffix("/*")
                .is_some_and(|family| kind.split('/').next() == Some(family))
    };
    if ranges.is_empty()
        || needed
            .iter()
            .all(|kind| ranges.iter().any(|range| covers(range, kind)))
    {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::NOT_ACCEPTABLE,
        format!("the Accept header must list {}", needed.join(" and ")),
    ))
}

pub(super) fn check_content_type(headers: &HeaderMap) -> Result<(), Refusal> {
    match value(headers, "content-type").map(media_type).as_deref() {
        Some("application/json") => Ok(()),
        _ => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "the Content-Type header must be application/json",
        )),
    }
}

/// The session that a legacy request names.
pub(super) fn session_id(headers: &HeaderMap) -> Result<&str, Refusal> {
    let missing = || {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            "the Mcp-Session-Id header is missing: send initialize first",
        )
    };
    value(headers, header::SESSION_ID).ok_or_else(missing)
}

pub(super) fn check_legacy_version(headers: &HeaderMap) -> Result<(), Refusal> {
    match value(headers, header::PROTOCOL_VERSION) {
        // The revision to assume when the header is absent, which some clients therefore send.
        None | Some("2025-03-26") => Ok(()),
        Some(version) if LEGACY_VERSIONS.contains(&version) => Ok(()),
        Some(version) => Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!(
                "the MCP-Protocol-Version header is {version:?}, but a session uses one of {LEGACY_VERSIONS:?}"
            ),
        )),
    }
}

/// Checks that a modern request's headers repeat its body.
pub(super) fn check_mirrored(
    headers: &HeaderMap,
    version: &str,
    method: &str,
    params: &Value,
) -> Result<(), RpcError> {
    let plain = |name| value(headers, name).map(str::to_owned);
    let mirrored = [
        (
            header::PROTOCOL_VERSION,
            Some(version),
            plain(header::PROTOCOL_VERSION),
        ),
        (header::METHOD, Some(method), plain(header::METHOD)),
        (
            header::NAME,
            header::name_of(method, params),
            value(headers, header::NAME).and_then(header::decode),
        ),
    ];
    for (name, in_body, in_header) in mirrored {
        if let Some(expected) = in_body.filter(|_| in_body != in_header.as_deref()) {
            return Err(RpcError::new(
                code::HEADER_MISMATCH,
                format!(
                    "the {name} header must be {:?}, as in the body",
                    excerpt(expected)
                ),
            ));
        }
    }
    Ok(())
}
