//! The seam with tracing. tokio's task spans steer the lab, and the user's own spans and events
//! pass through to the subscriber that they would have reached anyway.

use std::fmt::{self, Write};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use lastorders_engine::{TaskId, Thread};
use lastorders_os::unhosted;
use rustc_hash::FxHashMap;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record as Values};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Metadata, Subscriber, dispatcher};
use tracing_core::span::Current;
use tracing_subscriber::filter::Targets;

use super::observer::{Shared, observe};
use super::spans::{OwnSpan, Source, source, spawning, timer_set, waker_used};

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

/// The subscriber for one search. The user's events that pass `logs` go into detailed timelines.
pub(crate) fn for_search(logs: Targets) -> Dispatch {
    // While there is only one subscriber, tracing asks the calling thread's own whether a callsite
    // matters, and caches the answer. An ordinary test's thread would turn tokio's spans off.
    static COMPANY: Once = Once::new();
    COMPANY.call_once(|| (0..2).for_each(|_| std::mem::forget(Dispatch::new(NoSubscriber::new()))));
    Dispatch::new(LabSubscriber {
        own: users_subscriber(),
        logs,
    })
}

/// The user's own spans in a detailed run, for the lines that are logged inside them.
#[derive(Default)]
pub(super) struct UserSpans {
    text: FxHashMap<u64, String>,
    /// By task, innermost last.
    entered: FxHashMap<TaskId, Vec<u64>>,
}

/// The calling thread, if it is one of a detailed run's.
fn detailed() -> Option<Rc<Thread>> {
    Thread::current().filter(|thread| thread.run().is_detailed())
}

fn with_spans<R>(thread: &Thread, work: impl FnOnce(&mut UserSpans, TaskId) -> R) -> Option<R> {
    let lend = |shared: &mut Shared, task| work(&mut shared.spans, task);
    thread.run().with_program(lend)
}

struct LabSubscriber {
    own: Option<Dispatch>,
    logs: Targets,
}

/// Writes fields as ` name=value`, and a message bare.
fn write_fields(text: &mut String) -> impl FnMut(&Field, &dyn fmt::Debug) {
    move |field, value| {
        let _ = match field.name() {
            "message" => write!(text, " {value:?}"),
            name => write!(text, " {name}={value:?}"),
        };
    }
}

impl LabSubscriber {
    fn user(&self) -> Option<&Dispatch> {
        self.own.as_ref().or_else(|| global())
    }

    /// The user's subscriber, if `span` is one of its own.
    fn owner(&self, span: &Id) -> Option<&Dispatch> {
        OwnSpan::from_id(span.into_u64()).map_or_else(|| self.user(), |_| None)
    }

    fn keeper(&self, callsite: &Metadata<'_>) -> Option<Rc<Thread>> {
        detailed().filter(|_| self.logs.would_enable(callsite.target(), callsite.level()))
    }

    fn users_span(&self, span: &Attributes<'_>) -> Id {
        let keeper = self.keeper(span.metadata());
        let user = self
            .user()
            .filter(|user| keeper.is_none() || user.enabled(span.metadata()));
        let id = user.map(|user| user.new_span(span));
        let kept = keeper.and_then(|own| {
            let mut fields = String::new();
            span.record(&mut write_fields(&mut fields));
            let text =
                format!("{}{{{}}}", span.metadata().name(), fields.trim_start()).replace("{}", "");
            with_spans(&own, |spans, _| {
                let id = id
                    .clone()
                    .unwrap_or_else(|| OwnSpan::other(spans.text.len() as u32 + 1));
                spans.text.insert(id.into_u64(), text);
                id
            })
        });
        kept.or(id).unwrap_or(OwnSpan::other(0))
    }

