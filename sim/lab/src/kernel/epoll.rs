//! epoll: a list of descriptors that may be ready, checked when it is asked.

use std::collections::VecDeque;

use lastorders_os::{EpollChange, Errno, Fd, Readiness};
use rustc_hash::FxHashMap;

use super::files::{Body, FileId};
use super::{Kernel, Wakeup};
use crate::model::ActorId;

/// These are reported whether they were asked for or not.
const ALWAYS: Readiness = Readiness(Readiness::ERROR.0 | Readiness::HANG_UP.0);

struct Interest {
    file: FileId,
    wanted: Readiness,
    /// For tokio, a pointer that it frees, so it is looked up when asked for and never queued.
    token: u64,
    is_listed: bool,
}

#[derive(Default)]
pub(super) struct Epoll {
    interests: FxHashMap<Fd, Interest>,
    listed: VecDeque<Fd>,
    /// A lane never blocks in its epoll, so it has to be told.
    lane: Option<ActorId>,
}

impl Epoll {
    pub(super) fn has_news(&self) -> bool {
        !self.listed.is_empty()
    }
}

impl Kernel {
    pub(crate) fn create_epoll(&mut self, lane: Option<ActorId>) -> Result<Fd, Errno> {
        let epoll = Box::new(Epoll {
            lane,
            ..Epoll::default()
        });
        let file = self.files.add(Body::Epoll(epoll), 0, false);
        self.files.open(file)
    }

    fn epoll(&mut self, file: FileId) -> Result<&mut Epoll, Errno> {
        match &mut self.files.all[file].body {
            Body::Epoll(epoll) => Ok(epoll),
            _ => Err(Errno::Invalid),
        }
    }

    pub(super) fn control_epoll(
        &mut self,
        epoll: Fd,
        fd: Fd,
        change: EpollChange,
    ) -> Result<(), Errno> {
        let (epoll, file) = (self.files.find(epoll)?, self.files.find(fd)?);
        let is_known = self.epoll(epoll)?.interests.contains_key(&fd);
        let (wanted, token) = match change {
            _ if epoll == file => return Err(Errno::Invalid),
            EpollChange::Add(..) if is_known => return Err(Errno::Exists),
            EpollChange::Modify(..) | EpollChange::Remove if !is_known => {
                return Err(Errno::NoEntry);
            }
            EpollChange::Add(wanted, token) | EpollChange::Modify(wanted, token) => {
                (wanted | ALWAYS, token)
            }
            EpollChange::Remove => {
                self.files.all[file]
                    .epolls
                    .retain(|&watcher| watcher != (epoll, fd));
                self.forget_interest(epoll, fd);
                return Ok(());
            }
        };
        let interests = &mut self.epoll(epoll)?.interests;
        let is_listed = interests.get(&fd).is_some_and(|old| old.is_listed);
        interests.insert(
            fd,
            Interest {
                file,
                wanted,
                token,
                is_listed,
            },
        );
        if !is_known {
            self.files.all[file].epolls.push((epoll, fd));
        }
        self.raise(epoll, fd, self.readiness(file));
        Ok(())
    }

    pub(super) fn forget_interest(&mut self, epoll: FileId, fd: Fd) {
        if let Ok(epoll) = self.epoll(epoll)
            && epoll.interests.remove(&fd).is_some_and(|old| old.is_listed)
        {
            epoll.listed.retain(|&listed| listed != fd);
        }
    }

    pub(super) fn raise(&mut self, file: FileId, fd: Fd, what: Readiness) {
        let Ok(epoll) = self.epoll(file) else { return };
        let interest = epoll.interests.get_mut(&fd);
        if let Some(interest) =
            interest.filter(|interest| interest.wanted.meets(what) && !interest.is_listed)
        {
            interest.is_listed = true;
            epoll.listed.push_back(fd);
            match (epoll.lane, epoll.listed.len()) {
                (Some(lane), 1) => self.wakeups.push(Wakeup::Lane(lane)),
                (Some(_), _) => {}
                (None, _) => self.notify(file, Readiness::READ),
            }
        }
    }

    pub(super) fn take_events(
        &mut self,
        file: FileId,
        room: usize,
    ) -> Result<Vec<(Readiness, u64)>, Errno> {
        let Epoll { listed, lane, .. } = self.epoll(file)?;
        // A lane whose buffer comes back full asks for a turn that its task has no use for.
        let (lane, room) = (*lane, room - usize::from(lane.is_some() && room > 1));
        let mut events = Vec::new();
        for _ in 0..listed.len() {
            let epoll = self.epoll(file)?;
            let Some(fd) = (events.len() < room)
                .then(|| epoll.listed.pop_front())
                .flatten()
            else {
                break;
            };
            let Some(&Interest {
                file: watched,
                wanted,
                token,
                ..
            }) = epoll.interests.get(&fd)
            else {
                continue;
            };
            let ready = self.readiness(watched) & wanted & Readiness::ALL;
            let is_ready = ready != Readiness::NONE;
            let stays = is_ready && !wanted.meets(Readiness::EDGE | Readiness::ONE_SHOT);
            let epoll = self.epoll(file)?;
            epoll.listed.extend(stays.then_some(fd));
            epoll.interests.entry(fd).and_modify(|interest| {
                interest.is_listed = stays;
                interest.wanted = wanted.when(!(is_ready && wanted.meets(Readiness::ONE_SHOT)));
            });
            events.extend(is_ready.then_some((ready, token)));
        }
        if let Some(lane) = lane.filter(|_| self.epoll(file).is_ok_and(|epoll| epoll.has_news())) {
            self.wakeups.push(Wakeup::Lane(lane));
        }
        Ok(events)
    }
}
