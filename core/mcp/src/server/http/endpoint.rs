//! From one HTTP request to its response.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use serde_json::Value;

use super::options::HttpOptions;
use super::response::{self, KEEP_ALIVE, Refusal, Response};
use super::rules;
use super::session::{Session, Table};
use crate::server::call::{Peer, Request};
use crate::server::engine::{Answer, Engine, announcements};
use crate::server::route;
use crate::wire::{Era, Id, Message, RpcError, header};

/// Ends a GET stream, and tells the client when to come back.
const RETRY_HINT: &[u8] = b"retry: 1000\n\n";

/// What a connection's closing needs to know of its latest request.
#[derive(Default)]
pub(super) struct Traffic {
    /// It was a call that is due a reply, rather than a standing stream.
    pub(super) owes_reply: AtomicBool,
    /// It was answered with some of its body unread.
    pub(super) unread_body: AtomicBool,
}

pub(super) struct Endpoint {
    pub(super) engine: Engine,
    options: HttpOptions,
    sessions: Table,
}

impl Endpoint {
    pub(super) fn new(engine: Engine, options: HttpOptions) -> Self {
        Self {
            engine,
            options,
            sessions: Table::new(),
        }
    }

    pub(super) async fn respond(
        &self,
        request: http::Request<Incoming>,
        traffic: &Traffic,
    ) -> Response {
        let (head, body) = request.into_parts();
        traffic.owes_reply.store(false, Relaxed);
        traffic.unread_body.store(!body.is_end_stream(), Relaxed);
        let has_sessions = self.engine.description.only != Some(Era::Modern);
        let response = async {
            rules::check_address(&self.options, &head)?;
            match head.method {
                Method::POST => self.post(&head.headers, body, traffic).await,
                Method::GET if has_sessions => self.get(&head.headers),
                Method::DELETE if has_sessions => {
                    self.sessions
                        .delete(rules::session_id(&head.headers)?)
                        .await?;
                    Ok(response::empty(StatusCode::OK))
                }
                _ => {
                    let refusal = Refusal::new(
                        StatusCode::METHOD_NOT_ALLOWED,
                        format!("{} is not served here", head.method),
                    );
                    let mut response = refusal.into_response(None);
                    let allowed = if has_sessions {
                        "GET, POST, DELETE"
                    } else {
                        "POST"
                    };
                    response
                        .headers_mut()
                        .insert("allow", HeaderValue::from_static(allowed));
                    Ok(response)
                }
            }
        };
        response
            .await
            .unwrap_or_else(|refusal: Refusal| refusal.into_response(None))
    }

    fn get(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        rules::check_accept(headers, &["text/event-stream"])?;
        let (session, pass) = self.sessions.enter(rules::session_id(headers)?)?;
        rules::check_legacy_version(headers)?;
        if session.peer.scope.is_closed() {
            return Err(self.engine.refusal().into());
        }
        let changes = announcements(session.changes.clone(), session.peer.scope.clone())
            .map(|change| change.to_event());
        let end = stream::once(async move {
            drop(pass);
            RETRY_HINT.to_vec()
        });
        Ok(response::event_stream(changes.chain(end)))
    }

    async fn post(
        &self,
        headers: &HeaderMap,
        body: Incoming,
        traffic: &Traffic,
    ) -> Result<Response, Refusal> {
        rules::check_content_type(headers)?;
        rules::check_accept(headers, &["application/json", "text/event-stream"])?;
        let bytes = self.read(body).await?;
        traffic.unread_body.store(false, Relaxed);
        let message = match Message::parse(&bytes) {
            Ok(message) => message,
            Err(invalid) => return Ok(Refusal::from(invalid.error).into_response(invalid.id)),
        };
        drop(bytes);
        let announced = rules::value(headers, header::PROTOCOL_VERSION)
            .filter(|_| !headers.contains_key(header::SESSION_ID));
        let era = self.engine.description.era_of(
            message.method().unwrap_or_default(),
            message.params(),
            announced,
        );
        let Message::Request { id, method, params } = message else {
            if era == Era::Legacy {
                let (session, _pass) = self.sessions.enter(rules::session_id(headers)?)?;
                rules::check_legacy_version(headers)?;
                session
                    .peer
                    .notified(message.method().unwrap_or_default(), message.params());
            }
            return Ok(response::empty(StatusCode::ACCEPTED));
        };
        traffic
            .owes_reply
            .store(method != "subscriptions/listen", Relaxed);
        let response = match era {
            Era::Modern => self.modern(headers, id.clone(), method, params).await,
            Era::Legacy => self.legacy(headers, id.clone(), method, params),
        };
        Ok(response.unwrap_or_else(|refusal| refusal.into_response(Some(id))))
    }

    async fn read(&self, body: Incoming) -> Result<bytes::Bytes, Refusal> {
        let limits = &self.engine.services.limits;
        let too_large = || Refusal {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            error: RpcError::too_large(limits.message_bytes),
        };
        if body.size_hint().lower() > limits.message_bytes as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(
            limits.read_timeout,
            Limited::new(body, limits.message_bytes).collect(),
        )
        .await
        {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("the body is broken: {error}"),
            )),
            Err(_) => Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {:?}", limits.read_timeout),
            )),
        }
    }

    async fn modern(
        &self,
        headers: &HeaderMap,
        id: Id,
        method: String,
        params: Value,
    ) -> Result<Response, Refusal> {
        rules::check_mirrored(
            headers,
            route::requested_version(&method, &params)?,
            &method,
            &params,
        )?;
        let peer = Peer::new(self.engine.services.root.clone());
        let request = Request::new(Era::Modern, &peer, id, method, params)?;
        let mut exchange = match self.engine.answer(&peer, request) {
            Answer::Now(reply) => return Ok(response::reply(Era::Modern, &reply)),
            Answer::Later(exchange) => exchange,
        };
        // Some errors have a status of their own, so the head waits for the handler's first word.
        Ok(
            match tokio::time::timeout(KEEP_ALIVE, exchange.next())
                .await
                .unwrap_or_default()
            {
                Some(reply @ Message::Reply { .. }) => response::reply(Era::Modern, &reply),
                first => response::event_stream(
                    stream::iter(first)
                        .chain(exchange)
                        .map(|message| message.to_event()),
                ),
            },
        )
    }

    fn legacy(
        &self,
        headers: &HeaderMap,
        id: Id,
        method: String,
        params: Value,
    ) -> Result<Response, Refusal> {
        let (session, pass) = if method == "initialize" && !headers.contains_key(header::SESSION_ID)
        {
            (Session::new(&self.engine)?, None)
        } else {
            let (session, pass) = self.sessions.enter(rules::session_id(headers)?)?;
            rules::check_legacy_version(headers)?;
            (session, Some(Box::new(pass) as Box<dyn Send + Sync>))
        };
        let is_new = pass.is_none();
        let mut request = Request::new(Era::Legacy, &session.peer, id, method, params)?;
        request.session = pass;
        match self.engine.answer(&session.peer, request) {
            Answer::Now(reply) => {
                let mut response = response::reply(Era::Legacy, &reply);
                if is_new && session.peer.handshake.get().is_some() {
                    let id = self.sessions.open(&self.engine, &session)?;
                    response.headers_mut().insert(
                        header::SESSION_ID,
                        id.try_into().expect("ids are URL-safe Base64"),
                    );
                }
                Ok(response)
            }
            Answer::Later(mut exchange) => {
                // In this era a disconnect is not a cancellation.
                exchange.detached = true;
                Ok(response::event_stream(
                    exchange.map(|message| message.to_event()),
                ))
            }
        }
    }
}
