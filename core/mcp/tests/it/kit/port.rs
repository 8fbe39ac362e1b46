//! A peer that speaks HTTP by hand.

use std::io;
use std::sync::{Arc, Mutex};

use lastorders_mcp::wire::{Identity, Message, SseDecoder, header};
use lastorders_mcp::{ClientBuilder, Era, HttpOptions, Server};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;

use super::{PIPE_BYTES, Running, me};

/// The head of a keep-alive POST, and its body.
pub(crate) fn keep_alive_post(message: &Message) -> Vec<u8> {
    let head: String = header::for_post(message, None, None)
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let body = message.to_string();
    format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n{head}\r\n{body}",
        body.len()
    )
    .into_bytes()
}

pub(crate) type Backlog = mpsc::UnboundedReceiver<DuplexStream>;

/// The client's side of an in-memory listener.
#[derive(Clone)]
pub(crate) struct Port(Arc<Mutex<mpsc::UnboundedSender<DuplexStream>>>);

pub(crate) type Headers = Vec<(&'static str, String)>;

impl Port {
    pub(crate) fn new() -> (Self, Backlog) {
        let (port, backlog) = mpsc::unbounded_channel();
        (Self(Arc::new(Mutex::new(port))), backlog)
    }

    pub(crate) fn serve(server: Server, options: HttpOptions) -> (Running, Self) {
        let (port, backlog) = Self::new();
        (
            Running::start(|stop| server.serve_http(backlog, options, stop.cancelled_owned())),
            port,
        )
    }

    pub(crate) fn open(server: Server) -> (Running, Self) {
        Self::serve(server, HttpOptions::default())
    }

    pub(crate) fn connect(&self) -> io::Result<DuplexStream> {
        let (near, far) = duplex(PIPE_BYTES);
        // A stream sent just as the receiver goes stays open in the channel, and so does any sent behind it.
        let port = self.0.lock().unwrap();
        if port.send(far).is_err() || port.is_closed() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        Ok(near)
    }

    pub(crate) async fn client(
        &self,
        builder: ClientBuilder,
    ) -> Result<lastorders_mcp::Client, lastorders_mcp::ClientError> {
        let port = self.clone();
        builder
            .connect_http("http://localhost/mcp", move || {
                std::future::ready(port.connect())
            })
            .await
    }

    /// HTTP/1.0, so that the response runs to the end of the connection with no chunks to undo.
    pub(crate) async fn send(&self, target: &str, mut headers: Headers, body: &str) -> Pending {
        for (name, value) in [
            ("host", "localhost:80".to_owned()),
            ("content-length", body.len().to_string()),
        ] {
            if !headers.iter().any(|(given, _)| *given == name) {
                headers.push((name, value));
            }
        }
        let head: String = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let mut stream = self.connect().unwrap();
        stream
            .write_all(format!("{target} HTTP/1.0\r\n{head}\r\n{body}").as_bytes())
            .await
            .unwrap();
        Pending(stream)
    }

    pub(crate) async fn post(&self, session: Option<&str>, message: Message) -> Pending {
        self.send(
            "POST /mcp",
            header::for_post(&message, None, session),
            &message.to_string(),
        )
        .await
    }

    pub(crate) async fn on_session(&self, method: &str, session: &str) -> Pending {
        self.send(
            &format!("{method} /mcp"),
            vec![(header::SESSION_ID, session.to_owned())],
            "",
        )
        .await
    }

    pub(crate) async fn session(&self) -> String {
        self.session_of(me()).await
    }

    pub(crate) async fn session_of(&self, client: Identity) -> String {
        let response = self.post(None, client.initialize(0)).await.whole().await;
        let line = response
            .head
            .lines()
            .find_map(|line| line.strip_prefix("mcp-session-id: "));
        line.expect("a session id").to_owned()
    }

    pub(crate) async fn session_for(&self, era: Era) -> Option<String> {
        if era == Era::Legacy {
            Some(self.session().await)
        } else {
            None
        }
    }
}

pub(crate) struct Pending(pub(crate) DuplexStream);

pub(crate) struct Response {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Pending {
    pub(crate) async fn whole(mut self) -> Response {
        let mut all = String::new();
        self.0.read_to_string(&mut all).await.unwrap();
        let (head, body) = all.split_once("\r\n\r\n").expect("a response");
        Response {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    pub(crate) async fn status(self) -> u16 {
        self.whole().await.status
    }

    pub(crate) async fn reply(self) -> Message {
        self.whole().await.messages().pop().expect("a reply")
    }
}

impl Response {
    pub(crate) fn messages(&self) -> Vec<Message> {
        if !self.head.contains("text/event-stream") {
            return vec![Message::parse(self.body.as_bytes()).unwrap()];
        }
        let mut events = SseDecoder::default();
        events.push(self.body.as_bytes());
        assert!(!events.is_mid_event(), "a torn event");
        std::iter::from_fn(|| events.next_message())
            .map(Result::unwrap)
            .collect()
    }
}

/// The status that a ping in this session gets.
pub(crate) async fn ping(port: &Port, session: &str) -> u16 {
    port.post(Some(session), Message::request("ping", "ping", Value::Null))
        .await
        .status()
        .await
}
