use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use super::{Invalid, MAX_MESSAGE_BYTES, Message, RpcError};

/// Room for a field's name on the line of a message that is right at the limit.
const FIELD_NAME_BYTES: usize = 16;

/// One server-sent event.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SseEvent {
    /// The `event` field.
    pub name: Option<String>,
    /// The `id` field.
    pub id: Option<String>,
    /// The `retry` field: how long to wait before reconnecting.
    pub retry: Option<Duration>,
    /// The `data` fields, joined by newlines.
    pub data: Vec<u8>,
}

impl SseEvent {
    /// The message that the event carries. An event with no data, or of another kind, carries none.
    pub fn message(&self) -> Option<Result<Message, Invalid>> {
        self.has_message().then(|| Message::parse(&self.data))
    }

    pub(crate) fn has_message(&self) -> bool {
        matches!(self.name.as_deref(), None | Some("" | "message"))
            && !self.data.trim_ascii().is_empty()
    }
}

/// Splits a `text/event-stream` body into events. It accepts LF, CRLF and CR, and skips comments.
///
/// An event over the limit gives one error as soon as it passes the limit, and the next event is read as usual.
#[derive(Debug)]
pub struct SseDecoder {
    limit: usize,
    line: Vec<u8>,
    line_begun: bool,
    after_cr: bool,
    skipping: bool,
    event: SseEvent,
    events: VecDeque<Result<SseEvent, Invalid>>,
}

impl Default for SseDecoder {
    fn default() -> Self {
        Self::new(MAX_MESSAGE_BYTES)
    }
}

impl SseDecoder {
    /// A decoder for events with about `limit` bytes of data at most.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            line: Vec::new(),
            line_begun: false,
            after_cr: false,
            skipping: false,
            event: SseEvent::default(),
            events: VecDeque::new(),
        }
    }

    /// Takes the next bytes of the body, cut anywhere.
    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let after_cr = mem::replace(&mut self.after_cr, byte == b'\r');
            match byte {
                b'\n' if after_cr => {}
                b'\n' | b'\r' => self.end_line(),
                _ => self.extend_line(byte),
            }
        }
    }

    /// Whether the bytes so far stop in the middle of an event.
    pub fn is_mid_event(&self) -> bool {
        self.line_begun || self.skipping || self.event != SseEvent::default()
    }

    /// The memory that the unfinished event takes.
    #[cfg(feature = "http")]
    pub(crate) fn weight(&self) -> usize {
        let SseEvent { name, id, data, .. } = &self.event;
        let fields = [name, id].into_iter().flatten().map(String::capacity);
        self.line.capacity() + data.capacity() + fields.sum::<usize>()
    }

    /// The next whole event.
    pub fn next_event(&mut self) -> Option<Result<SseEvent, Invalid>> {
        self.events.pop_front()
    }

    /// The next message, passing over events that carry none.
    pub fn next_message(&mut self) -> Option<Result<Message, Invalid>> {
        std::iter::from_fn(|| self.next_event()).find_map(|event| match event {
            Ok(event) => event.message(),
            Err(invalid) => Some(Err(invalid)),
        })
    }

    fn extend_line(&mut self, byte: u8) {
        self.line_begun = true;
        if self.skipping {
            return;
        }
        self.line.push(byte);
        if self.line.len() + self.event.data.len() > self.limit.saturating_add(FIELD_NAME_BYTES) {
            self.skipping = true;
            self.line = Vec::new();
            self.event = SseEvent::default();
            self.events
                .push_back(Err(RpcError::too_large(self.limit).into()));
        }
    }

    fn end_line(&mut self) {
        if !mem::take(&mut self.line_begun) {
            self.skipping = false;
            let mut event = mem::take(&mut self.event);
            if event != SseEvent::default() {
                event.data.pop();
                self.events.push_back(Ok(event));
            }
            return;
        }
        let line = mem::take(&mut self.line);
        let mut parts = line
            .strip_prefix(b"\xef\xbb\xbf")
            .unwrap_or(&line)
            .splitn(2, |&byte| byte == b':');
        let (field, value) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        );
        let value = value.strip_prefix(b" ").unwrap_or(value);
        let text = || String::from_utf8_lossy(value).into_owned();
        match field {
            b"data" => self.event.data.extend(value.iter().chain(b"\n")),
            b"event" => self.event.name = Some(text()),
            b"id" => self.event.id = Some(text()),
            b"retry" => self.event.retry = text().parse().ok().map(Duration::from_millis),
            _ => {}
        }
    }
}
