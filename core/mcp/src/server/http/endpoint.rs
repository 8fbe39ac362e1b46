//! From one HTTP request to its response.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::options::HttpOptions;
use super::response::{self, Refusal, Response};
use super::rules;
use super::session::{Pass, Session, Table};
use crate::server::call::Peer;
use crate::server::engine::{Answer, Engine, announcements};
use crate::server::outgoing::Allowance;
use crate::server::request::{Arrival, Request};
use crate::server::route;
use crate::wire::{Era, Message, RpcError, Unparsed, header};

/// Ends a GET stream, and tells the client when to come back.
const RETRY_HINT: &[u8] = b"retry: 1000\n\n";

/// A connection's allowance, and what its closing needs to know of its latest request.
pub(super) struct Traffic {
    allowance: Arc<Allowance>,
    /// It was a call that is due a reply, rather than a standing stream.
    pub(super) owes_reply: AtomicBool,
    /// It was answered with some of its body unread.
    pub(super) unread_body: AtomicBool,
    /// The end of the input gives it up: it is a GET stream, or a modern call, which a disconnect must cancel.
    pub(super) ends_with_input: AtomicBool,
}

impl Traffic {
    pub(super) fn new(engine: &Engine) -> Self {
        Self {
            allowance: engine.allowance(),
            owes_reply: AtomicBool::new(false),
            unread_body: AtomicBool::new(false),
            ends_with_input: AtomicBool::new(false),
        }
    }
}

pub(super) struct Endpoint {
    pub(super) engine: Engine,
    options: HttpOptions,
    sessions: Table,
}

impl Endpoint {
    pub(super) fn new(engine: Engine, options: HttpOptions) -> Self {
        Self {
            sessions: Table::new(&engine.budget),
            engine,
            options,
        }
    }

