//! The record of what became of each request. It does no I/O, so any client can keep one.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use lastorders_mcp::wire::{Id, Message, RpcError, meta};
use serde_json::Value;
use tokio::time::Instant;

/// The most messages that one ledger takes before it calls the server's output a flood.
pub const MAX_MESSAGES: usize = 100_000;
/// The same, for lines that are not messages.
pub const MAX_STRAY_LINES: usize = 10_000;
const KEPT_FAULTS: usize = 16;
const EXCERPT_BYTES: usize = 300;

/// Everything that one client sent, and what came back.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    by_id: BTreeMap<Id, usize>,
    faults: Vec<Fault>,
    messages: usize,
    stray_lines: usize,
    flood: Option<String>,
}

/// One message sent, or one HTTP GET or DELETE.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Only a request has one.
    pub id: Option<Id>,
    /// The JSON-RPC method, or else `GET` or `DELETE`.
    pub method: String,
    /// When the client sent it.
    pub sent: Instant,
    /// False if the connection or the write failed, so that the server cannot have seen it.
    pub delivered: bool,
    /// The HTTP status.
    pub status: Option<u16>,
    /// For a status other than 2xx, the start of the body, or where it redirects to.
    pub refusal: Option<String>,
    /// The first reply, and when it came.
    pub reply: Option<(Result<Value, RpcError>, Instant)>,
    /// The method of the latest notification about this request, and when it came.
    pub notified: Option<(String, Instant)>,
    /// The latest `retry` hint on its event stream.
    pub retry: Option<Duration>,
    /// When the client cancelled it, or left.
    pub withdrawn: Option<Instant>,
    /// Why nothing more can come for it, and since when.
    pub ended: Option<(String, Instant)>,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// A reply may still come.
    Pending,
    /// It has a reply, which may be an error.
    Answered,
    /// It got this HTTP status, which is not 2xx, and no reply.
    Refused(u16),
    /// It never reached the server.
    Undelivered,
    /// The client cancelled it or left, so no reply is due.
    Withdrawn,
    /// Its stream ended with no reply. Only a 2xx [`Entry::status`] or a notification proves that the server had accepted it.
    Lost,
}

/// Output that no server may send.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A second reply to one request.
    Duplicate(Id),
    /// A reply to a request that was never sent.
    Unasked(Id),
    /// The start of a message whose stream ended in the middle of it.
    Torn(String),
    /// The start of a line or an event that is not a message.
    Stray(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Duplicate(id) => write!(f, "request {id} got a second reply"),
            Self::Unasked(id) => write!(
                f,
                "a reply came for id {}, which was never sent",
                excerpt(id.to_string().as_bytes())
            ),
            Self::Torn(text) => write!(f, "the output ended in the middle of a message: {text:?}"),
            Self::Stray(text) => write!(f, "some output is not a JSON-RPC message: {text:?}"),
        }
    }
}

impl Entry {
    /// What has become of it so far. This has meaning only for a request.
    pub fn fate(&self) -> Fate {
        match self.status {
            _ if self.reply.is_some() => Fate::Answered,
            _ if self.withdrawn.is_some() => Fate::Withdrawn,
            _ if self.ended.is_none() => Fate::Pending,
            _ if !self.delivered => Fate::Undelivered,
            Some(status) if !self.is_accepted() => Fate::Refused(status),
            _ => Fate::Lost,
        }
    }

    /// The first reply.
    pub fn outcome(&self) -> Option<&Result<Value, RpcError>> {
        self.reply.as_ref().map(|(outcome, _)| outcome)
    }

    /// Whether it got a 2xx status.
    pub fn is_accepted(&self) -> bool {
        matches!(self.status, Some(200..300))
    }

    /// Whether it got 429 or 503. Those ask the client to try later, and say nothing of the request or its session.
    pub fn is_throttled(&self) -> bool {
        matches!(self.status, Some(429 | 503))
    }

    pub(crate) fn end(&mut self, cause: impl fmt::Display) {
        self.ended
            .get_or_insert_with(|| (cause.to_string(), Instant::now()));
    }
}

/// Says what came back, as in `"status 200 and no reply"`.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.outcome(), self.status, &self.ended) {
            (Some(Ok(_)), ..) => f.write_str("a result"),
            (Some(Err(error)), status, _) => {
                if let Some(status) = status.filter(|_| !self.is_accepted()) {
                    write!(f, "status {status} with ")?;
                }
                write!(
                    f,
                    "error {} {:?}",
                    error.code,
                    excerpt(error.message.as_bytes())
                )
            }
            (None, Some(status), _) => match &self.refusal {
                Some(body) if !body.is_empty() => write!(f, "status {status} ({body:?})"),
                None if self.id.is_some() && self.is_accepted() => {
                    write!(f, "status {status} and no reply")
                }
                _ => write!(f, "status {status}"),
            },
            (None, None, Some((cause, _))) => write!(f, "no reply ({cause})"),
            (None, None, None) => f.write_str("no reply"),
        }
    }
}

