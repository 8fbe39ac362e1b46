use std::collections::VecDeque;
use std::mem;

use super::{Invalid, MAX_MESSAGE_BYTES, Message, RpcError};

/// Splits a byte stream into lines, as stdio frames messages. It accepts CRLF and skips blank lines.
///
/// A line over the limit gives one error as soon as it passes the limit, and the next line is read as usual.
#[derive(Debug)]
pub struct LineDecoder {
    limit: usize,
    partial: Vec<u8>,
    skipping: bool,
    lines: VecDeque<Result<Vec<u8>, Invalid>>,
}

impl Default for LineDecoder {
    fn default() -> Self {
        Self::new(MAX_MESSAGE_BYTES)
    }
}

impl LineDecoder {
    /// A decoder for lines of up to `limit` bytes, the line ending aside.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            partial: Vec::new(),
            skipping: false,
            lines: VecDeque::new(),
        }
    }

    /// Takes the next bytes of the stream, cut anywhere.
    pub fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ended = piece.strip_suffix(b"\n");
            if !self.skipping {
                self.partial.extend_from_slice(ended.unwrap_or(piece));
                if self.partial.len() - usize::from(self.partial.ends_with(b"\r")) > self.limit {
                    self.partial = Vec::new();
                    self.skipping = true;
                    self.lines
                        .push_back(Err(RpcError::too_large(self.limit).into()));
                }
            }
            if ended.is_some() {
                self.finish();
            }
        }
    }

    /// Marks the end of the stream: what followed the last newline becomes a line.
    pub fn finish(&mut self) {
        self.skipping = false;
        let mut line = mem::take(&mut self.partial);
        line.truncate(line.trim_ascii_end().len());
        if !line.is_empty() {
            self.lines.push_back(Ok(line));
        }
    }

    /// Whether the bytes so far stop in the middle of a line.
    pub fn is_mid_line(&self) -> bool {
        self.skipping || !self.partial.trim_ascii_end().is_empty()
    }

    pub(crate) fn has_line(&self) -> bool {
        !self.lines.is_empty()
    }

    /// The next whole line, unparsed and without its ending.
    pub fn next_line(&mut self) -> Option<Result<Vec<u8>, Invalid>> {
        self.lines.pop_front()
    }

    /// The next whole line, parsed.
    pub fn next_message(&mut self) -> Option<Result<Message, Invalid>> {
        Some(self.next_line()?.and_then(|line| Message::parse(&line)))
    }
}
