//! A scenario or a test, as the program that the engine runs.

use std::any::Any;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;

use lastorders_engine::{Frame, Meaning, Program, Purpose, Run, Thread, variable};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level};
use tracing_subscriber::filter::Targets;

use super::meaning::meaning;
use super::observer::{Local, Observer, Shared};
use super::subscriber::for_search;
use super::test::Test;

pub(crate) type ScenarioFuture = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

pub(crate) enum Subject {
    Scenario(Arc<dyn Fn(Arc<Run>) -> ScenarioFuture + Send + Sync>),
    Test(Arc<Test>),
}

pub(crate) struct Tokio {
    subject: Subject,
    dispatch: Dispatch,
}

impl Tokio {
    pub(crate) fn new(subject: Subject) -> Result<Arc<Self>, String> {
        // It is the user's own subscriber's too, and may have syntax that only that one knows.
        let logs = variable("RUST_LOG", |text| Ok(text.parse().ok()))?.flatten();
        let logs = logs.unwrap_or_else(|| Targets::new().with_default(Level::INFO));
        let dispatch = for_search(logs);
        Ok(Arc::new(Self { subject, dispatch }))
    }
}

impl Program for Tokio {
    fn start(&self, thread: &Thread) {
        match &self.subject {
            Subject::Scenario(scenario) => {
                let (scenario, run) = (scenario.clone(), thread.run().clone());
                Observer::of(thread).spawn_root(0, 0, async move { scenario(run).await });
            }
            Subject::Test(test) => test.clone().start(thread),
        }
    }

    fn run_state(&self) -> Box<dyn Any + Send> {
        Box::<Shared>::default()
    }

    fn thread_state(&self) -> Box<dyn Any> {
        Box::new(Local::subscribed_to(&self.dispatch))
    }

    fn thread_leaves(&self, thread: &Thread) {
        Observer::of(thread).unsubscribe();
    }

    fn before_call(&self, thread: &Thread) {
        Observer::of(thread).end_redirect();
        Observer::of(thread).notice_selects();
    }

    fn within_runtime(&self, thread: &Thread, work: &mut dyn FnMut()) {
        let observer = Observer::of(thread);
        // Once the lanes are closed, a destructor still needs some handle to spawn on.
        let home = observer.lane(0, Purpose::Home).map(|(_, home)| home);
        let handle = home.or_else(|| observer.shared(|shared| shared.handles().next().cloned())?);
        let _entered = handle.as_ref().map(|handle| handle.enter());
        work();
    }

    fn audit(&self, thread: &Thread) {
        Observer::of(thread).refuse_a_paused_clock();
    }

    fn holds_a_worker(&self, thread: &Thread) -> bool {
        Observer::of(thread).holds_a_worker()
    }

    fn meaning(&self, frames: &[Frame], has_guests: bool) -> Option<Meaning> {
        meaning(frames, has_guests)
    }

    fn take_locks(&self) {
        drop(Dispatch::new(NoSubscriber::new()));
    }
}
