//! A test that has no `Sim`. It runs on its own real runtime, whose threads are actors, so the lab
//! varies only what that runtime could.

use std::future::{Future, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use lastorders_os::{Host, unhosted, watching_clones};
use tokio::runtime::Builder;

use super::member::Member;
use super::panics::message_of;
use crate::model::{Executor, Lifespan, Mishap, Panicked};
use crate::tokio_rt::seed_runtime;
use crate::world::Purpose;

/// What libtest gives a test, and as much again for the lab's own frames.
const STACK_BYTES: usize = 4 << 20;
/// How many turns of its runtime a test's tasks get to end, before they count as leaks.
const SETTLING_TURNS: u32 = 1_000;

pub(crate) type TestFuture = Pin<Box<dyn Future<Output = Result<(), String>>>>;

pub(crate) struct Test {
    pub(crate) name: Option<String>,
    pub(crate) builder: fn() -> Builder,
    pub(crate) is_local: bool,
    pub(crate) starts_paused: bool,
    /// What its panic must say, if it must panic.
    pub(crate) should_panic: Option<&'static str>,
    pub(crate) body: Box<dyn Fn() -> TestFuture + Send + Sync>,
}

/// What a test's return value means, with the error that it would print.
pub(crate) fn outcome_of(value: impl Termination) -> Result<(), String> {
    let member = Member::get();
    member.iter().for_each(|member| member.flush_line());
    member.iter().for_each(|member| member.keeps_line.set(true));
    let passes = format!("{:?}", value.report()) == format!("{:?}", ExitCode::SUCCESS);
    let printed = member
        .map(|member| (member.keeps_line.set(false), member.line.take()).1)
        .unwrap_or_default();
    let error = String::from_utf8_lossy(&printed);
    if passes {
        Ok(())
    } else {
        Err(error.trim().trim_start_matches("Error: ").to_owned())
    }
}

impl Test {
    /// Once, with no lab, as `#[tokio::test]` would.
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
}

impl Member {
    pub(super) fn start_test(&self, test: Arc<Test>) {
        self.run
            .locked(|state| state.world.tasks.next_root = Some(0));
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = test
            .name
            .iter()
            .fold(thread, |thread, name| thread.name(name.clone()));
        // A failure to start it has been reported through the host.
        let _ = thread.spawn(move || Member::get().map(|member| member.run_test(&test)));
    }

    fn run_test(&self, test: &Test) {
        let result = catch_unwind(AssertUnwindSafe(|| self.drive(test)));
        let panic = self.last_panic();
        self.panics.borrow_mut().clear();
        let mishap = match (result, test.should_panic) {
            (Ok(Ok(())), None) => return,
            (Ok(Err(error)), _) => Mishap::Error(0, error),
            (Ok(Ok(())), Some(_)) => Mishap::Error(0, "the test should have panicked".into()),
            (Err(payload), expected) => {
                // `resume_unwind` passes on a message that no hook hears again.
                let message = message_of(&*payload).map_or(panic.message.clone(), str::to_owned);
                if expected.is_some_and(|expected| message.contains(expected)) {
                    return self.run.node_returned(0, Ok(()));
                }
                let site = panic.site.filter(|_| panic.message == message);
                self.run.locked(|state| {
                    state.world.task_panicked(
                        0,
                        Panicked {
                            site,
                            message,
                            stack: None,
                        },
                    )
                });
                return;
            }
        };
        self.run
            .locked(|state| state.world.record.mishaps.push(mishap));
    }

    fn drive(&self, test: &Test) -> Result<(), String> {
        let mut body = Box::pin(async {
            let result = (test.body)().await;
            if self.run.policy.lifespan == Lifespan::UntilRootSettles {
                self.settle().await;
            }
            self.run.node_returned(0, Ok(()));
            result
        });
        let mut poll = |cx: &mut Context<'_>| {
            let watched = self
                .run
                .is_detailed
                .then(|| watching_clones(cx.waker().clone(), note_clone));
            body.as_mut().poll(&mut Context::from_waker(
                watched.as_ref().unwrap_or(cx.waker()),
            ))
        };
        if self.run.policy.executor == Executor::OwnOnLanes && !test.is_local {
            return self.drive_on_lanes(test, &mut poll);
        }
        let mut builder = (test.builder)();
        seed_runtime(&mut builder, self.run.entropy);
        test.block_on(builder, poll_fn(|cx| (poll(cx), self.look_for_a_pause()).0))
    }

    /// Gives each of the test's tasks a lane, so that any of them can go first.
    fn drive_on_lanes<R>(
        &self,
        test: &Test,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<R>,
    ) -> R {
        let Some((_, base)) = self.lane(0, Purpose::Home) else {
            self.park_for_ever()
        };
        self.run.is_paused.store(test.starts_paused, Relaxed);
        base.block_on(poll_fn(|cx| {
            self.go_home(0);
            let polled = catch_unwind(AssertUnwindSafe(|| poll(cx)));
            self.resume_lanes();
            self.entered.borrow_mut().leave();
            let polled = polled.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            if polled.is_pending() {
                // If it has only yielded, `block_on` would poll it again at once.
                unhosted(|| self.yield_now());
            }
            polled
        }))
    }

    /// Waits until all that was about to happen has, such as the end of an aborted task.
    async fn settle(&self) {
        let is_busy = || self.run.locked(|state| state.world.scheduler.is_busy()) == Some(true);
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
    Member::get().inspect(|member| member.note_test_waker());
}
