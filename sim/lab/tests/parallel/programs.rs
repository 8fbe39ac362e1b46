//! Seeded random programs: a few tasks and threads, each with a few operations on shared things.

use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, Once, OnceLock, RwLock, Weak, mpsc};

use lastorders::{Sim, Stop};
use tokio::sync;

use crate::support::ms;

/// What a program's operations are on. Two that differ in this seldom meet, so a program keeps to
/// one or two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Thing {
    /// An atomic whose hooks are called by hand, so that any build shows it to the lab.
    Hooked,
    Atomic,
    StdLocks,
    StdChannel,
    TokioLocks,
    TokioChannels,
    Arc,
    Once,
    Condvar,
    Stop,
    Time,
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    thing: Thing,
    which: u8,
    ordering: Ordering,
    value: u8,
}

#[derive(Clone, Debug)]
pub(crate) struct Program {
    width: u8,
    /// Each actor's operations, and whether it is a thread.
    actors: Vec<(Vec<Operation>, bool)>,
}

impl Program {
    pub(crate) fn random(seed: u64, things: &[Thing]) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let own = [
            things[seed as usize % things.len()],
            rng.choice(things).copied().unwrap(),
        ];
        let count = rng.u8(2..=3);
        let actor = |_| {
            let is_a_thread = rng.u8(..4) == 0;
            let length = rng.u8(1..=5 - count);
            let operation = |_| Operation {
                thing: own[usize::from(rng.u8(..4) == 0)],
                which: rng.u8(..),
                ordering: rng
                    .choice([Relaxed, Acquire, Release, AcqRel, SeqCst])
                    .unwrap(),
                value: rng.u8(1..4),
            };
            (Vec::from_iter((0..length).map(operation)), is_a_thread)
        };
        Self {
            actors: (0..count).map(actor).collect(),
            width: (seed / things.len() as u64 % 4) as u8,
        }
    }

    pub(crate) fn hears_the_stop(&self) -> bool {
        let mut operations = self.actors.iter().flat_map(|actor| &actor.0);
        operations.any(|operation| operation.thing == Thing::Stop)
    }

    /// Reaches one label, which tells all that the operations returned.
    pub(crate) async fn run(self, sim: Sim) {
        let (tell, stop) = sync::oneshot::channel();
        let stop = match self.hears_the_stop() {
            true => {
                sim.server("server", |stop| async move { drop(tell.send(stop)) });
                stop.await.ok()
            }
            false => None,
        };
        let counted = Arc::new(());
        let shared = Arc::new(Shared::new(self.width, stop, Arc::downgrade(&counted)));
        let handles = Vec::from_iter(self.actors.iter().map(|_| Some(counted.clone())));
        drop(counted);
        let actors =
            self.actors
                .into_iter()
                .zip(handles)
                .map(|((operations, is_a_thread), mut handle)| {
                    let shared = shared.clone();
                    if is_a_thread {
                        return tokio::task::spawn_blocking(move || {
                            let seen = operations
                                .iter()
                                .map(|&operation| shared.apply(operation, &mut handle));
                            (seen.collect(), handle)
                        });
                    }
                    tokio::spawn(async move {
                        let mut seen = Vec::new();
                        for operation in operations {
                            seen.push(shared.apply_in_a_task(operation, &mut handle).await);
                        }
                        (seen, handle)
                    })
                });
        let mut results = Vec::new();
        for actor in Vec::from_iter(actors) {
            results.push(actor.await.unwrap());
        }
        let seen = Vec::from_iter(results.iter().map(|result| &result.0));
        sim.reached(format!("{seen:?} {:?}", shared.last_values()));
    }
}

#[allow(unsafe_code)]
mod hooked {
    use std::sync::atomic::AtomicU64;

    unsafe extern "C" {
        fn __tsan_atomic64_load(word: *mut u64, ordering: i32) -> u64;
        fn __tsan_atomic64_store(word: *mut u64, value: u64, ordering: i32);
        fn __tsan_atomic64_fetch_add(word: *mut u64, value: u64, ordering: i32) -> u64;
        fn __tsan_atomic64_fetch_sub(word: *mut u64, value: u64, ordering: i32) -> u64;
        fn __tsan_atomic64_compare_exchange_val(
            word: *mut u64,
            old: u64,
            new: u64,
            a: i32,
            b: i32,
        ) -> u64;
    }

