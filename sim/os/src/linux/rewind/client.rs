//! The parent's end of a server.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::exchange::{EXITED, Header, MAX_MESSAGE_BYTES, REPLIED, SIGNALLED};
use crate::host::Death;
use crate::platform::Channel;
use crate::serving::Answer;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 64 << 10;

/// Sends requests to a process that has called [`serve`](super::serve), and takes its answers.
pub struct Client {
    stream: BufReader<UnixStream>,
    /// Answers that had to be read before the server could take more requests.
    early: VecDeque<u8>,
    unanswered: usize,
    time_limit: Duration,
}

impl Client {
    /// `channel` is the other end of the server's.
    pub fn new(channel: Channel) -> Self {
        Self {
            stream: BufReader::with_capacity(BUFFER_BYTES, channel.0),
            early: VecDeque::new(),
            unanswered: 0,
            time_limit: DEFAULT_TIME_LIMIT,
        }
    }

    /// The real time that each run sent from now on may take, which is a minute at first. A run
    /// that passes it among fibers has as long again as a fork.
    pub fn set_time_limit(&mut self, limit: Duration) {
        self.time_limit = limit;
    }

    /// Queues requests of up to 1 GiB each, whether or not earlier ones have been answered.
    pub fn send(&mut self, batch: &[Vec<u8>]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for request in batch {
            if request.len() > MAX_MESSAGE_BYTES {
                let message = "a request is longer than 1 GiB";
                return Err(io::Error::new(ErrorKind::InvalidInput, message));
            }
            let header = Header {
                length: request.len() as u64,
                detail: self.time_limit.as_millis().try_into().unwrap_or(u64::MAX),
            };
            bytes.extend(header.to_bytes());
            bytes.extend(request);
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match self.try_to_write(rest) {
                Ok(size) => rest = &rest[size..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.make_way()?,
                Err(error) => return Err(error),
            }
        }
        self.unanswered += batch.len();
        Ok(())
    }

    fn try_to_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let fd = self.stream.get_ref().as_raw_fd();
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: the bytes have that length.
        let size = unsafe { libc::send(fd, bytes.as_ptr().cast(), bytes.len(), flags) };
        usize::try_from(size).map_err(|_| io::Error::last_os_error())
    }

    /// Waits for room, and reads meanwhile, since the server may be waiting for room too.
    fn make_way(&mut self) -> io::Result<()> {
        let mut entry = libc::pollfd {
            fd: self.stream.get_ref().as_raw_fd(),
            events: libc::POLLIN | libc::POLLOUT,
            revents: 0,
        };
        // SAFETY: there is one entry.
        unsafe { libc::poll(&mut entry, 1, -1) };
        if entry.revents & libc::POLLIN != 0 {
            let bytes = self.stream.fill_buf()?;
            let size = bytes.len();
            self.early.extend(bytes);
            self.stream.consume(size);
        }
        Ok(())
    }

    /// Waits for the answer to the oldest request that has had none.
    pub fn receive(&mut self) -> io::Result<Answer> {
        if self.unanswered == 0 {
            let message = "every request has been answered";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let mut stream = (&mut self.early).chain(&mut self.stream);
        let mut header = [0; Header::BYTES];
        stream.read_exact(&mut header)?;
        let header = Header::from_bytes(header);
        if header.length > MAX_MESSAGE_BYTES as u64 {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; header.length as usize];
        stream.read_exact(&mut bytes)?;
        self.unanswered -= 1;
        let number = header.detail as u8 as i32;
        Ok(match header.detail & !0xFF {
            REPLIED => Answer::Reply(bytes),
            EXITED => Answer::Died(Death::Exit(number)),
            SIGNALLED => Answer::Died(Death::Signal(number)),
            _ => Answer::TimedOut,
        })
    }

    /// Ends the server, and any run that it is making.
    pub fn hang_up(&self) {
        let _ = self.stream.get_ref().shutdown(std::net::Shutdown::Both);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.hang_up();
    }
}
