//! Connections to the real services that the user has allowed. `docs/processes.md` has the contract.
//!
//! The far end of such a connection has no socket. What arrives there is passed on, and what the
//! service says is sent back, each time that the run has nothing else to do at the present instant.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use lastorders_os::Readiness;

use super::connection::{End, Packet};
use super::{Delivery, Kernel};
use crate::machine::Machine;
use crate::trace::{CaveatKind, Conversation, LineKind, Millis, Utterance};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// The clock stands still for a reply this long. After that it keeps pace with the real one.
const FROZEN: Duration = Duration::from_secs(1);
/// After this long, a request is taken to have no reply.
const PATIENCE: Duration = Duration::from_secs(30);
/// A new connection waits this long for a service that speaks first.
const GREETING: Duration = Duration::from_millis(20);
/// A reply is whole once the service has been quiet for this long.
const QUIET: Duration = Duration::from_millis(3);
/// A second reply may be on its way, so the clock keeps pace with the real one for this long.
const AFTERWORD: Duration = Duration::from_millis(30);
/// Before a run is called stuck, every service gets this long to say more.
const LAST_WORD: Duration = Duration::from_secs(1);
/// One listening lasts no longer, so that the watchdog sees the run move.
const SLICE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_micros(100);

struct Live {
    stream: TcpStream,
    opened: Instant,
    spoke: Option<Instant>,
    /// When it was last sent something that has had no reply.
    asked: Option<Instant>,
    /// How much of the conversation has gone out for real.
    written: usize,
    heard: Vec<u8>,
    has_ended: bool,
}

struct Line {
    /// The service's end.
    end: End,
    /// `None` if a recording stands in for the service.
    live: Option<Live>,
    /// The client has said that it will send no more.
    is_finishing: bool,
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Services {
    /// In the order of the record's conversations.
    lines: Vec<Line>,
    recording: Option<Vec<Conversation>>,
}

impl Services {
    pub(super) fn has(&self, end: End) -> bool {
        self.lines.iter().any(|line| line.end == end)
    }
}

impl Live {
    /// Sends and takes whatever can go now. Returns whether the service said anything.
    fn exchange(&mut self, sent: &[u8], is_finishing: bool) -> bool {
        self.written += self.stream.write(&sent[self.written..]).unwrap_or(0);
        if is_finishing && self.written == sent.len() {
            let _ = self.stream.shutdown(Shutdown::Write);
        }
        let before = (self.heard.len(), self.has_ended);
        let result = self.stream.read_to_end(&mut self.heard);
        self.has_ended |= !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let has_spoken = before != (self.heard.len(), self.has_ended);
        if has_spoken {
            self.asked = None;
            self.spoke = Some(Instant::now());
        }
        has_spoken
    }

    /// Until when it must be waited for, if the clock would otherwise move on by `gap`.
    fn awaited_until(
        &self,
        conversation: &Conversation,
        began: Instant,
        gap: Duration,
    ) -> Option<Instant> {
        let is_new = conversation.sent.is_empty()
            && conversation.replies.is_empty()
            && self.heard.is_empty();
        match self.asked {
            Some(asked) if began < asked + FROZEN => Some(asked + FROZEN),
            Some(asked) => Some((asked + PATIENCE).min(began + gap)),
            None if is_new => Some(self.opened + GREETING),
            None => self.spoke.map(|spoke| (spoke + AFTERWORD).min(began + gap)),
        }
    }
}

impl Kernel {
    /// The services are not reached, and say what they said in this earlier run.
    pub(crate) fn play_back(&mut self, recording: Vec<Conversation>) {
        self.services.recording = Some(recording);
    }

    /// The run is over, and what its teardown sends is for no service.
    pub(crate) fn hang_up_on_services(&mut self) {
        self.services.lines.clear();
    }

    /// Answers the SYN that has come to `end`, for the service at `address`.
    pub(super) fn connect_service(&mut self, machine: &mut Machine, end: End, address: SocketAddr) {
        let connect = || -> io::Result<Live> {
            let stream = TcpStream::connect_timeout(&address, CONNECT_LIMIT)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            Ok(Live {
                stream,
                opened: Instant::now(),
                spoke: None,
                asked: None,
                written: 0,
                heard: Vec::new(),
                has_ended: false,
            })
        };
        machine.record_mut().needs_process = Some("the code reaches a real service".into());
        let live = match self.services.recording.is_none().then(connect).transpose() {
            Ok(live) => live,
            Err(why) => {
                let headline = format!("the service at {address} cannot be reached: {why}");
                machine.escaped(0, &headline, "Start it, or do not allow it.", None);
                return self.reset(machine, end);
            }
        };
        machine
            .record_mut()
            .caveat(CaveatKind::RealService, 0, &address.to_string());
        machine
            .record_mut()
            .conversations
            .push(Conversation::default());
        machine.listen_to_services();
        self.services.lines.push(Line {
            end,
            live,
            is_finishing: false,
            is_over: false,
        });
        self.transmit(machine, end, Packet::SynAck);
    }

