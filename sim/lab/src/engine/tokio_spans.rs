//! What tokio's own spans and events mean to the lab.

use std::fmt::{self, Write};
use std::sync::atomic::Ordering::Relaxed;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata};

use super::lanes;
use super::record::{CaveatKind, TaskId};
use super::run::{NOBODY, Run};
use crate::os::unhosted;
use crate::site::Site;
use crate::sync::lock;

/// The lab's span ids have these bits set, to keep clear of the user's subscriber's ids.
const OURS: u64 = 0xFFFF_FFFF << 32;
const NUMBER_BITS: u32 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpanOf {
    Task(TaskId),
    Closure(TaskId),
    LocalTask(u64),
    Nothing,
}

impl SpanOf {
    pub(super) fn id(self) -> Id {
        let (tag, number) = match self {
            Self::Task(task) => (0, task as u64),
            Self::Closure(task) => (1, task as u64),
            Self::LocalTask(number) => (2, number),
            Self::Nothing => (3, 0),
        };
        Id::from_u64(OURS | tag << NUMBER_BITS | number & ((1 << NUMBER_BITS) - 1))
    }

    pub(super) fn from_id(id: u64) -> Option<Self> {
        let number = id & ((1 << NUMBER_BITS) - 1);
        (id & OURS == OURS).then_some(match (id & !OURS) >> NUMBER_BITS {
            0 => Self::Task(number as TaskId),
            1 => Self::Closure(number as TaskId),
            2 => Self::LocalTask(number),
            _ => Self::Nothing,
        })
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Source {
    Spawn,
    Waker,
    Timer,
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
        target if target.starts_with("runtime::resource") => Source::OtherTokio,
        _ if callsite.name().starts_with("runtime.resource") => Source::OtherTokio,
        _ => Source::User,
    }
}

/// The fields that the lab reads from tokio's spans and events.
#[derive(Default)]
struct Fields {
    wants_site: bool,
    is_local: bool,
    is_block_on: bool,
    file: String,
    line: u32,
    task_id: u64,
    duration: u64,
    is_clone: bool,
    is_by_ref: bool,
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
        if field.name() == "kind" {
            let _ = write!(self, "{value:?}");
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "loc.file" if self.wants_site => self.file = value.to_owned(),
            "op" => {
                self.is_clone = value == "waker.clone";
                self.is_by_ref = value == "waker.wake_by_ref";
            }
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

/// tokio makes this span just before it looks up the runtime to spawn on.
pub(super) fn spawning(run: &Run, span: &Attributes<'_>) -> Option<SpanOf> {
    let is_blocking = span.metadata().target() == "tokio::task::blocking";
    let mut fields = Fields {
        wants_site: is_blocking,
        ..Fields::default()
    };
    span.record(&mut fields);
    let site = is_blocking.then(|| unhosted(|| Site::interned(&fields.file, fields.line)));
    run.with_world(|world| {
        let next = world.record.tasks.len();
        if fields.is_block_on {
            return SpanOf::Nothing;
        }
        if fields.is_local {
            let number = world.local_tasks.keys().last().map_or(0, |last| last + 1);
            world.local_tasks.insert(number, world.current);
            world.caveat(CaveatKind::LocalSet, world.current);
            return SpanOf::LocalTask(number);
        }
        world.announced = Some(site);
        if is_blocking {
            return SpanOf::Closure(next);
        }
        if world.next_root.is_none() && lanes::is_inside_a_poll() {
            world.spare_lane(world.current).map(lanes::redirect);
        }
        SpanOf::Task(world.next_root.unwrap_or(next))
    })
}

pub(super) fn unwinding(run: &Run, span: SpanOf) {
    let running = run.running.load(Relaxed);
    let is_running = match span {
        SpanOf::Task(task) | SpanOf::Closure(task) => task == running,
        SpanOf::LocalTask(_) => running != NOBODY,
        SpanOf::Nothing => false,
    };
    if is_running {
        let panic = run.last_panic();
        run.with_world(|world| world.task_panicked(running, panic.site, panic.message));
    }
}

pub(super) fn waker_used(run: &Run, event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    if let (Some(waits), Some(SpanOf::Task(task))) = (&run.waits, SpanOf::from_id(fields.task_id)) {
        let step = run.progress.load(Relaxed);
        let running = run.running.load(Relaxed);
        unhosted(|| match fields {
            Fields { is_clone: true, .. } => lock(waits).began(task, step, running == task),
            Fields {
                is_by_ref: true, ..
            } => {}
            // What happens between two polls belongs with the later one.
            _ => lock(waits).ended(task, step + u64::from(running == NOBODY)),
        });
    }
}

pub(super) fn timer_set(run: &Run, event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    run.with_world(|world| {
        let deadline = world.now.saturating_add(fields.duration);
        world.alarms.push(std::cmp::Reverse(deadline));
    });
}
