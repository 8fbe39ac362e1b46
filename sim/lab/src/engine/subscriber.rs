//! The seam with tracing. tokio's task spans steer the lab, and the user's own spans and events
//! pass through to the subscriber that they would have reached anyway.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record as Values};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, dispatcher};
use tracing_core::span::Current;

use super::lanes;
use super::record::{CaveatKind, EventKind, TaskId};
use super::run::{NOBODY, Run, with_current};
use crate::lock;
use crate::os::unhosted;
use crate::site::Site;

/// The lab's span ids have these bits set, to keep clear of the user's subscriber's ids.
const OURS: u64 = 0xFFFF_FFFF << 32;
const NUMBER_BITS: u32 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
enum SpanOf {
    Task(TaskId),
    Closure(TaskId),
    LocalTask(u64),
    Nothing,
}

impl SpanOf {
    fn id(self) -> Id {
        let (tag, number) = match self {
            Self::Task(task) => (0, task as u64),
            Self::Closure(task) => (1, task as u64),
            Self::LocalTask(number) => (2, number),
            Self::Nothing => (3, 0),
        };
        Id::from_u64(OURS | tag << NUMBER_BITS | number & ((1 << NUMBER_BITS) - 1))
    }

    fn from_id(id: u64) -> Option<Self> {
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
enum Source {
    Spawn,
    Waker,
    Timer,
    OtherTokio,
    User,
}

fn source(callsite: &Metadata<'_>) -> Source {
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

/// The process may have gained a global subscriber since it was last looked for.
static LOOK_FOR_GLOBAL: AtomicBool = AtomicBool::new(false);

fn global() -> Option<&'static Dispatch> {
    static GLOBAL: OnceLock<Dispatch> = OnceLock::new();
    if GLOBAL.get().is_none()
        && LOOK_FOR_GLOBAL.load(Relaxed)
        && LOOK_FOR_GLOBAL.swap(false, Relaxed)
    {
        // Only a thread with no subscriber of its own can see the global one.
        let found = unhosted(|| std::thread::spawn(users_subscriber).join());
        if let Ok(Some(found)) = found {
            GLOBAL.get_or_init(|| found);
        }
    }
    GLOBAL.get()
}

fn users_subscriber() -> Option<Dispatch> {
    dispatcher::get_default(|found| (!found.is::<NoSubscriber>()).then(|| found.clone()))
}

/// The subscriber for one search. `keep_logs` copies the user's events into detailed timelines.
pub(crate) fn for_search(keep_logs: bool) -> Dispatch {
    // While there is only one subscriber, tracing asks the calling thread's own whether a callsite
    // matters, and caches the answer. An ordinary test's thread would turn tokio's spans off.
    static COMPANY: Once = Once::new();
    COMPANY.call_once(|| (0..2).for_each(|_| std::mem::forget(Dispatch::new(NoSubscriber::new()))));
    Dispatch::new(LabSubscriber {
        own: users_subscriber(),
        keep_logs,
    })
}

struct LabSubscriber {
    own: Option<Dispatch>,
    keep_logs: bool,
}

impl LabSubscriber {
    fn user(&self) -> Option<&Dispatch> {
        self.own.as_ref().or_else(|| global())
    }

    /// The user's subscriber, if `span` is one of its own.
    fn owner(&self, span: &Id) -> Option<&Dispatch> {
        match SpanOf::from_id(span.into_u64()) {
            Some(_) => None,
            None => self.user(),
        }
    }

    fn keeps(&self, callsite: &Metadata<'_>) -> bool {
        self.keep_logs && callsite.is_event() && *callsite.level() <= Level::INFO
    }
}

impl Subscriber for LabSubscriber {
    // The user's subscriber is registered in its own right, and states its own interest.
    fn register_callsite(&self, callsite: &'static Metadata<'static>) -> Interest {
        match source(callsite) {
            Source::Spawn | Source::Waker | Source::Timer => Interest::sometimes(),
            Source::User if self.keeps(callsite) => Interest::sometimes(),
            Source::User | Source::OtherTokio => Interest::never(),
        }
    }

    // Asked again whenever any subscriber is created.
    fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
        LOOK_FOR_GLOBAL.store(true, Relaxed);
        None
    }

    fn enabled(&self, callsite: &Metadata<'_>) -> bool {
        match source(callsite) {
            Source::Spawn | Source::Timer => true,
            Source::Waker => with_current(|run| run.waits.is_some()).unwrap_or(false),
            Source::OtherTokio => false,
            Source::User => {
                self.user().is_some_and(|u| u.enabled(callsite)) || self.keeps(callsite)
            }
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        match (source(span.metadata()), self.user()) {
            (Source::Spawn, _) => with_current(|run| spawning(run, span))
                .flatten()
                .unwrap_or(SpanOf::Nothing)
                .id(),
            (Source::User, Some(user)) => user.new_span(span),
            _ => SpanOf::Nothing.id(),
        }
    }

    fn event(&self, event: &Event<'_>) {
        match source(event.metadata()) {
            Source::Waker => drop(with_current(|run| waker_used(run, event))),
            Source::Timer => drop(with_current(|run| timer_set(run, event))),
            Source::User => {
                if self.keep_logs {
                    with_current(|run| keep_log(run, event));
                }
                let wanted = |user: &&Dispatch| !self.keep_logs || user.enabled(event.metadata());
                if let Some(user) = self.user().filter(wanted) {
                    user.event(event);
                }
            }
            Source::Spawn | Source::OtherTokio => {}
        }
    }

    fn enter(&self, span: &Id) {
        if let Some(SpanOf::Closure(task)) = SpanOf::from_id(span.into_u64()) {
            with_current(|run| run.closure_entered(task));
        } else if let Some(user) = self.owner(span) {
            user.enter(span);
        }
    }

    fn exit(&self, span: &Id) {
        match SpanOf::from_id(span.into_u64()) {
            // A panic that the code catches never unwinds this far.
            Some(of) if std::thread::panicking() => drop(with_current(|run| unwinding(run, of))),
            Some(_) => {}
            None => drop(self.user().inspect(|user| user.exit(span))),
        }
    }

    fn record(&self, span: &Id, values: &Values<'_>) {
        self.owner(span).inspect(|user| user.record(span, values));
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        let owner = self.owner(span).and(self.owner(follows));
        owner.inspect(|user| user.record_follows_from(span, follows));
    }

    fn clone_span(&self, span: &Id) -> Id {
        let owner = self.owner(span);
        owner.map_or_else(|| span.clone(), |user| user.clone_span(span))
    }

    fn try_close(&self, span: Id) -> bool {
        if let Some(SpanOf::LocalTask(number)) = SpanOf::from_id(span.into_u64()) {
            with_current(|run| run.with_world(|world| world.local_tasks.remove(&number)));
        }
        self.owner(&span).is_some_and(|user| user.try_close(span))
    }

    fn current_span(&self) -> Current {
        self.user()
            .map_or_else(Current::none, Dispatch::current_span)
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
fn spawning(run: &Run, span: &Attributes<'_>) -> Option<SpanOf> {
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

fn unwinding(run: &Run, span: SpanOf) {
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

fn waker_used(run: &Run, event: &Event<'_>) {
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

fn timer_set(run: &Run, event: &Event<'_>) {
    let mut fields = Fields::default();
    event.record(&mut fields);
    run.with_world(|world| {
        let deadline = world.now.saturating_add(fields.duration);
        world.alarms.push(std::cmp::Reverse(deadline));
    });
}

fn keep_log(run: &Run, event: &Event<'_>) {
    if run.waits.is_none() {
        return;
    }
    let mut line = event.metadata().level().to_string();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        let _ = match field.name() {
            "message" => write!(line, " {value:?}"),
            name => write!(line, " {name}={value:?}"),
        };
    });
    run.with_world(|world| drop(world.log(world.current, EventKind::Log, |_| line)));
}