    fn users_event(&self, event: &Event<'_>) {
        let Some(own) = detailed() else {
            return self.user().into_iter().for_each(|user| user.event(event));
        };
        let user = self.user().filter(|user| user.enabled(event.metadata()));
        if user.is_some() || self.keeper(event.metadata()).is_some() {
            let spans = with_spans(&own, |spans, task| {
                let entered = spans.entered.get(&task).into_iter().flatten();
                entered
                    .filter_map(|id| spans.text.get(id))
                    .fold(String::new(), |all, text| all + " " + text + ":")
            });
            let mut line = format!("{}{}", event.metadata().level(), spans.unwrap_or_default());
            event.record(&mut write_fields(&mut line));
            own.logged(line);
        }
        // Their subscriber may print it too, and the timeline has it already.
        own.quietly(|| user.into_iter().for_each(|user| user.event(event)));
    }

    /// Keeps track of which of the user's spans the current task is in.
    fn follow(&self, span: &Id, is_entering: bool) {
        let is_users = OwnSpan::from_id(span.into_u64()).is_none_or(OwnSpan::is_users);
        if let Some(own) = is_users.then(detailed).flatten() {
            with_spans(&own, |spans, task| {
                let entered = spans.entered.entry(task).or_default();
                entered.retain(|&id| id != span.into_u64());
                entered.extend(is_entering.then(|| span.into_u64()));
            });
        }
    }
}

impl Subscriber for LabSubscriber {
    // The user's subscriber is registered in its own right, and states its own interest.
    fn register_callsite(&self, callsite: &'static Metadata<'static>) -> Interest {
        match source(callsite) {
            Source::User if !self.logs.would_enable(callsite.target(), callsite.level()) => {
                Interest::never()
            }
            Source::OtherTokio => Interest::never(),
            _ => Interest::sometimes(),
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
            Source::Waker => detailed().is_some(),
            // The question is the hook, so no span need be made.
            Source::Acquire => {
                observe(|own| {
                    own.notice_selects();
                    own.thread.acquiring();
                });
                false
            }
            Source::OtherTokio => false,
            Source::User => {
                self.user().is_some_and(|user| user.enabled(callsite))
                    || self.keeper(callsite).is_some()
            }
        }
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        match source(span.metadata()) {
            Source::Spawn => observe(|own| spawning(own, span))
                .flatten()
                .unwrap_or(OwnSpan::other(0)),
            Source::User => self.users_span(span),
            _ => OwnSpan::other(0),
        }
    }

    fn event(&self, event: &Event<'_>) {
        match source(event.metadata()) {
            Source::Waker => waker_used(event),
            Source::Timer => observe(|own| timer_set(own, event)).unwrap_or(()),
            Source::User => self.users_event(event),
            Source::Spawn | Source::Acquire | Source::OtherTokio => {}
        }
    }

    fn enter(&self, span: &Id) {
        self.follow(span, true);
        OwnSpan::from_id(span.into_u64()).inspect(|span| span.tell(|own, task| own.entered(task)));
        self.owner(span).inspect(|user| user.enter(span));
    }

    fn exit(&self, span: &Id) {
        self.follow(span, false);
        OwnSpan::from_id(span.into_u64()).inspect(|span| span.tell(|own, task| own.exited(task)));
        self.owner(span).inspect(|user| user.exit(span));
    }

    fn record(&self, span: &Id, values: &Values<'_>) {
        self.owner(span).inspect(|user| user.record(span, values));
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        let owner = self.owner(span).and(self.owner(follows));
        owner.inspect(|user| user.record_follows_from(span, follows));
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.owner(span)
            .map_or_else(|| span.clone(), |user| user.clone_span(span))
    }

    fn try_close(&self, span: Id) -> bool {
        OwnSpan::from_id(span.into_u64())
            .inspect(|span| span.tell(|own, task| own.thread.task_closed(task)));
        self.owner(&span).is_some_and(|user| user.try_close(span))
    }

    fn current_span(&self) -> Current {
        self.user()
            .map_or_else(Current::none, Dispatch::current_span)
    }
}