    pub(super) fn apply(word: &AtomicU64, which: u8, value: u64) -> u64 {
        let word = word.as_ptr();
        // SAFETY: it is an atomic's own pointer, and each hook makes one atomic operation on it.
        unsafe {
            match which % 6 {
                0 | 1 => __tsan_atomic64_load(word, 0),
                2 => (__tsan_atomic64_store(word, value, 0), 0).1,
                3 => __tsan_atomic64_fetch_add(word, 1, 0),
                4 => __tsan_atomic64_fetch_sub(word, 1, 3),
                _ => __tsan_atomic64_compare_exchange_val(word, 1, value, 0, 0),
            }
        }
    }
}

macro_rules! on_an_atomic {
    ($word:expr, $operation:expr) => {{
        let (
            word,
            Operation {
                which,
                ordering,
                value,
                ..
            },
        ) = (&$word, $operation);
        let (load, store) = match ordering {
            Relaxed | SeqCst => (ordering, ordering),
            _ => (Acquire, Release),
        };
        u64::from(match which % 15 {
            0..3 => word.load(load),
            3 => (word.store(value.into(), store), 0).1,
            4 => word.swap(value.into(), ordering),
            5 | 6 => word.fetch_add(1, ordering),
            7 => word.fetch_sub(1, ordering),
            8 => word.fetch_and(value.into(), ordering),
            9 => word.fetch_or(value.into(), ordering),
            10 => word.fetch_xor(value.into(), ordering),
            11 => word.fetch_nand(value.into(), ordering),
            12 => word.fetch_max(value.into(), ordering),
            13 => word.fetch_min((value - 1).into(), ordering),
            _ => word
                .compare_exchange(1, value.into(), ordering, load)
                .unwrap_or_else(|old| old),
        })
    }};
}

struct Shared {
    width: u8,
    hooked: [AtomicU64; 2],
    atomics: (AtomicU8, AtomicU16, AtomicU32, AtomicU64),
    mutex: Mutex<u8>,
    changed: Condvar,
    rw_lock: RwLock<u8>,
    channel: (mpsc::SyncSender<u8>, Mutex<mpsc::Receiver<u8>>),
    once: (Once, OnceLock<u8>),
    weak: Weak<()>,
    async_mutex: sync::Mutex<u8>,
    permits: sync::Semaphore,
    notify: sync::Notify,
    queue: (
        sync::mpsc::Sender<u8>,
        sync::Mutex<sync::mpsc::Receiver<u8>>,
    ),
    watch: sync::watch::Sender<u8>,
    stop: Option<Stop>,
}

impl Shared {
    fn new(width: u8, stop: Option<Stop>, weak: Weak<()>) -> Self {
        let (channel, queue) = (mpsc::sync_channel(1), sync::mpsc::channel(1));
        Self {
            width,
            hooked: [1.into(), 1.into()],
            atomics: (1.into(), 1.into(), 1.into(), 1.into()),
            mutex: Mutex::new(0),
            changed: Condvar::new(),
            rw_lock: RwLock::new(0),
            channel: (channel.0, Mutex::new(channel.1)),
            once: (Once::new(), OnceLock::new()),
            weak,
            async_mutex: sync::Mutex::new(0),
            permits: sync::Semaphore::new(1),
            notify: sync::Notify::new(),
            queue: (queue.0, sync::Mutex::new(queue.1)),
            watch: sync::watch::Sender::new(0),
            stop,
        }
    }

    fn last_values(&self) -> [u64; 4] {
        let atomic = self.on_the_atomic(Operation {
            thing: Thing::Atomic,
            which: 0,
            ordering: SeqCst,
            value: 0,
        });
        let [first, second] = self.hooked.each_ref().map(|word| hooked::apply(word, 0, 0));
        [first, second, atomic, (*self.mutex.lock().unwrap()).into()]
    }

    fn on_the_atomic(&self, operation: Operation) -> u64 {
        match self.width {
            0 => on_an_atomic!(self.atomics.0, operation),
            1 => on_an_atomic!(self.atomics.1, operation),
            2 => on_an_atomic!(self.atomics.2, operation),
            _ => on_an_atomic!(self.atomics.3, operation),
        }
    }

