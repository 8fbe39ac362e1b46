//! epoll: a list of descriptors that may be ready, checked when it is asked.

use std::collections::BTreeMap;

use lastorders_os::{EpollChange, Errno, Fd, Readiness};
use rustc_hash::FxHashMap;

use super::files::{Body, FileId};
use super::{Kernel, Wakeup};
use crate::trace::ActorId;

/// These are reported whether they were asked for or not.
const ALWAYS: Readiness = Readiness(Readiness::ERROR.0 | Readiness::HANG_UP.0);

/// As on Linux, it takes both to tell one interest from another.
type Watched = (FileId, Fd);

struct Interest {
    wanted: Readiness,
    /// For tokio, a pointer that it frees, so it is looked up when asked for and never queued.
    token: u64,
    /// Its key in the list.
    place: Option<u64>,
}

#[derive(Default)]
pub(super) struct Epoll {
    interests: FxHashMap<Watched, Interest>,
    /// First come, first reported.
    listed: BTreeMap<u64, Watched>,
    /// A lane never blocks in its epoll, so it has to be told.
    lane: Option<ActorId>,
}

impl Epoll {
    pub(super) fn is_a_lanes(&self) -> bool {
        self.lane.is_some()
    }

    fn list(&mut self, watched: Watched) -> u64 {
        let place = self.listed.last_key_value().map_or(0, |(last, _)| last + 1);
        self.listed.insert(place, watched);
        place
    }
}

impl Kernel {
    pub(super) fn has_events(&self, epoll: &Epoll) -> bool {
        epoll.listed.values().any(|watched| {
            let interest = epoll.interests.get(watched);
            interest.is_some_and(|interest| self.readiness(watched.0).meets(interest.wanted))
        })
    }

    /// Whether `outer` is an epoll that watches `inner`, at any depth.
    fn watches(&self, outer: FileId, inner: FileId) -> bool {
        let mut watchers = self.files.all[inner].epolls.iter();
        watchers.any(|&(watcher, _)| watcher == outer || self.watches(outer, watcher))
    }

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
        let watched = (file, fd);
        if matches!(self.files.all[file].body, Body::Disk(_) | Body::Console) {
            return Err(Errno::NotPermitted);
        }
        let is_known = self.epoll(epoll)?.interests.contains_key(&watched);
        let (wanted, token) = match change {
            _ if epoll == file => return Err(Errno::Invalid),
            EpollChange::Add(..) if self.watches(file, epoll) => return Err(Errno::Loop),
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
                self.forget_interest(epoll, watched);
                return Ok(());
            }
        };
        let interests = &mut self.epoll(epoll)?.interests;
        let place = interests.get(&watched).and_then(|old| old.place);
        interests.insert(
            watched,
            Interest {
                wanted,
                token,
                place,
            },
        );
        if !is_known {
            self.files.all[file].epolls.push((epoll, fd));
        }
        self.raise(epoll, watched, self.readiness(file));
        Ok(())
    }

    pub(super) fn forget_interest(&mut self, epoll: FileId, watched: Watched) {
        if let Ok(epoll) = self.epoll(epoll)
            && let Some(place) = epoll.interests.remove(&watched).and_then(|old| old.place)
        {
            epoll.listed.remove(&place);
        }
    }

    pub(super) fn raise(&mut self, file: FileId, watched: Watched, what: Readiness) {
        let Ok(epoll) = self.epoll(file) else { return };
        let interest = epoll.interests.get(&watched);
        if interest.is_some_and(|interest| interest.wanted.meets(what) && interest.place.is_none())
        {
            let place = Some(epoll.list(watched));
            epoll
                .interests
                .entry(watched)
                .and_modify(|interest| interest.place = place);
            match (epoll.lane, epoll.listed.len()) {
                (Some(lane), 1) => self.wakeups.push(Wakeup::Lane(lane)),
                (Some(_), _) => {}
                (None, _) => self.notify(file, Readiness::READ),
            }
        }
    }

    pub(crate) fn is_an_idle_lane(&mut self, fd: Fd) -> bool {
        let epoll = self.files.find(fd).and_then(|file| self.epoll(file));
        epoll.is_ok_and(|epoll| epoll.lane.is_some() && epoll.listed.is_empty())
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
            let Some((_, watched)) = (events.len() < room)
                .then(|| epoll.listed.pop_first())
                .flatten()
            else {
                break;
            };
            let Some(&Interest { wanted, token, .. }) = epoll.interests.get(&watched) else {
                continue;
            };
            let ready = self.readiness(watched.0) & wanted & Readiness::ALL;
            let is_ready = ready != Readiness::NONE;
            let stays = is_ready && !wanted.meets(Readiness::EDGE | Readiness::ONE_SHOT);
            let epoll = self.epoll(file)?;
            let place = stays.then(|| epoll.list(watched));
            epoll.interests.entry(watched).and_modify(|interest| {
                interest.place = place;
                interest.wanted = wanted.when(!(is_ready && wanted.meets(Readiness::ONE_SHOT)));
            });
            events.extend(is_ready.then_some((ready, token)));
        }
        if let Some(lane) =
            lane.filter(|_| self.epoll(file).is_ok_and(|epoll| !epoll.listed.is_empty()))
        {
            self.wakeups.push(Wakeup::Lane(lane));
        }
        Ok(events)
    }
}
