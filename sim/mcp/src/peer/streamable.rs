//! Streamable HTTP, with one connection for each exchange, so that no idle one holds a server up.

use std::error::Error;
use std::io;
use std::pin::Pin;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, LOCATION};
use http::{Method, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use lastorders_mcp::wire::{MAX_MESSAGE_BYTES, Message, SseDecoder, header};
use tokio::io::{AsyncRead, AsyncWrite};

use super::state::{Shared, State};
use crate::ledger::excerpt;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

type Connection = Pin<Box<dyn Stream>>;
pub(super) type Connecting = Pin<Box<dyn Future<Output = io::Result<Connection>> + Send>>;
pub(super) type Outgoing = http::Result<Request<Full<Bytes>>>;
type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Endpoint {
    pub(super) uri: Uri,
    pub(super) connect: Box<dyn Fn() -> Connecting + Send + Sync>,
}

impl Endpoint {
    pub(super) fn post(&self, message: &Message, state: &State) -> Outgoing {
        let headers = header::for_post(message, state.version.as_deref(), state.session.as_deref());
        let request = headers
            .into_iter()
            .fold(self.request(Method::POST), |request, (name, value)| {
                request.header(name, value)
            });
        request.body(message.to_string().into())
    }

    /// A GET or a DELETE.
    pub(super) fn bodiless(&self, method: Method, state: &State) -> Outgoing {
        let mut request = self
            .request(method)
            .header(ACCEPT, "application/json, text/event-stream");
        for (name, value) in [
            (header::SESSION_ID, &state.session),
            (header::PROTOCOL_VERSION, &state.version),
        ] {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request.body(Full::default())
    }

    fn request(&self, method: Method) -> http::request::Builder {
        let query = self
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let host = self
            .uri
            .authority()
            .map_or("localhost", |authority| authority.as_str());
        Request::builder()
            .method(method)
            .uri(format!("{}{query}", self.uri.path()))
            .header(HOST, host)
    }

    /// Carries out the exchange that the ledger holds at `index`, until it or the client ends it.
    pub(super) async fn exchange(&self, request: Outgoing, index: usize, shared: &Shared) {
        let delivered = async {
            let request = request?;
            let connection = (self.connect)().await?;
            Ok::<_, Failure>(
                round_trip(connection, request, async |response| {
                    self.read(response, index, shared).await
                })
                .await,
            )
        };
        let result = tokio::select! {
            biased;
            () = shared.until(|state| state.ledger.entries()[index].ended.is_some()) => return,
            () = shared.until(|state| state.ledger.flood().is_some()) => Ok(Err("the server flooded its output".into())),
            result = delivered => result,
        };
        shared.update(|state| {
            let entry = state.ledger.entry(index);
            entry.delivered = result.is_ok();
            match result {
                Ok(Ok(())) => entry.end("the response ended"),
                Ok(Err(error)) | Err(error) => entry.end(error),
            }
        });
    }

    async fn read(
        &self,
        response: Response<Incoming>,
        index: usize,
        shared: &Shared,
    ) -> Result<(), Failure> {
        let (head, mut body) = response.into_parts();
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        shared.update(|state| {
            let entry = state.ledger.entry(index);
            entry.status = Some(head.status.as_u16());
            if entry.method == "initialize" && entry.is_accepted() {
                state.session = text(header::SESSION_ID).map(str::to_owned);
            }
        });
        let is_stream = text(CONTENT_TYPE.as_str())
            .is_some_and(|kind| kind.to_ascii_lowercase().starts_with("text/event-stream"));
        let (mut events, mut whole) = (SseDecoder::default(), Vec::new());
        let end = loop {
            shared.until(|state| !state.paused).await;
            let bytes = match body.frame().await {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(error)) => break Err(error.into()),
                None => break Ok(()),
            };
            shared.update(|state| state.count(bytes.len()));
            if is_stream {
                events.push(&bytes);
                for answer in shared.update(|state| take_events(&mut events, index, state)) {
                    self.answer(&answer, shared).await;
                }
            } else {
                whole.extend_from_slice(&bytes);
                if whole.len() > MAX_MESSAGE_BYTES {
                    shared.update(State::too_large);
                    return Err("the response is too large".into());
                }
            }
        };
        // Ending the event that was under way, if one was, brings out what it held.
        events.push(b"\n\n");
        shared.update(|state| {
            let entry = state.ledger.entry(index);
            if !head.status.is_success() {
                let moved = text(LOCATION.as_str()).map(|place| format!("redirect to {place}"));
                entry.refusal = Some(excerpt(
                    moved.as_ref().map_or(&whole, |moved| moved.as_bytes()),
                ));
                // Refusals often carry an error under a made-up id, or none.
                if let Ok(reply @ Message::Reply { .. }) = Message::parse(&whole)
                    && reply.id() == entry.id.as_ref()
                {
                    state.ledger.received(&reply);
                }
            } else if let Some(Ok(event)) = events
                .next_event()
                .filter(|event| matches!(event, Ok(event) if event.message().is_some()))
            {
                state.ledger.torn(&event.data);
            } else if entry.id.is_some() && !whole.trim_ascii().is_empty() {
                match end {
                    Ok(()) => drop(state.receive(&whole)),
                    Err(_) => state.ledger.torn(&whole),
                }
            }
        });
        end
    }

    /// Answers a request from the server. Nothing hangs on whether that works.
    async fn answer(&self, answer: &Message, shared: &Shared) {
        if let (Ok(request), Ok(connection)) = (
            shared.read(|state| self.post(answer, state)),
            (self.connect)().await,
        ) {
            let _ = round_trip(connection, request, async |_| Ok(())).await;
        }
    }
}

/// Gives the answers that are due to the server's own requests.
fn take_events(events: &mut SseDecoder, index: usize, state: &mut State) -> Vec<Message> {
    let mut answers = Vec::new();
    while let Some(event) = events.next_event() {
        let Ok(event) = event else {
            state.too_large();
            continue;
        };
        let entry = state.ledger.entry(index);
        entry.retry = event.retry.or(entry.retry);
        if event.message().is_some() {
            answers.extend(state.receive(&event.data));
        }
    }
    answers
}

async fn round_trip(
    connection: Connection,
    request: Request<Full<Bytes>>,
    read: impl AsyncFnOnce(Response<Incoming>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let (mut sender, driver) =
        hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    let drive = async {
        // How a connection closes is left to the connector's stream, when it is dropped.
        drop(driver.without_shutdown().await);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        done = async { read(sender.send_request(request).await?).await } => done,
        never = drive => never,
    }
}
