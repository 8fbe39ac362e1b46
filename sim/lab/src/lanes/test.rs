//! A test that has no `Sim`. It runs on its own real runtime, whose threads are actors, so the lab
//! varies only what that runtime could.

use std::future::{Future, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use lastorders_engine::{Lifespan, Thread, message_of};
use lastorders_os::watching_clones;
use tokio::runtime::Builder;

use super::event_loops::seed_runtime;
use super::observer::{Observer, observe};

/// How many turns of its runtime a test's tasks get to end, before they count as leaks.
const SETTLING_TURNS: u32 = 1_000;

pub(crate) type TestFuture = Pin<Box<dyn Future<Output = Result<(), String>>>>;

pub(crate) struct Test {
    pub(crate) name: Option<String>,
    pub(crate) builder: fn() -> Builder,
    pub(crate) is_local: bool,
    /// What its panic must say, if it must panic.
    pub(crate) should_panic: Option<&'static str>,
    pub(crate) body: Box<dyn Fn() -> TestFuture + Send + Sync>,
}

/// What a test's return value means, with the error that it would print.
pub(crate) fn outcome_of(value: impl Termination) -> Result<(), String> {
    let report = || format!("{:?}", value.report()) == format!("{:?}", ExitCode::SUCCESS);
    let (passes, printed) = match Thread::current() {
        Some(thread) => thread.capturing(report),
        None => (report(), Vec::new()),
    };
    let error = String::from_utf8_lossy(&printed);
    if passes {
        Ok(())
    } else {
        Err(error.trim().trim_start_matches("Error: ").to_owned())
    }
}

impl Test {
    /// Once, as `#[tokio::test]` would, for a hunt to host.
    pub(crate) fn run_natively(&self) {
        let result = catch_unwind(AssertUnwindSafe(|| {
            self.block_on((self.builder)(), (self.body)())
        }));
        match (result, self.should_panic) {
            (Ok(result), expected) => {
                assert!(result.is_ok() && expected.is_none(), "the test fails")
            }
            (Err(panic), expected)
                if expected.is_some_and(|expected| {
                    message_of(&*panic).unwrap_or("").contains(expected)
                }) => {}
            (Err(panic), _) => std::panic::resume_unwind(panic),
        }
    }

    fn block_on<R>(&self, mut builder: Builder, body: impl Future<Output = R>) -> R {
        const FAILED: &str = "cannot build the test's runtime";
        match self.is_local {
            true => builder
                .enable_all()
                .build_local(Default::default())
                .expect(FAILED)
                .block_on(body),
            false => builder.enable_all().build().expect(FAILED).block_on(body),
        }
    }

    pub(super) fn start(self: Arc<Self>, carrier: &Thread) {
        carrier.start_root(self.name.clone(), move |thread| {
            let result = catch_unwind(AssertUnwindSafe(|| Observer::of(thread).drive(&self)));
            let is_expected =
                |message: &str| self.should_panic.is_some_and(|part| message.contains(part));
            match result {
                Err(payload) => thread.root_panicked(&*payload, is_expected),
                Ok(Err(error)) => thread.root_failed(error),
                Ok(Ok(())) if self.should_panic.is_some() => {
                    thread.root_failed("the test should have panicked".into());
                }
                Ok(Ok(())) => {}
            }
            thread.forget_panics();
        });
    }
}

impl Observer<'_> {
    fn drive(self, test: &Test) -> Result<(), String> {
        let run = self.thread.run();
        let mut body = Box::pin(async {
            let result = (test.body)().await;
            if run.lifespan() == Lifespan::UntilRootSettles {
                self.settle().await;
            }
            run.node_returned(0, Ok(()));
            result
        });
        let mut poll = |cx: &mut Context<'_>| {
            let watched = run
                .is_detailed()
                .then(|| watching_clones(cx.waker().clone(), note_clone));
            body.as_mut().poll(&mut Context::from_waker(
                watched.as_ref().unwrap_or(cx.waker()),
            ))
        };
        let mut builder = (test.builder)();
        seed_runtime(&mut builder, run.entropy());
        test.block_on(
            builder,
            poll_fn(|cx| {
                let polled = self.watching_selects(|| poll(cx));
                self.look_for_a_pause();
                polled
            }),
        )
    }

    /// Waits until all that was about to happen has, such as the end of an aborted task.
    async fn settle(self) {
        let is_busy = || self.thread.is_anything_busy();
        for _ in 0..SETTLING_TURNS {
            let was_busy = is_busy();
            tokio::time::sleep(Duration::from_millis(1)).await;
            if !was_busy && !is_busy() {
                break;
            }
        }
    }
}

fn note_clone() {
    observe(|own| {
        own.notice_selects();
        own.thread.root_waker_cloned();
    });
}
