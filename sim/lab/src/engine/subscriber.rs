//! The seam with tracing. tokio's task spans steer the lab, and the user's own spans and events
//! pass through to the subscriber that they would have reached anyway.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record as Values};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, dispatcher};
use tracing_core::span::Current;

use super::record::EventKind;
use super::run::{Run, with_current};
use super::tokio_spans::{Source, SpanOf, source, spawning, timer_set, unwinding, waker_used};
use crate::os::unhosted;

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
    run.with_world(|world| {
        world.log(world.current, EventKind::Log, |_| line);
    });
}
