//! What tokio's own spans and events mean to the lab.

use std::fmt::{self, Write};

use lastorders_engine::{Site, Spawn, SpawnKind, TaskId, WakerUse};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata};

use super::observer::{Observer, observe_in};

/// The lab's span ids have these bits set, to keep clear of the user's subscriber's ids.
const OURS: u64 = 0xFF_FFFF << 40;
const IS_TASK: u64 = 1 << 31;

/// A span id of the lab's own: the run's serial, and a task or some other number.
#[derive(Clone, Copy)]
pub(super) struct OwnSpan(u64);

impl OwnSpan {
    pub(super) fn of_task(serial: u8, task: TaskId) -> Id {
        Id::from_u64(OURS | u64::from(serial) << 32 | IS_TASK | task as u64)
    }

    pub(super) fn other(number: u32) -> Id {
        Id::from_u64(OURS | u64::from(number) & !IS_TASK)
    }

    pub(super) fn from_id(id: u64) -> Option<Self> {
        (id & OURS == OURS).then_some(Self(id))
    }

    /// Calls `news` if this is the span of a task of the calling thread's run.
    pub(super) fn tell(self, news: impl FnOnce(Observer<'_>, TaskId)) {
        if self.0 & IS_TASK != 0 {
            let task = (self.0 & (IS_TASK - 1)) as TaskId;
            observe_in((self.0 >> 32) as u8, |own| news(own, task));
        }
    }

    pub(super) fn is_users(self) -> bool {
        self.0 & IS_TASK == 0 && self.0 != OURS
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Source {
    Spawn,
    Waker,
    Timer,
    Acquire,
    OtherTokio,
    User,
}

pub(super) fn source(callsite: &Metadata<'_>) -> Source {
    match callsite.target() {
        "tokio::task::waker" => Source::Waker,
        "tokio::task" | "tokio::task::blocking" if callsite.is_span() => Source::Spawn,
        "runtime::resource::state_update" if callsite.fields().field("duration").is_some() => {
            Source::Timer
        }
        "tokio::sync::batch_semaphore" if callsite.name() == "runtime.resource.async_op" => {
            Source::Acquire
        }
        target if target.starts_with("runtime::resource") => Source::OtherTokio,
        _ if callsite.name().starts_with("runtime.resource") => Source::OtherTokio,
        _ => Source::User,
    }
}

/// The fields that the lab reads from tokio's spans and events.
#[derive(Default)]
struct Fields {
    is_local: bool,
    is_block_on: bool,
    name: Option<String>,
    file: Option<Site>,
    line: u32,
    task_id: u64,
    duration: u64,
    waker: Option<WakerUse>,
}

/// Takes tokio's `kind` field without allocating, on the path of every spawn.
impl Write for Fields {
    fn write_str(&mut self, kind: &str) -> fmt::Result {
        self.is_local |= kind == "local";
        self.is_block_on |= kind == "block_on";
        Ok(())
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match (field.name(), &mut self.name) {
            ("kind", _) => write!(self, "{value:?}"),
            ("task.name", Some(name)) => write!(name, "{value:?}"),
            _ => Ok(()),
        };
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match (field.name(), value) {
            ("loc.file", _) => self.file = Some(Site::interned(value, 0)),
            ("op", "waker.clone") => self.waker = Some(WakerUse::Cloned),
            ("op", "waker.wake") => self.waker = Some(WakerUse::Woken),
            ("op", "waker.wake_by_ref") => self.waker = Some(WakerUse::WokenByRef),
            ("op", "waker.drop") => self.waker = Some(WakerUse::Dropped),
            _ => {}
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "loc.line" => self.line = value as u32,
            "task.id" => self.task_id = value,
            "duration" => self.duration = value,
            _ => {}
        }
    }
}

pub(super) fn spawning(own: Observer<'_>, span: &Attributes<'_>) -> Option<Id> {
    let mut fields = Fields {
        name: own.thread.run().is_detailed().then(String::new),
        ..Fields::default()
    };
    span.record(&mut fields);
    if fields.is_block_on {
        own.blocking_on();
        return None;
    }
    let site = Site {
        line: fields.line,
        ..fields.file?
    };
    let kind = match span.metadata().target() {
        // A runtime's workers are its own business.
        _ if site.file.ends_with("/multi_thread/worker.rs") => return None,
        "tokio::task::blocking" => SpawnKind::Blocking,
        _ if fields.is_local => SpawnKind::Local,
        _ => SpawnKind::Task,
    };
    let task = own.spawning(Spawn {
        kind,
        site,
        name: fields.name.filter(|name| !name.is_empty()),
    })?;
    Some(OwnSpan::of_task(own.thread.run().serial(), task))
}

pub(super) fn waker_used(event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    if let (Some(span), Some(how)) = (OwnSpan::from_id(fields.task_id), fields.waker) {
        span.tell(|own, task| {
            own.notice_selects();
            own.thread.waker_used(task, how);
        });
    }
}

pub(super) fn timer_set(own: Observer<'_>, event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    own.notice_selects();
    own.timer_set(fields.duration);
}