    /// Passes on what has arrived at `end`, if that is a service's.
    pub(super) fn relay(&mut self, machine: &mut Machine, end: End) {
        let Some(index) = self.services.lines.iter().position(|line| line.end == end) else {
            return;
        };
        machine.listen_to_services();
        let side = self.side_mut(end);
        let sent = &mut machine.record_mut().conversations[index].sent;
        let size = std::mem::take(&mut side.arrived);
        sent.extend(side.inbox.drain(..size));
        let (is_finishing, is_reset) = (side.saw_fin, side.is_reset);
        let line = &mut self.services.lines[index];
        if let Some(live) = line
            .live
            .as_mut()
            .filter(|_| size > 0 || is_finishing != line.is_finishing)
        {
            live.asked = Some(Instant::now());
        }
        line.is_finishing = is_finishing;
        line.is_over |= is_reset;
        let said = self
            .services
            .recording
            .as_ref()
            .map(|recording| recording.get(index).map_or(&[][..], |it| &it.sent));
        if said.is_some_and(|said| !said.starts_with(sent)) {
            let advice = "Only a replay from the token reaches the service again.";
            machine.escaped(
                0,
                "the run says something else to a service than was recorded",
                advice,
                None,
            );
        }
        if std::mem::take(&mut self.side_mut(end.peer()).wants_room) {
            self.notify_end(end.peer(), Readiness::WRITE);
        }
    }

    /// Hands the run what the services have said. If they say nothing, its clock moves on to `due`.
    /// With `is_last`, it would end.
    pub(crate) fn listen_to_services(
        &mut self,
        machine: &mut Machine,
        due: Option<Millis>,
        is_last: bool,
    ) {
        let is_done =
            self.services.recording.is_some() || self.wait_for_replies(machine, due, is_last);
        let total = machine
            .record()
            .conversations
            .iter()
            .map(|it| it.sent.len())
            .sum();
        for index in 0..self.services.lines.len() {
            while let Some(reply) = self.next_reply(machine, index, total) {
                self.pass_back(machine, index, reply);
            }
        }
        if !is_done {
            machine.listen_to_services();
        }
    }

    /// Returns false if it has to be called again.
    fn wait_for_replies(&mut self, machine: &Machine, due: Option<Millis>, is_last: bool) -> bool {
        let (began, mut heard_at) = (Instant::now(), None);
        let gap = due.map_or(PATIENCE, |due| {
            Duration::from_millis(due.saturating_sub(machine.now()))
        });
        loop {
            let mut until = None;
            let lines = self
                .services
                .lines
                .iter_mut()
                .zip(&machine.record().conversations);
            for (line, conversation) in lines.filter(|(line, _)| !line.is_over) {
                let Some(live) = &mut line.live else { continue };
                if live.exchange(&conversation.sent, line.is_finishing) {
                    heard_at = Some(Instant::now());
                }
                let gap = if heard_at.is_some() {
                    Duration::ZERO
                } else {
                    gap
                };
                let last_word = (is_last && heard_at.is_none()).then(|| began + LAST_WORD);
                until = until
                    .max(live.awaited_until(conversation, began, gap))
                    .max(last_word);
            }
            let now = Instant::now();
            if until
                .max(heard_at.map(|at| at + QUIET))
                .is_none_or(|until| now >= until)
            {
                return true;
            }
            if now >= began + SLICE {
                return false;
            }
            std::thread::sleep(POLL);
        }
    }

    /// `total` is how much has been sent to all services.
    fn next_reply(
        &mut self,
        machine: &mut Machine,
        index: usize,
        total: usize,
    ) -> Option<Utterance> {
        let line = Some(&mut self.services.lines[index]).filter(|line| !line.is_over)?;
        let (now, conversation) = (machine.now(), &machine.record().conversations[index]);
        let after_own = conversation.sent.len() + usize::from(line.is_finishing);
        let is_unasked = conversation
            .replies
            .last()
            .is_some_and(|last| last.after_own == after_own);
        let Some(live) = &mut line.live else {
            let reply = self
                .services
                .recording
                .as_ref()?
                .get(index)?
                .replies
                .get(conversation.replies.len())?;
            let is_earned = reply.after_own <= after_own && reply.after_total <= total;
            if is_earned && reply.not_before > now {
                machine.ring_at(reply.not_before, Delivery::Service.into());
            }
            return (is_earned && reply.not_before <= now).then(|| reply.clone());
        };
        let is_late = machine.now() > conversation.listened_at;
        let reply = (!live.heard.is_empty() || live.has_ended).then(|| Utterance {
            bytes: std::mem::take(&mut live.heard),
            is_end: live.has_ended,
            after_own,
            after_total: if is_unasked { total } else { 0 },
            not_before: if is_late && conversation.listened_to == after_own {
                now
            } else {
                0
            },
        });
        let conversation = &mut machine.record_mut().conversations[index];
        conversation.listened_at = now;
        conversation.listened_to = after_own;
        reply
    }

    fn pass_back(&mut self, machine: &mut Machine, index: usize, reply: Utterance) {
        let end = self.services.lines[index].end;
        machine.service_spoke();
        if !reply.bytes.is_empty() {
            let client = self.side(end.peer()).users[0].unwrap_or(0);
            machine.log(client, LineKind::Link, |_| {
                format!("the service sends {}", super::wire::preview(&reply.bytes))
            });
            self.side_mut(end.peer()).inbox.extend(&reply.bytes);
            self.transmit(machine, end, Packet::Data(reply.bytes.len()));
        }
        if reply.is_end {
            self.services.lines[index].is_over = true;
            self.close_end(machine, end, false);
        }
        machine.record_mut().conversations[index]
            .replies
            .push(reply);
    }
}
