//! The loop. A carrier is a thread that runs it, and polls lanes. When a task blocks or is
//! preempted, its carrier stays with it and another takes the loop over.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use lastorders_os::{self as os, Death, Host, Signal, hosted};

use super::program::{Lane, Seen};
use super::run::{Run, State, Work, wake_all};
use super::thread::Thread;
use crate::machine::{Next, Pause, Visit};
use crate::trace::{ActorId, CaveatKind, MomentId, NodeId, millis};

/// How long a patient run gives a thread outside it to show that the verdict depends on it.
const PATIENCE: Duration = Duration::from_secs(1);

impl Run {
    /// The new thread has the turn. It does `first`, and then runs the loop.
    pub(super) fn start_carrier(self: &Arc<Self>, first: impl FnOnce(&Thread) + Send + 'static) {
        let run = self.clone();
        let started = os::spawn_thread(move || {
            let Some(errand) = run.locked(|state| state.machine.add_errand(false)) else {
                return;
            };
            let thread = Thread::join(run, Arc::default(), errand, true);
            let carried = catch_unwind(AssertUnwindSafe(|| {
                thread.has_the_turn();
                hosted(|| first(&thread));
                thread.carry(errand);
            }));
            if carried.is_err() {
                let panic = thread.last_panic();
                let site = panic.site.map(|site| site.to_string()).unwrap_or_default();
                thread
                    .run
                    .fail(format!("the engine failed at {site}: {}", panic.message));
            }
            thread.leave();
        });
        if let Err(error) = started {
            self.fail(format!("cannot start a thread for the run: {error}"));
        }
    }
}

/// A lane that has been ticked, and what was seen of it if that was a visit.
type Returned = (ActorId, Box<dyn Lane>, Option<(Visit, Seen)>);

impl Thread {
    /// Returns when the run is over.
    fn carry(&self, errand: ActorId) -> Option<()> {
        // The lane just ticked goes back under the same lock as the next work is taken.
        let mut back: Option<Returned> = None;
        loop {
            let work = self.run.locked(|state| {
                if let Some((lane, event_loop, visited)) = back.take() {
                    state.slot(lane).lane = Some(event_loop);
                    match visited {
                        Some((visit, seen)) => state.machine.visited(
                            lane,
                            visit,
                            seen.sleep.map(millis),
                            seen.was_ticked,
                        ),
                        None => state.machine.pause(lane, Pause::Polled),
                    }
                }
                let next = self.next(state);
                let counts = &mut state.machine.record_mut().counts;
                counts.polls += u64::from(matches!(next, Work::Machine(Next::Poll(_))));
                counts.visits += u64::from(matches!(next, Work::Machine(Next::Visit(..))));
                let event_loop = match next {
                    Work::Machine(Next::Poll(lane) | Next::Visit(lane, _)) => {
                        state.slot(lane).lane.take()
                    }
                    _ => None,
                };
                (next, event_loop)
            });
            // Its tasks' destructors must not run on a thread that the run has given up on.
            std::mem::forget(back.take());
            let (next, event_loop) = match work? {
                (Work::Machine(next), event_loop) => (next, event_loop),
                (Work::Wake(wakers), _) => {
                    self.tracking(|| wake_all(wakers));
                    continue;
                }
            };
            match (next, event_loop) {
                (Next::Poll(lane), Some(mut event_loop)) => {
                    self.actor.set(lane);
                    hosted(|| event_loop.poll());
                    self.actor.set(errand);
                    self.flush_line();
                    self.panics.borrow_mut().clear();
                    back = Some((lane, event_loop, None));
                }
                (Next::Visit(lane, visit), Some(mut event_loop)) => {
                    let seen = match visit {
                        Visit::Serve => self.tracking(|| event_loop.visit(visit)),
                        _ => hosted(|| event_loop.visit(visit)),
                    };
                    back = Some((lane, event_loop, Some((visit, seen))));
                }
                (Next::Poll(_) | Next::Visit(..), None) => {
                    unreachable!("E3: the machine lends a lane to one thread at a time")
                }
                (Next::Resume(actor), _) => self.stand_by(actor)?,
                (Next::Arrive(_), _) => unreachable!("the state hands these to the kernel"),
                (Next::Fire(moment), _) => self.fire(moment)?,
                (Next::Deliver(signal), _) => self.deliver(signal)?,
                (Next::Raise(signal), _) => self.raise(signal),
                (Next::Listen(due, is_last), _) => self.run.locked(|state| {
                    state.in_kernel(|kernel, machine| {
                        kernel.listen_to_services(machine, due, is_last)
                    })
                })?,
                (Next::Close(lanes, node), _) => self.close(lanes, node)?,
                (Next::Linger, _) => self.linger(),
                (Next::Finish(ending), _) => self.finish(ending)?,
                (Next::Done, _) => {
                    let (is_blocked, patience) = self.run.locked(|State { machine, .. }| {
                        (machine.has_waiters(), machine.rules().watchdog)
                    })?;
                    if !(is_blocked && self.run.is_freed_by_a_neighbour(patience)) {
                        return self.wind_up();
                    }
                }
            }
        }
    }

