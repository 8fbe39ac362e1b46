//! The races. Each takes the lifetime to try, real or twin.

use std::future::pending;
use std::sync::Arc;
use std::task::{Context, Waker};

use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use loom::thread::{self, JoinHandle};
use loom_tests::{block_on, reached};

use super::subject::Life;

pub(super) const OUTLIVED: &str = "admitted work had not ended when disposal returned";
pub(super) const DEADLOCK: &str = "deadlock";
pub(super) const BOTH_WAYS: &[&str] = &["admitted", "refused"];

/// Relaxed, so that only the lifetime's own synchronisation can make a mark visible.
#[derive(Clone, Default)]
pub(super) struct Marks(Arc<AtomicUsize>);

impl Marks {
    pub(super) fn mark(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(super) fn count(&self) -> usize {
        self.0.load(Relaxed)
    }
}

pub(super) struct MarkOnDrop(pub(super) Marks);

impl Drop for MarkOnDrop {
    fn drop(&mut self) {
        self.0.mark();
    }
}

fn dispose(life: &Life) {
    assert!(
        block_on(life.clone().dispose()),
        "disposal from outside must complete"
    );
}

/// A registration on another thread, which yields whether it was admitted.
struct Attempt {
    thread: JoinHandle<bool>,
    ended: Marks,
}

impl Attempt {
    fn start(life: &Life, register: fn(Life, Marks) -> bool) -> Self {
        let (life, ended) = (life.clone(), Marks::default());
        let marks = ended.clone();
        Self {
            thread: thread::spawn(move || register(life, marks)),
            ended,
        }
    }
}

/// Disposes, and checks that each attempt was refused or had ended, once, by then.
fn dispose_against<const N: usize>(life: &Life, attempts: [Attempt; N]) {
    dispose(life);
    let ended = attempts.each_ref().map(|attempt| attempt.ended.count());
    for (attempt, ended) in attempts.into_iter().zip(ended) {
        if attempt.thread.join().unwrap() {
            reached("admitted");
            assert_eq!(ended, 1, "{OUTLIVED}");
        } else {
            reached("refused");
        }
    }
}

fn hold_guard(life: Life, ended: Marks) -> bool {
    life.guard().map(|_guard| ended.mark()).is_some()
}

/// A guard admitted before the race begins, and dropped on another thread.
fn exiting_runner(life: &Life) -> Marks {
    let (guard, ended) = (life.clone().guard().unwrap(), Marks::default());
    let marks = ended.clone();
    thread::spawn(move || {
        marks.mark();
        drop(guard);
    });
    ended
}

pub(super) fn register_against_dispose(life: Life) {
    dispose_against(&life, [Attempt::start(&life, hold_guard)]);
}

pub(super) fn two_registrations_against_dispose(life: Life) {
    dispose_against(
        &life,
        [
            Attempt::start(&life, hold_guard),
            Attempt::start(&life, hold_guard),
        ],
    );
}

/// The task ends only if it hears the stop.
pub(super) fn spawn_against_dispose(life: Life) {
    let attempt = Attempt::start(&life, |life, ended| {
        let (stop, witness) = (life.clone().stopping(), MarkOnDrop(ended));
        life.spawn(Box::pin(async move {
            let _witness = witness;
            stop.await;
        }))
    });
    dispose_against(&life, [attempt]);
}

/// The task ends only if it is aborted.
pub(super) fn spawn_against_abort(life: Life) {
    let attempt = Attempt::start(&life, |life, ended| {
        let witness = MarkOnDrop(ended);
        life.spawn(Box::pin(async move {
            let _witness = witness;
            pending::<()>().await;
        }))
    });
    dispose_against(&life, [attempt]);
}

pub(super) fn two_disposers(life: Life) {
    let (ran, other) = (Marks::default(), life.clone());
    let (hook, seen) = (ran.clone(), ran.clone());
    assert!(life.on_dispose(Box::pin(async move { hook.mark() })));
    thread::spawn(move || {
        dispose(&other);
        assert_eq!(seen.count(), 1, "{OUTLIVED}");
    });
    dispose(&life);
    assert_eq!(ran.count(), 1, "{OUTLIVED}");
}

pub(super) fn last_exit_against_the_waiter(life: Life) {
    let guard = life.clone().guard().unwrap();
    thread::spawn(move || drop(guard));
    dispose(&life);
}

/// The child's owner is kept, so only the parent can run its hook.
pub(super) fn child_against_dispose(life: Life) {
    let (parent, ran) = (life.clone(), Marks::default());
    let hook = ran.clone();
    let creator = thread::spawn(move || {
        let child = parent.child()?;
        Some((
            child.on_dispose(Box::pin(async move { hook.mark() })),
            child,
        ))
    });
    dispose(&life);
    let ran = ran.count();
    match creator.join().unwrap() {
        Some((hooked, child)) => {
            reached(if hooked {
                "admitted"
            } else {
                "closed while empty"
            });
            assert_eq!(ran, usize::from(hooked), "{OUTLIVED}");
            assert!(child.guard().is_none(), "{OUTLIVED}");
        }
        None => reached("refused"),
    }
}

/// Whoever has seen the parent's stop finds the child closed, though the stop is still travelling.
pub(super) fn child_admission_against_the_parents_stop(life: Life) {
    let (child, stop) = (life.clone().child().unwrap(), life.clone().stopping());
    let kept = child.clone();
    thread::spawn(move || {
        block_on(stop);
        assert!(child.guard().is_none(), "admitted after the stop");
    });
    dispose(&life);
    drop(kept);
}

pub(super) fn hook_against_dispose(life: Life) {
    let add = |life: Life, ran: Marks| life.on_dispose(Box::pin(async move { ran.mark() }));
    dispose_against(&life, [Attempt::start(&life, add)]);
}

pub(super) fn writes_are_visible_after_disposal(life: Life) {
    let ended = exiting_runner(&life);
    dispose(&life);
    assert_eq!(ended.count(), 1, "a runner's write is not visible");
}

pub(super) fn dropped_dispose_future(life: Life) {
    let ended = exiting_runner(&life);
    let first = life
        .clone()
        .dispose()
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    if first.is_pending() {
        reached("dropped part-way");
    }
    dispose(&life);
    assert_eq!(ended.count(), 1, "{OUTLIVED}");
}

pub(super) fn dispose_from_inside(life: Life) {
    let inner = life.clone().dispose();
    assert!(life.clone().spawn(Box::pin(async {
        assert!(!inner.await, "it cannot be complete")
    })));
    dispose(&life);
}