impl Ledger {
    /// Records a message from the client, and gives its place in [`entries`](Self::entries). A cancellation also marks its request.
    pub fn sent(&mut self, message: &Message) -> usize {
        if message.method() == Some("notifications/cancelled")
            && let Some(entry) = self.named_by(&message.params()["requestId"])
        {
            entry.withdrawn.get_or_insert_with(Instant::now);
        }
        let id = message.id().filter(|_| message.method().is_some());
        self.open(id.cloned(), message.method().unwrap_or("reply"))
    }

    /// Records a message from the server. A progress token must equal its request's id.
    pub fn received(&mut self, message: &Message) {
        self.messages += 1;
        if self.messages > MAX_MESSAGES {
            self.flooded(format!("more than {MAX_MESSAGES} messages"));
        }
        match message {
            Message::Reply {
                id: Some(id),
                outcome,
            } => match self
                .by_id
                .get(id)
                .map(|&index| &mut self.entries[index].reply)
            {
                Some(reply @ None) => *reply = Some((outcome.clone(), Instant::now())),
                Some(Some(_)) => self.fault(Fault::Duplicate(id.clone())),
                None => self.fault(Fault::Unasked(id.clone())),
            },
            Message::Notification { method, params } => {
                let about = params.get("progressToken").or(params
                    .get("requestId")
                    .filter(|_| self.is_subscription(params)));
                let about = about.unwrap_or(&params["_meta"][meta::SUBSCRIPTION_ID]);
                if let Some(entry) = self.named_by(about) {
                    entry.notified = Some((method.clone(), Instant::now()));
                }
            }
            Message::Reply { id: None, .. } | Message::Request { .. } => {}
        }
    }

    /// Records a whole line or event that is not a message.
    pub fn stray(&mut self, bytes: &[u8]) {
        self.stray_lines += 1;
        if self.stray_lines > MAX_STRAY_LINES {
            self.flooded(format!(
                "more than {MAX_STRAY_LINES} lines that are not messages, such as {:?}",
                excerpt(bytes)
            ));
        }
        self.fault(Fault::Stray(excerpt(bytes)));
    }

    /// Records bytes that the end of their stream cut short.
    pub fn torn(&mut self, bytes: &[u8]) {
        if bytes.trim_ascii_start().starts_with(b"{") {
            self.fault(Fault::Torn(excerpt(bytes)));
        } else {
            self.stray(bytes);
        }
    }

    /// Records that nothing more can come for anything sent so far.
    pub fn closed(&mut self, cause: &str) {
        self.entries.iter_mut().for_each(|entry| entry.end(cause));
    }

    /// All that was sent, in order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The requests whose fate is [`Fate::Lost`].
    pub fn lost(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.id.is_some() && entry.fate() == Fate::Lost)
    }

    /// The first few faults of each kind.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    /// The limit that the server's output passed, if it did. A peer reads no further.
    pub fn flood(&self) -> Option<&str> {
        self.flood.as_deref()
    }

    pub(crate) fn open(&mut self, id: Option<Id>, method: &str) -> usize {
        let index = self.entries.len();
        self.by_id.extend(id.clone().map(|id| (id, index)));
        self.entries.push(Entry {
            id,
            method: method.to_owned(),
            sent: Instant::now(),
            delivered: true,
            status: None,
            refusal: None,
            reply: None,
            notified: None,
            retry: None,
            withdrawn: None,
            ended: None,
        });
        index
    }

    pub(crate) fn entry(&mut self, index: usize) -> &mut Entry {
        &mut self.entries[index]
    }

    pub(crate) fn flooded(&mut self, limit: String) {
        self.flood.get_or_insert(limit);
    }

    /// A server may end a subscription by cancelling it. Its other cancellations name its own requests.
    fn is_subscription(&self, params: &Value) -> bool {
        let index = Id::from_value(&params["requestId"]).and_then(|id| self.by_id.get(&id));
        index.is_some_and(|&index| self.entries[index].method == "subscriptions/listen")
    }

    fn named_by(&mut self, id: &Value) -> Option<&mut Entry> {
        let index = *self.by_id.get(&Id::from_value(id)?)?;
        Some(self.entry(index))
    }

    fn fault(&mut self, fault: Fault) {
        let kind = std::mem::discriminant(&fault);
        if self
            .faults
            .iter()
            .filter(|kept| std::mem::discriminant(*kept) == kind)
            .count()
            < KEPT_FAULTS
        {
            self.faults.push(fault);
        }
    }
}

pub(crate) fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(EXCERPT_BYTES)])
        .trim()
        .to_owned()
}
