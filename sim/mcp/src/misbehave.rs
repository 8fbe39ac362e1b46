//! Peers that try to hold a server up. None may keep it from stopping in time.
//!
//! Each method writes its bytes and returns. The harm is in what follows: keep the stream open, and never read it.

use std::io;

use http::Uri;
use lastorders_mcp::wire::{Era, Id, Message, header};
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::peer::identity;

/// A reply repeats its request's id, so a few long ids fill the buffers of any server's output: 64 KiB at each end.
const LONG_ID_BYTES: usize = 48 << 10;
const LONG_IDS: usize = 3;

/// What a peer does in place of talking properly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misbehaviour {
    /// It connects, and sends nothing.
    Silent,
    /// It sends the first few bytes of a request: on HTTP, part of the head.
    StopsEarly,
    /// It sends all of a request but the last few bytes: on HTTP, part of the body.
    StopsLate,
    /// It asks for 144 KiB of replies, so that the server's writes block.
    NeverReads,
}

impl Misbehaviour {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Silent,
        Self::StopsEarly,
        Self::StopsLate,
        Self::NeverReads,
    ];

    /// Misbehaves on a server's stdin. It waits for as long as the server does not read.
    pub async fn on_stdio(self, input: &mut (impl AsyncWrite + Unpin), era: Era) -> io::Result<()> {
        let mut messages = vec![greeting(era, 0.into())];
        messages.extend((era == Era::Legacy).then(Message::initialized));
        let list = |id| identity().request(era, id, "tools/list", Value::Null);
        messages.extend(self.ids().map(list));
        self.send(input, messages.iter().flat_map(Message::to_line).collect())
            .await
    }

    /// Misbehaves on a new HTTP connection. `uri` gives the path and `Host`.
    pub async fn on_http(
        self,
        connection: &mut (impl AsyncWrite + Unpin),
        uri: &Uri,
        era: Era,
    ) -> io::Result<()> {
        let requests = self.ids().map(|id| post(uri, &greeting(era, id)));
        self.send(connection, requests.collect::<String>().into())
            .await
    }

    fn ids(self) -> impl Iterator<Item = Id> {
        let (count, length) = match self {
            Self::NeverReads => (LONG_IDS, LONG_ID_BYTES),
            _ => (1, 1),
        };
        (0..count).map(move |number| number.to_string().repeat(length).as_str().into())
    }

    async fn send(self, stream: &mut (impl AsyncWrite + Unpin), bytes: Vec<u8>) -> io::Result<()> {
        let length = match self {
            Self::Silent => 0,
            Self::StopsEarly => 10,
            Self::StopsLate => bytes.len() - 10,
            Self::NeverReads => bytes.len(),
        };
        stream.write_all(&bytes[..length]).await?;
        stream.flush().await
    }
}

fn greeting(era: Era, id: Id) -> Message {
    match era {
        Era::Legacy => identity().initialize(id),
        Era::Modern => identity().discover(id),
    }
}

fn post(uri: &Uri, message: &Message) -> String {
    let host = uri.authority().map_or("localhost", |host| host.as_str());
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let mut head = format!("POST {target} HTTP/1.1\r\nhost: {host}\r\n");
    for (name, value) in header::for_post(message, None, None) {
        head += &format!("{name}: {value}\r\n");
    }
    let body = message.to_string();
    format!("{head}content-length: {}\r\n\r\n{body}", body.len())
}
