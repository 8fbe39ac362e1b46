use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use crate::budget::Shortage;
use crate::server::call::Exchange;
use crate::server::outgoing::{Allowance, Outgoing};
use crate::wire::{Era, Id, Message, RpcError, code};

/// How often a quiet stream gets a comment, which keeps proxies from closing it and finds peers that have vanished.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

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

    pub(super) fn into_response(self, id: Option<Id>, allowance: &Arc<Allowance>) -> Response {
        let outcome = Err(self.error);
        json(self.status, allowance.reply(Message::Reply { id, outcome }))
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        let status = if shortage.is_lasting {
            StatusCode::PAYLOAD_TOO_LARGE
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        Self {
            status,
            error: shortage.into(),
        }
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

pub(super) fn reply(era: Era, reply: Outgoing) -> Response {
    let status = match reply.outcome {
        Some(Err(code)) => status_of(code, era),
        _ => None,
    };
    json(status.unwrap_or(StatusCode::OK), reply)
}

/// Some errors of the modern era have a status of their own, so the head waits for the handler's first word.
pub(super) async fn modern(mut exchange: Exchange) -> Response {
    match tokio::time::timeout(KEEP_ALIVE, exchange.next())
        .await
        .unwrap_or_default()
    {
        Some(first) if first.outcome.is_some() => reply(Era::Modern, first),
        first => event_stream(stream::iter(first).chain(exchange).map(event)),
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn json(status: StatusCode, message: Outgoing) -> Response {
    let mut response = empty(status).map(|_| Full::new(Bytes::from_owner(message)).boxed_unsync());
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

/// It counts against its budget until hyper has written it.
pub(super) fn event(message: Outgoing) -> Bytes {
    Bytes::from_owner(message.framed("event: message\ndata: ", "\n\n"))
}

pub(super) fn event_stream(events: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let frames = stream::unfold(Box::pin(events), |mut events| async move {
        let event = match tokio::time::timeout(KEEP_ALIVE, events.next()).await {
            Ok(event) => event?,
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