    /// Runs code under test outside any turn. In a trace, it belongs to the last one.
    fn tracking<R>(&self, work: impl FnOnce() -> R) -> R {
        self.is_tracked.set(self.run.is_tracing);
        let result = hosted(work);
        self.is_tracked.set(false);
        self.watched.borrow_mut().clear();
        result
    }

    fn fire(&self, moment: MomentId) -> Option<()> {
        let latch = self.run.locked(|state| {
            state.evidence.something_fired();
            let latch = state.latches.remove(&moment)?;
            if latch.has_waiters() {
                state.machine.runs_code();
            }
            Some(latch)
        })?;
        self.tracking(|| latch.map(|latch| latch.fire()));
        Some(())
    }

    /// Gives the turn to a thread that waits for it, and waits to be needed again.
    fn stand_by(&self, actor: ActorId) -> Option<()> {
        let gate = self.run.locked(|state| {
            state.idle_carriers.push(self.gate.clone());
            state.slot(actor).gate.clone()
        })?;
        gate.expect("E3: an actor that is resumed has a seat")
            .open();
        self.gate.pass(None);
        self.has_the_turn();
        Some(())
    }

    fn deliver(&self, signal: Signal) -> Option<()> {
        if os::has_handler(signal) && self.needs_process("a server takes its stop as a signal") {
            self.run.locked(|state| state.machine.signalled(signal))?;
            self.tracking(|| os::deliver(signal));
        }
        Some(())
    }

    fn raise(&self, signal: Signal) {
        self.run.locked(|state| state.machine.act_as(0));
        if os::is_fatal(signal) {
            self.dying(Death::Signal(signal.0));
        }
        self.tracking(|| os::deliver(signal));
    }

    /// Returns whether the run has a process of its own, and ends it if not.
    pub(super) fn needs_process(&self, why: &str) -> bool {
        self.run.locked(|state| {
            let machine = &mut state.machine;
            machine
                .record_mut()
                .needs_process
                .get_or_insert_with(|| why.to_owned());
            if !self.run.has_own_process {
                let advice = "That takes a process for each run. Remove `isolate(false)`.";
                machine.escaped(machine.current(), why, advice, None);
            }
        });
        self.run.has_own_process
    }

    /// Drops lanes, and with them their tasks.
    pub(super) fn close(&self, lanes: Vec<ActorId>, node: Option<NodeId>) -> Option<()> {
        for lane in lanes {
            let lane = self.run.locked(|state| {
                state.machine.act_for_node_of(lane);
                state.slot(lane).lane.take()
            })?;
            self.run.progress.fetch_add(1, Relaxed);
            self.tracking(|| lane.map(Lane::close));
        }
        self.run.locked(|state| {
            if let Some(node) = node {
                state.in_kernel(|kernel, machine| kernel.close_all_of(machine, node));
            }
        })
    }

    fn linger(&self) {
        let (run, began) = (&self.run, Instant::now());
        let has_heard =
            || run.unblocked_from_outside.load(Relaxed) || run.woken_from_outside.get().is_some();
        while began.elapsed() < PATIENCE && !has_heard() {
            run.progress.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(1));
        }
        run.locked(|state| {
            has_heard().then(|| {
                state
                    .machine
                    .record_mut()
                    .caveat(CaveatKind::Stranger, 0, "")
            })
        });
    }
}
