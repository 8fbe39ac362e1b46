use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use crate::wire::{Era, Id, Message, RpcError, code};

/// How often a quiet stream gets a comment, which keeps proxies from closing it and finds peers that have vanished.
pub(super) const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, Infallible>>;

/// An HTTP error status, with a JSON-RPC error that names the cause.
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) error: RpcError,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self {
            status,
            error: RpcError::invalid_request(cause),
        }
    }

    pub(super) fn into_response(self, id: Option<Id>) -> Response {
        json(
            self.status,
            &Message::Reply {
                id,
                outcome: Err(self.error),
            },
        )
    }
}

impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        let status = match error.code {
            code::INTERNAL_ERROR => StatusCode::INTERNAL_SERVER_ERROR,
            code => status_of(code, Era::Legacy).unwrap_or(StatusCode::BAD_REQUEST),
        };
        Self { status, error }
    }
}

/// Errors with no status of their own are ordinary replies. A legacy client takes 404 for the end of its session.
fn status_of(code: i64, era: Era) -> Option<StatusCode> {
    match (code, era) {
        (code::STOPPING | code::BUSY, _) => Some(StatusCode::SERVICE_UNAVAILABLE),
        (code::NO_SESSION, _) | (code::METHOD_NOT_FOUND, Era::Modern) => {
            Some(StatusCode::NOT_FOUND)
        }
        (
            code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION,
            Era::Modern,
        ) => Some(StatusCode::BAD_REQUEST),
        _ => None,
    }
}

pub(super) fn reply(era: Era, reply: &Message) -> Response {
    let status = match reply {
        Message::Reply {
            outcome: Err(error),
            ..
        } => status_of(error.code, era),
        _ => None,
    };
    json(status.unwrap_or(StatusCode::OK), reply)
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn json(status: StatusCode, message: &Message) -> Response {
    let mut response = empty(status).map(|_| Full::from(message.to_string()).boxed_unsync());
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response
            .headers_mut()
            .insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

pub(super) fn event_stream(events: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let frames = stream::unfold(Box::pin(events), |mut events| async move {
        let event = match tokio::time::timeout(KEEP_ALIVE, events.next()).await {
            Ok(event) => Bytes::from(event?),
            Err(_) => Bytes::from_static(b":\n\n"),
        };
        Some((Ok(Frame::data(event)), events))
    });
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    for (name, value) in [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
