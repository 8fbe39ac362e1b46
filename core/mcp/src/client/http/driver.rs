//! Runs a client's POSTs side by side, and looks after its session.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::{Method, StatusCode};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::target::{Response, Target};
use crate::awake::sleep_awake;
use crate::client::error::ClientError;
use crate::client::link::{Command, Link, Outbox};
use crate::client::queued::{Queued, no_room, unreadable};
use crate::state::sync::{Mutex, lock};
use crate::wire::{Id, MODERN_VERSION, Message, SseDecoder, header};

/// How long a cancellation waits for a sign that its request has arrived.
const OVERTAKING: Duration = Duration::from_millis(250);
/// How long a message that nobody waits for is kept up.
const UNATTENDED: Duration = Duration::from_secs(60);
/// How many answers to the server's own requests may be under way. More are dropped.
const MOST_ANSWERS: usize = 64;

#[derive(Clone, PartialEq)]
enum Session {
    /// Before the handshake, or with a server that keeps none.
    None,
    Open(String),
    Lost,
}

struct Driver {
    target: Target,
    link: Arc<Link>,
    session: Mutex<Session>,
}

pub(super) async fn drive(
    target: Target,
    link: Arc<Link>,
    mut outbox: Outbox,
) -> Result<(), ClientError> {
    let driver = Driver {
        target,
        link,
        session: Mutex::new(Session::None),
    };
    let mut posts = FuturesUnordered::new();
    let mut requests = BTreeMap::new();
    loop {
        let command = tokio::select! {
            biased;
            command = outbox.next() => command,
            Some(id) = posts.next() => {
                Option::map(id, |id| requests.remove(&id));
                continue;
            }
        };
        match command {
            Some(Command::Send {
                message: Message::Reply { .. },
                ..
            }) if posts.len() >= requests.len() + MOST_ANSWERS => {}
            Some(Command::Send { message, sent }) => match (&message, sent) {
                (Message::Request { id, .. }, None) => {
                    let (abandon, abandoned) = oneshot::channel();
                    requests.insert(id.clone(), abandon);
                    posts.push(
                        driver
                            .request(id.clone(), message, abandoned)
                            .map(Some)
                            .boxed(),
                    );
                }
                (_, sent) => {
                    let report = |outcome| sent.map(|sent| sent.send(outcome));
                    posts.push(driver.tell(message).map(report).map(|_| None).boxed());
                }
            },
            Some(Command::Abandon { id, tell_server }) => drop(
                requests
                    .remove(&id)
                    .map(|abandon| abandon.send(tell_server)),
            ),
            None => break,
        }
    }

    let timeout = driver.link.close_timeout;
    let mut deleted = None;
    let farewell = async {
        let mut rest = pin!(posts.for_each(|_| async {}).fuse());
        // An `initialize` that is still under way may yet bring a session.
        if !matches!(*lock(&driver.session), Session::Open(_)) {
            (&mut rest).await;
        }
        let mut delete = pin!(driver.delete());
        let outcome = std::future::poll_fn(|cx| {
            let _ = rest.poll_unpin(cx);
            delete.poll_unpin(cx)
        });
        // Cancellations matter only where the session's end has not stopped its work.
        if *deleted.insert(outcome.await) != Ok(true)
            && !futures_util::future::FusedFuture::is_terminated(&*rest)
        {
            rest.await;
        }
    };
    tokio::select! {
        biased;
        () = sleep_awake(timeout) => {}
        () = farewell => {}
    }
    match deleted {
        Some(outcome) => outcome.map(drop),
        None if matches!(*lock(&driver.session), Session::Open(_)) => {
            Err(driver.link.timed_out(timeout))
        }
        None => Ok(()),
    }
}

impl Driver {
    async fn request(&self, id: Id, message: Message, abandoned: oneshot::Receiver<bool>) -> Id {
        let (begun, arrived) = (CancellationToken::new(), CancellationToken::new());
        let mut exchange = pin!(async {
            begun.cancel();
            let response = self.post(&message).await;
            arrived.cancel();
            self.read(&id, response?).await
        });
        let tell_server = tokio::select! {
            biased;
            Ok(tell_server) = abandoned => tell_server,
            outcome = &mut exchange => {
                if let Err(error) = outcome {
                    self.link.finish(&id, Err(error));
                }
                return id.clone();
            }
        };
        // The client is closing, and must learn the session's id to delete it.
        if message.method() == Some("initialize")
            && begun.is_cancelled()
            && self.link.check_open().is_err()
        {
            arrived.run_until_cancelled(exchange).await;
            return id.clone();
        }
        // A modern request is cancelled by closing its stream, which returning does.
        let legacy = self
            .link
            .version()
            .is_some_and(|version| version != MODERN_VERSION);
        if tell_server && legacy && begun.is_cancelled() {
            tokio::select! {
                biased;
                () = self.cancel(&id, &arrived) => {}
                () = async {
                    if exchange.await.is_err() {
                        std::future::pending::<()>().await;
                    }
                } => {}
            }
        }
        id.clone()
    }