    /// Each wait has a timeout, so that every program ends.
    async fn apply_in_a_task(&self, operation: Operation, handle: &mut Option<Arc<()>>) -> u64 {
        let Operation {
            thing,
            which,
            value,
            ..
        } = operation;
        let limit = ms(5);
        match (thing, which % 6) {
            (Thing::TokioLocks, 0 | 1) => {
                std::mem::replace(&mut *self.async_mutex.lock().await, value).into()
            }
            (Thing::TokioLocks, 2) => tokio::time::timeout(limit, self.notify.notified())
                .await
                .is_ok()
                .into(),
            (Thing::TokioChannels, 0 | 1) => {
                let next = async { self.queue.1.lock().await.recv().await };
                tokio::time::timeout(limit, next)
                    .await
                    .ok()
                    .flatten()
                    .map_or(0, u64::from)
            }
            (Thing::Time, 0..3) => (tokio::task::yield_now().await, 0).1,
            (Thing::Time, _) => (tokio::time::sleep(limit).await, 0).1,
            _ => self.apply(operation, handle),
        }
    }

    fn apply(&self, operation: Operation, handle: &mut Option<Arc<()>>) -> u64 {
        let Operation {
            thing,
            which,
            value,
            ..
        } = operation;
        let replace = |old: &mut u8| u64::from(std::mem::replace(old, value));
        let refused = u64::MAX;
        match (thing, which % 6) {
            (Thing::Hooked, _) => {
                hooked::apply(&self.hooked[usize::from(which > 170)], which, value.into())
            }
            (Thing::Atomic, _) => self.on_the_atomic(operation),
            (Thing::StdLocks, 0 | 1) => replace(&mut self.mutex.lock().unwrap()),
            (Thing::StdLocks, 2) => self
                .mutex
                .try_lock()
                .map_or(refused, |mut held| replace(&mut held)),
            (Thing::StdLocks, 3) => replace(&mut self.rw_lock.write().unwrap()),
            (Thing::StdLocks, 4) => (*self.rw_lock.read().unwrap()).into(),
            (Thing::StdLocks, _) => self
                .rw_lock
                .try_read()
                .map_or(refused, |held| (*held).into()),
            (Thing::StdChannel, 0..3) => self.channel.0.try_send(value).is_ok().into(),
            (Thing::StdChannel, _) => self
                .channel
                .1
                .lock()
                .unwrap()
                .try_recv()
                .map_or(refused, u64::from),
            (Thing::TokioLocks, 0 | 1) => self
                .async_mutex
                .try_lock()
                .map_or(refused, |mut held| replace(&mut held)),
            (Thing::TokioLocks, 2 | 3) => (self.notify.notify_waiters(), 0).1,
            (Thing::TokioLocks, 4) => (self.notify.notify_one(), 0).1,
            (Thing::TokioLocks, _) => self.permits.try_acquire().is_ok().into(),
            (Thing::TokioChannels, 0..4) => self.queue.0.try_send(value).is_ok().into(),
            (Thing::TokioChannels, 4) => self.watch.send_replace(value).into(),
            (Thing::TokioChannels, _) => (*self.watch.borrow()).into(),
            (Thing::Arc, 0) => (drop(handle.take()), 0).1,
            (Thing::Arc, 1) => self.weak.strong_count() as u64,
            (Thing::Arc, 2) => self.weak.upgrade().is_some().into(),
            (Thing::Arc, 3) => handle
                .take()
                .is_some_and(|own| Arc::try_unwrap(own).is_ok())
                .into(),
            (Thing::Arc, 4) => handle.take().and_then(Arc::into_inner).is_some().into(),
            (Thing::Arc, _) => (drop(handle.clone()), 0).1,
            (Thing::Once, 0) => {
                let mut was_first = false;
                self.once.0.call_once(|| was_first = true);
                was_first.into()
            }
            (Thing::Once, 1) => self.once.0.is_completed().into(),
            (Thing::Once, 2) => self.once.1.get().map_or(refused, |&value| value.into()),
            (Thing::Once, 3) => self.once.1.set(value).is_ok().into(),
            (Thing::Once, _) => (*self.once.1.get_or_init(|| value)).into(),
            (Thing::Condvar, 0..3) => {
                let held = self.mutex.lock().unwrap();
                let (mut held, wait) = self.changed.wait_timeout(held, ms(5)).unwrap();
                2 * replace(&mut held) + u64::from(wait.timed_out())
            }
            (Thing::Condvar, 3 | 4) => (self.changed.notify_one(), 0).1,
            (Thing::Condvar, _) => (self.changed.notify_all(), 0).1,
            (Thing::Stop, _) => self.stop.as_ref().is_some_and(Stop::is_set).into(),
            (Thing::Time, _) => (std::thread::sleep(ms(5)), 0).1,
        }
    }
}
