//! loom's stand-in for tokio: each task is a thread, and the clock never moves.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, Ordering};
use loom::sync::mpsc::{Receiver, Sender, channel};

/// Every wake-up leads to exactly one poll. loom's own `block_on` also explores reference counts
/// and spurious wake-ups, which multiplies the interleavings many times over.
#[derive(Debug)]
struct Parker {
    wakes: Sender<()>,
    /// Only the parked thread locks this. The mutex is there to make the receiver `Sync`.
    woken: Mutex<Receiver<()>>,
}

impl Default for Parker {
    fn default() -> Self {
        let (wakes, woken) = channel();
        Self {
            wakes,
            woken: Mutex::new(woken),
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wakes.send(()).expect("the parker holds the receiver");
    }
}

impl Parker {
    fn block_on<F: Future>(self: Arc<Self>, future: F) -> F::Output {
        let waker = Waker::from(self.clone());
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.woken
                .lock()
                .expect("never poisoned")
                .recv()
                .expect("the parker holds a sender");
        }
    }
}

/// Runs a future on this loom thread. A lost wake-up shows as a deadlock.
pub fn block_on<F: Future>(future: F) -> F::Output {
    Arc::<Parker>::default().block_on(future)
}

/// Fires at once if `period` is zero, and otherwise never, so no timer can hide a lost wake-up.
pub(crate) async fn timeout<F: Future>(period: Duration, future: F) -> Result<F::Output, ()> {
    let mut future = pin!(future);
    poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Pending if period.is_zero() => Poll::Ready(Err(())),
        poll => poll.map(Ok),
    })
    .await
}

#[derive(Clone)]
pub(crate) struct Spawner;

impl Spawner {
    pub(crate) fn here() -> Self {
        Self
    }

    pub(crate) fn is_available(&self) -> bool {
        true
    }

    pub(crate) fn spawn<F: Future + Send + 'static>(&self, future: F) -> JoinHandle<F::Output> {
        spawn(future)
    }

    /// As with tokio, an abort only keeps the work from beginning.
    pub(crate) fn spawn_blocking<T: 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        spawn(async move { work() })
    }
}

/// Runs `future` on a new loom thread, in no lifetime, until it ends or is aborted.
pub fn spawn<F: Future + Send + 'static>(future: F) -> JoinHandle<F::Output> {
    let abort = AbortHandle {
        aborted: Arc::default(),
        parker: Arc::default(),
    };
    let AbortHandle { aborted, parker } = abort.clone();
    let thread = loom::thread::spawn(move || {
        let mut future = pin!(future);
        parker.block_on(poll_fn(|cx| {
            if aborted.load(Ordering::Acquire) {
                return Poll::Ready(None);
            }
            future.as_mut().poll(cx).map(Some)
        }))
    });
    JoinHandle { abort, thread }
}

/// A task on a loom thread.
#[derive(Debug)]
pub struct JoinHandle<T> {
    abort: AbortHandle,
    thread: loom::thread::JoinHandle<Option<T>>,
}

impl<T> JoinHandle<T> {
    /// Waits for the task, and gives its output unless it was aborted.
    pub fn join(self) -> Option<T> {
        self.thread.join().expect("a panic fails the whole model")
    }

    /// A handle that aborts the task.
    pub fn abort_handle(&self) -> AbortHandle {
        self.abort.clone()
    }

    /// Aborts the task.
    pub fn abort(&self) {
        self.abort.abort();
    }
}

/// Aborts a task.
#[derive(Clone, Debug)]
pub struct AbortHandle {
    aborted: Arc<AtomicBool>,
    parker: Arc<Parker>,
}

impl AbortHandle {
    /// Has the task drop its future instead of polling it again.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::Release);
        self.parker.wake_by_ref();
    }
}