    pub(super) async fn respond(
        &self,
        request: http::Request<Incoming>,
        traffic: &Traffic,
    ) -> Response {
        let (head, body) = request.into_parts();
        traffic.owes_reply.store(false, Relaxed);
        traffic.ends_with_input.store(false, Relaxed);
        traffic.unread_body.store(!body.is_end_stream(), Relaxed);
        let has_sessions = self.engine.description.only != Some(Era::Modern);
        let response = async {
            rules::check_address(&self.options, &head)?;
            match head.method {
                Method::POST => self.post(&head.headers, body, traffic).await,
                Method::GET if has_sessions => self.get(&head.headers, traffic),
                Method::DELETE if has_sessions => self.delete(&head.headers).await,
                _ => {
                    let refusal = Refusal::new(
                        StatusCode::METHOD_NOT_ALLOWED,
                        format!("{} is not served here", head.method),
                    );
                    let mut response = refusal.into_response(None, &traffic.allowance);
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
            .unwrap_or_else(|refusal: Refusal| refusal.into_response(None, &traffic.allowance))
    }

    /// The session that a legacy request names, if its version is right too.
    fn enter(&self, headers: &HeaderMap) -> Result<(Arc<Session>, Pass), Refusal> {
        let entered = self.sessions.enter(rules::session_id(headers)?)?;
        rules::check_legacy_version(headers)?;
        Ok(entered)
    }

    async fn delete(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        self.enter(headers)?;
        self.sessions.delete(rules::session_id(headers)?).await?;
        Ok(response::empty(StatusCode::OK))
    }

    fn get(&self, headers: &HeaderMap, traffic: &Traffic) -> Result<Response, Refusal> {
        rules::check_accept(headers, &["text/event-stream"])?;
        let (session, pass) = self.enter(headers)?;
        if session.peer.scope.is_closed() {
            return Err(self.engine.refusal().into());
        }
        traffic.ends_with_input.store(true, Relaxed);
        let changes = announcements(session.changes.clone(), session.peer.scope.clone())
            .map(|change| change.to_event().into());
        let end = stream::once(async move {
            drop(pass);
            Bytes::from_static(RETRY_HINT)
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
        let allowance = &traffic.allowance;
        // A session is in use while its body arrives, and must not give way to that very body.
        let _pass = rules::session_id(headers).map(|id| self.sessions.enter(id));
        self.engine.make_room();
        let patience = self.engine.services.limits.read_timeout;
        let too_slow = |_| {
            Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body took over {patience:?}"),
            )
        };
        let bytes = tokio::time::timeout(patience, self.read(body, allowance))
            .await
            .map_err(too_slow)??;
        traffic.unread_body.store(false, Relaxed);
        let Unparsed { outline, text } = match Unparsed::read(bytes, usize::MAX) {
            Ok(message) => message,
            Err(invalid) => {
                return Ok(Refusal::from(invalid.error).into_response(invalid.id, allowance));
            }
        };
        let announced = rules::value(headers, header::PROTOCOL_VERSION)
            .filter(|_| !headers.contains_key(header::SESSION_ID));
        let (method, params) = (outline.method().unwrap_or_default(), outline.params());
        let era = self.engine.description.era_of(method, params, announced);
        let Message::Request {
            id,
            method,
            params: outline,
        } = outline
        else {
            if era == Era::Legacy {
                self.enter(headers)?.0.peer.notified(method, params);
            }
            return Ok(response::empty(StatusCode::ACCEPTED));
        };
        traffic
            .owes_reply
            .store(method != "subscriptions/listen", Relaxed);
        let arrival = Arrival {
            id: id.clone(),
            method,
            outline,
            text,
        };
        let response = match era {
            Era::Legacy => self.legacy(headers, arrival, allowance),
            Era::Modern => match self.modern(headers, arrival, allowance) {
                Ok(Answer::Now(reply)) => Ok(response::reply(era, reply)),
                Ok(Answer::Later(exchange)) => {
                    // No budget counts this copy, so it must not last through the call.
                    drop(id);
                    traffic.ends_with_input.store(true, Relaxed);
                    return Ok(response::modern(exchange).await);
                }
                Err(refusal) => Err(refusal),
            },
        };
        Ok(response.unwrap_or_else(|refusal| refusal.into_response(Some(id), allowance)))
    }

    /// The body counts as it arrives, so a length that is only declared takes nothing from other clients.
    async fn read(&self, mut body: Incoming, allowance: &Allowance) -> Result<Vec<u8>, Refusal> {
        let limit = self.engine.services.limits.message_bytes;
        let too_large = || Refusal {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            error: RpcError::too_large(limit),
        };
        let most = match body.size_hint().exact() {
            Some(declared) if declared > limit as u64 => return Err(too_large()),
            Some(declared) => declared as usize,
            None => limit,
        };
        let (mut bytes, mut held) = (Vec::new(), allowance.budget.force(0));
        while let Some(frame) = body.frame().await {
            let broken = |error| {
                Refusal::new(
                    StatusCode::BAD_REQUEST,
                    format!("the body is broken: {error}"),
                )
            };
            let chunk = frame.map_err(broken)?.into_data().unwrap_or_default();
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            held.extend(&mut bytes, &chunk, most)?;
        }
        Ok(bytes)
    }

    fn modern(
        &self,
        headers: &HeaderMap,
        arrival: Arrival,
        allowance: &Arc<Allowance>,
    ) -> Result<Answer, Refusal> {
        let Arrival {
            method, outline, ..
        } = &arrival;
        rules::check_mirrored(
            headers,
            route::requested_version(method, outline)?,
            method,
            outline,
        )?;
        let peer = Peer::new(self.engine.services.root.clone());
        let request =
            Request::new::<Refusal>(Era::Modern, &self.engine, &peer, allowance, arrival)?;
        Ok(self.engine.answer(&peer, request))
    }

    fn legacy(
        &self,
        headers: &HeaderMap,
        arrival: Arrival,
        allowance: &Arc<Allowance>,
    ) -> Result<Response, Refusal> {
        let (session, pass) =
            if arrival.method == "initialize" && !headers.contains_key(header::SESSION_ID) {
                (Session::new(&self.engine)?, None)
            } else {
                let (session, pass) = self.enter(headers)?;
                (session, Some(Box::new(pass) as Box<dyn Send + Sync>))
            };
        let is_new = pass.is_none();
        let mut request =
            Request::new::<Refusal>(Era::Legacy, &self.engine, &session.peer, allowance, arrival)?;
        request.session = pass;
        match self.engine.answer(&session.peer, request) {
            Answer::Now(reply) => {
                let mut response = response::reply(Era::Legacy, reply);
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
                Ok(response::event_stream(exchange.map(response::event)))
            }
        }
    }
}
