//! The loop on a run's own thread: step until the end, judge, tear down.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use super::actors::Body;
use super::baton::Pause;
use super::hooks::LaneId;
use super::idle::Ending;
use super::lanes::{EventLoop, shut_down};
use super::record::{CaveatKind, EventKind, Fault, TaskId};
use super::run::{NOBODY, Run};
use super::schedule::Next;
use super::world::World;
use crate::kind::Kind;
use crate::os::{Block, unhosted};
use crate::rules::millis;
use crate::sync::lock;

/// How long a patient run gives a real thread to show that the verdict depends on it.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many turns a blocking closure gets to finish after the run.
const TEARDOWN_TURNS: usize = 1_000;

pub(crate) const THREAD_ADVICE: &str = "The lab cannot order a thread or keep it to virtual time. Use\n\
    spawn_blocking, which it does control, and keep no task or channel in a static.";

/// What the last turn left for the world to take in.
enum Outcome {
    Nothing,
    Polled(Box<EventLoop>),
    Paused(Pause),
    Fired,
}

pub(super) struct Driver<'a> {
    run: &'a Run,
    /// Wait in real time for real threads, as the replay that confirms a fault does.
    is_patient: bool,
    woken: Vec<LaneId>,
}

impl<'a> Driver<'a> {
    pub(super) fn new(run: &'a Run, is_patient: bool) -> Self {
        Self {
            run,
            is_patient,
            woken: Vec::new(),
        }
    }

    /// Returns `None` if the watchdog gave up on the run meanwhile.
    pub(super) fn drive(mut self) -> Option<()> {
        let ending = self.step_to_the_end()?;
        self.run_final_checks(ending)?;
        let mut world = lock(&self.run.world).take()?;
        let mut record = world.judge(ending);
        if let Some(waits) = &self.run.waits {
            record.waits = mem::take(&mut lock(waits).watched);
        }
        self.run.publish(Some(Ok(record)), false);
        let abandoned = self.tear_down(world);
        if let Some(Ok(record)) = &mut lock(&self.run.verdict).record {
            record.abandoned_threads = abandoned;
        }
        Some(())
    }

    fn step_to_the_end(&mut self) -> Option<Ending> {
        let run = self.run;
        let mut outcome = Outcome::Nothing;
        loop {
            let next = run.with_world(|world| self.decide(world, outcome))?;
            outcome = Outcome::Nothing;
            match next {
                Err(ending) => return Some(ending),
                Ok(Next::Poll(mut lane)) => {
                    lane.tick(1);
                    lock(&run.panics).clear();
                    outcome = Outcome::Polled(lane);
                }
                Ok(Next::Resume(task)) => outcome = Outcome::Paused(self.resume(task)),
                Ok(Next::Wake(waker)) => waker.wake(),
                Ok(Next::Fire(signals)) => {
                    signals.iter().for_each(|signal| signal.fire());
                    outcome = Outcome::Fired;
                }
                Ok(Next::Crash(lanes)) => {
                    lanes.into_iter().for_each(EventLoop::shutdown_background)
                }
                Ok(Next::SettleThreads) => run.baton.settle_all(),
                Ok(Next::Linger) => self.linger(),
                Ok(Next::Again | Next::Idle) => {}
            }
        }
    }

    fn decide(&mut self, world: &mut World, outcome: Outcome) -> Result<Next, Ending> {
        self.take_in_wakes(world, matches!(outcome, Outcome::Fired));
        match outcome {
            Outcome::Polled(lane) => world.polled(lane),
            Outcome::Paused(pause) => world.paused(pause),
            Outcome::Nothing | Outcome::Fired => {}
        }
        if let Some(lane) = *lock(&self.run.woken_from_outside) {
            let headline = "a real thread wakes a task";
            world.escaped(world.actors.all[lane].task, headline, THREAD_ADVICE);
        }
        if world.is_spoiled {
            return Err(Ending::CutShort);
        }
        let mut next = world.relieve_spin()?.unwrap_or(Next::Again);
        loop {
            next = match next {
                Next::Again => {
                    self.take_in_wakes(world, false);
                    world.next()
                }
                Next::Idle if self.is_patient && self.may_depend_on_a_thread() => {
                    self.is_patient = false;
                    return Ok(Next::Linger);
                }
                Next::Idle => world.idle()?,
                work => {
                    self.run.progress.store(world.record.step_count, Relaxed);
                    return Ok(work);
                }
            };
        }
    }