    /// A cancellation has its own connection, so it can overtake its request and be ignored. If it may have, it is repeated.
    async fn cancel(&self, id: &Id, arrived: &CancellationToken) {
        let in_order = tokio::time::timeout(OVERTAKING, arrived.cancelled())
            .await
            .is_ok();
        let _ = self.tell(Message::cancelled(id.clone())).await;
        let arrives = self
            .link
            .closing
            .run_until_cancelled(tokio::time::timeout(UNATTENDED, arrived.cancelled()));
        if !in_order && matches!(arrives.await, Some(Ok(()))) {
            let _ = self.tell(Message::cancelled(id.clone())).await;
        }
    }

    async fn tell(&self, message: Message) -> Result<(), ClientError> {
        let posted = tokio::time::timeout(UNATTENDED, self.post(&message)).await;
        posted
            .map_err(|_| self.link.timed_out(UNATTENDED))?
            .map(drop)
    }

    /// Gives the response if its status is 2xx.
    async fn post(&self, message: &Message) -> Result<Response, ClientError> {
        let opens = message.method() == Some("initialize");
        let session = match lock(&self.session).clone() {
            Session::Open(id) if !opens => Some(id),
            Session::Lost if !opens => return Err(ClientError::SessionLost),
            _ => None,
        };
        let version = self.link.version().filter(|_| !opens);
        let headers = header::for_post(message, version.as_deref(), session.as_deref());
        let mut response = self
            .target
            .send(Method::POST, headers, message.to_string())
            .await?;
        if let Some(id) = session.filter(|_| response.status == StatusCode::NOT_FOUND) {
            let mut current = lock(&self.session);
            // A late 404 for an earlier session must not end its successor.
            if *current == Session::Open(id) {
                *current = Session::Lost;
                self.link.lose_session();
            }
            return Err(ClientError::SessionLost);
        }
        if !response.status.is_success() {
            let body = response.whole(&self.link).await.unwrap_or_default();
            let error = match self.link.read(body).map(|body| self.link.parse(body.text)) {
                Ok(Ok(Message::Reply { outcome, .. })) => outcome.err(),
                _ => None,
            };
            return Err(ClientError::Http {
                status: response.status.as_u16(),
                error,
            });
        }
        if opens {
            let id = response
                .headers
                .get(header::SESSION_ID)
                .and_then(|id| id.to_str().ok());
            *lock(&self.session) = id.map_or(Session::None, |id| Session::Open(id.to_owned()));
        }
        Ok(response)
    }

    /// Hands over what the response carries, up to the reply.
    async fn read(&self, id: &Id, mut response: Response) -> Result<(), ClientError> {
        let link = &self.link;
        // Gives whether that was the reply. An error with no id can only be about this request.
        let deliver = |bytes| {
            let message = link.read(bytes).map_err(unreadable)?;
            let outline = &message.outline;
            let is_reply =
                outline.method().is_none() && outline.id().is_none_or(|named| named == id);
            if is_reply {
                link.finish(id, Queued::hold(message.text, &link.budget));
            } else {
                link.receive(Ok(message));
            }
            Ok::<_, ClientError>(is_reply)
        };
        if response.is_event_stream() {
            let (mut events, mut held) =
                (SseDecoder::new(link.message_bytes), link.budget.force(0));
            while let Some(chunk) = response.chunk().await? {
                events.push(&chunk);
                held.resize(events.weight()).map_err(no_room)?;
                while let Some(event) = events.next_event() {
                    let event = event.map_err(unreadable)?;
                    if event.has_message() && deliver(event.data)? {
                        return Ok(());
                    }
                }
            }
        } else if deliver(response.whole(link).await?)? {
            return Ok(());
        }
        Err(ClientError::Transport(
            "the response ended without the reply".to_owned(),
        ))
    }

    /// Whether there was a session, and it is now gone.
    async fn delete(&self) -> Result<bool, ClientError> {
        let Session::Open(id) = lock(&self.session).clone() else {
            return Ok(false);
        };
        let mut headers = vec![(header::SESSION_ID, id)];
        headers.extend(
            self.link
                .version()
                .map(|version| (header::PROTOCOL_VERSION, version)),
        );
        match self
            .target
            .send(Method::DELETE, headers, String::new())
            .await?
            .status
        {
            StatusCode::METHOD_NOT_ALLOWED => Ok(false),
            status if status.is_success() || status == StatusCode::NOT_FOUND => Ok(true),
            status => Err(ClientError::Http {
                status: status.as_u16(),
                error: None,
            }),
        }
    }
}
