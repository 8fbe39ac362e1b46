//! One HTTP request on a connection of its own, with no task.

use std::error::Error;
use std::io;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Fuse};
use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderMap, Method, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::client::error::ClientError;
use crate::client::link::Link;
use crate::client::queued::no_room;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Connector = Box<dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync>;
type Connection = Fuse<BoxFuture<'static, ()>>;

pub(super) fn parse(url: &str) -> Result<Uri, ClientError> {
    let usable = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri
                .authority()
                .is_some_and(|host| !host.as_str().contains('@'))
    };
    let unusable = || {
        ClientError::Transport(format!(
            "{url:?} is not a URL like http://localhost:8000/mcp"
        ))
    };
    url.trim().parse().ok().filter(usable).ok_or_else(unusable)
}

pub(super) struct Target {
    host: String,
    path: String,
    connect: Connector,
}

/// Dropping it closes its connection.
pub(super) struct Response {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    body: Incoming,
    connection: Connection,
}

impl Target {
    pub(super) fn new<F, S>(
        url: &str,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Self, ClientError>
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let uri = parse(url)?;
        Ok(Self {
            host: uri.authority().map(ToString::to_string).unwrap_or_default(),
            path: uri.query().map_or_else(
                || uri.path().to_owned(),
                |query| format!("{}?{query}", uri.path()),
            ),
            connect: Box::new(move || {
                connect()
                    .map_ok(|stream| Box::new(stream) as Box<dyn Stream>)
                    .boxed()
            }),
        })
    }

    pub(super) async fn send(
        &self,
        method: Method,
        headers: Vec<(&'static str, String)>,
        body: String,
    ) -> Result<Response, ClientError> {
        let mut request = http::Request::builder()
            .method(method)
            .uri(&self.path)
            .header("host", &self.host);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let request = request
            .body(Full::<Bytes>::from(body))
            .map_err(|error| failed("the request cannot be sent", &error))?;
        let stream = (self.connect)()
            .await
            .map_err(|error| failed(&format!("cannot connect to {}", self.host), &error))?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(broken)?;
        // Its errors reach the response or the body.
        let mut connection = connection.map(drop).boxed().fuse();
        let (head, body) = alongside(&mut connection, sender.send_request(request))
            .await
            .map_err(broken)?
            .into_parts();
        Ok(Response {
            status: head.status,
            headers: head.headers,
            body,
            connection,
        })
    }
}

impl Response {
    pub(super) fn is_event_stream(&self) -> bool {
        let kind = self
            .headers
            .get("content-type")
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        kind.to_ascii_lowercase().starts_with("text/event-stream")
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, ClientError> {
        let frame = alongside(&mut self.connection, self.body.frame())
            .await
            .transpose()
            .map_err(broken)?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub(super) async fn whole(&mut self, link: &Link) -> Result<Vec<u8>, ClientError> {
        let limit = link.message_bytes;
        let (mut bytes, mut held) = (Vec::new(), link.budget.force(0));
        while let Some(chunk) = self.chunk().await? {
            if bytes.len() + chunk.len() > limit {
                return Err(ClientError::Protocol(format!(
                    "the reply is over the limit of {limit} bytes"
                )));
            }
            held.extend(&mut bytes, &chunk, limit).map_err(no_room)?;
        }
        Ok(bytes)
    }
}

async fn alongside<T>(connection: &mut Connection, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    std::future::poll_fn(|cx| {
        let _ = connection.poll_unpin(cx);
        work.poll_unpin(cx)
    })
    .await
}

fn broken(error: hyper::Error) -> ClientError {
    failed("the HTTP exchange failed", &error)
}

fn failed(what: &str, error: &(dyn Error + 'static)) -> ClientError {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    ClientError::Transport(causes.fold(what.to_owned(), |text, cause| format!("{text}: {cause}")))
}