    fn take_in_wakes(&mut self, world: &mut World, by_moment: bool) {
        loop {
            mem::swap(&mut self.woken, &mut *lock(&self.run.woken));
            if self.woken.is_empty() {
                return;
            }
            for lane in self.woken.drain(..) {
                world.lane_woken(lane, by_moment);
            }
        }
    }

    fn resume(&self, task: TaskId) -> Pause {
        self.run.running.store(task, Relaxed);
        let pause = self.run.baton.lend(task);
        self.run.running.store(NOBODY, Relaxed);
        pause
    }

    fn may_depend_on_a_thread(&self) -> bool {
        self.run.threads_alive.load(Acquire) > 0 || self.run.woke_a_thread.load(Relaxed)
    }

    /// Waits for the threads that the run started to end, or for any thread to wake a task.
    fn linger(&mut self) {
        let run = self.run;
        let started_one = run.threads_alive.load(Acquire) > 0;
        let have_ended = || started_one && run.threads_alive.load(Acquire) == 0;
        let woke_a_task = || lock(&run.woken_from_outside).is_some();
        unhosted(|| {
            let began = Instant::now();
            while began.elapsed() < PATIENCE && !have_ended() && !woke_a_task() {
                run.progress.fetch_add(1, Relaxed);
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        if have_ended() {
            // A later thread gets the same patience.
            run.woke_a_thread.store(false, Relaxed);
            self.is_patient = true;
        } else if started_one {
            run.with_world(|world| world.caveat(CaveatKind::ThreadStillRunning, world.current));
        }
    }

    fn run_final_checks(&self, ending: Ending) -> Option<()> {
        let run = self.run;
        let (checks, home) = run.with_world(|world| {
            world.current = 0;
            if world.actors.has_a_paused_clock() {
                let advice = "The lab's clock jumps over idle time by itself. Remove the call.";
                world.escaped(0, "the scenario calls tokio::time::pause", advice);
            }
            // After a panic, the state that they would check means nothing.
            let wanted = world.has_settled(ending) && !world.has_reportable_panic();
            match wanted && !world.at_end.is_empty() {
                true => (mem::take(&mut world.at_end), world.home_lane(0).cloned()),
                false => (Vec::new(), None),
            }
        })?;
        let _entered = home.as_ref().map(|home| home.enter());
        for (added_at, check) in checks {
            if catch_unwind(AssertUnwindSafe(check)).is_err() {
                let panic = run.last_panic();
                let site = panic.site.unwrap_or(added_at);
                let fault = Fault::new(Kind::Panic, site, "an at_end check fails".into());
                run.with_world(|world| {
                    world.log(0, EventKind::Panic, |_| "at_end FAILS".into());
                    world.add_panic(fault.fact("at", site.to_string()), panic.message);
                })?;
            }
        }
        Some(())
    }

    /// Drops everything. Returns how many blocking closures would not finish.
    fn tear_down(&self, mut world: World) -> u64 {
        let run = self.run;
        let still_blocking = |actor: &super::actors::Actor| match actor.body {
            Body::Thread(block) => Some((actor.task, block)),
            _ => None,
        };
        let mut closures: Vec<_> = world.actors.all.iter().filter_map(still_blocking).collect();
        if world.unsettled_threads {
            run.baton.settle_all();
        }
        let lanes = world.actors.close_lanes(None);
        let cleanups = mem::take(&mut world.cleanups);
        let remains = lanes.first().map(|lane| lane.handle().clone());
        for lane in lanes {
            run.progress.fetch_add(1, Relaxed);
            shut_down(lane);
        }
        let entered = remains.as_ref().map(|handle| handle.enter());
        // A destructor's panic at this point says nothing of how the code shuts down.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(world)));
        drop(entered);
        for _ in 0..TEARDOWN_TURNS {
            let mut moved = false;
            closures.retain_mut(|(task, block)| {
                if block.is_some_and(|block| !self.hurry(block)) {
                    return true;
                }
                moved = true;
                run.progress.fetch_add(1, Relaxed);
                match run.baton.lend(*task) {
                    Pause::Blocked(next) => *block = Some(next),
                    Pause::Yielded => *block = None,
                    Pause::Finished => return false,
                }
                true
            });
            if !moved {
                break;
            }
        }
        cleanups.into_iter().for_each(|cleanup| cleanup());
        closures.len() as u64
    }

    /// Whether a blocked closure can go on, if need be by skipping its timeout.
    fn hurry(&self, block: Block) -> bool {
        if let Some(timeout) = block.timeout {
            let later = (self.run.now() + millis(timeout)).min(1 << 52);
            self.run.clock.store(later, Relaxed);
        }
        block.timeout.is_some() || block.word.is_some_and(|word| word.has_changed())
    }
}
