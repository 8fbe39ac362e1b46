//! Starts each run on a fresh thread, and gives up on one that stops moving.
//!
//! The thread must be fresh because std and `rand` seed their thread-local state only once.

use std::future::Future;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tracing::Dispatch;

use super::choices::{Chooser, Script};
use super::driver::Driver;
use super::lanes::LaneFactory;
use super::panics;
use super::record::{Fault, Record, Role, TaskId};
use super::run::{NOBODY, Part, Run};
use super::waits::Waits;
use super::world::World;
use crate::kind::Kind;
use crate::plan::{Key, Plan};
use crate::rules::{Rules, millis};
use crate::site::Site;
use crate::sync::lock;
use crate::{os, text};

const WATCHDOG_TICK: Duration = Duration::from_millis(100);

pub(crate) type ScenarioFuture = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

pub(crate) type Scenario = Arc<dyn Fn(Arc<Run>) -> ScenarioFuture + Send + Sync>;

/// Everything that stays the same from run to run.
#[derive(Clone)]
pub(crate) struct Bench {
    pub(crate) rules: Arc<Rules>,
    pub(crate) scenario: Scenario,
    pub(crate) site: Site,
    pub(crate) dispatch: Dispatch,
}

/// How much care a run takes. Only the last two cost anything.
#[derive(Clone)]
pub(crate) enum Care {
    Fast,
    /// It waits in real time to see whether a real thread would have changed the verdict.
    Patient,
    /// It keeps a timeline, and where these tasks wait up to that step.
    Detailed(Vec<TaskId>, u64),
}

impl Bench {
    pub(crate) fn replay(&self, plan: &Plan, care: Care) -> Result<Record, String> {
        self.run(
            plan.with_choices(Vec::new()),
            Box::new(Script::new(plan)),
            care,
        )
    }

    /// `seeds` supplies all of the plan but its choices. An error is the lab's own.
    pub(crate) fn run(
        &self,
        seeds: Plan,
        chooser: Box<dyn Chooser>,
        care: Care,
    ) -> Result<Record, String> {
        panics::install_hook();
        let run = Arc::new(Run {
            entropy: seeds.entropy,
            dispatch: Some(self.dispatch.clone()),
            running: NOBODY.into(),
            waits: match &care {
                Care::Detailed(tasks, step) => Some(Mutex::new(Waits::new(tasks, *step))),
                Care::Fast | Care::Patient => None,
            },
            ..Run::default()
        });
        let (bench, own) = (self.clone(), run.clone());
        let main = move || {
            own.join(Part::Lab);
            own.lab_thread.store(os::thread_id(), Relaxed);
            os::set_host(Some(own.clone()));
            let perform = || bench.perform(&own, seeds, chooser, &care);
            let failure = catch_unwind(AssertUnwindSafe(perform)).err().map(|_| {
                let panic = own.last_panic();
                let site = panic.site.map(|site| site.to_string()).unwrap_or_default();
                Err(format!("the engine failed at {site}: {}", panic.message))
            });
            own.leave();
            own.publish(failure, true);
        };
        os::with_heap_signal_stack(|| std::thread::Builder::new().spawn(main))
            .map_err(|error| format!("cannot start a thread for the run: {error}"))?;
        self.watch(&run)
    }

    fn perform(&self, run: &Arc<Run>, seeds: Plan, chooser: Box<dyn Chooser>, care: &Care) {
        let factory = LaneFactory::new(run.clone());
        let mut world = World::new(
            self.rules.clone(),
            seeds,
            chooser,
            factory,
            run.clock.clone(),
        );
        world.detailed = run.waits.is_some();
        world.add_moment(Key::STOP, "", run.stop.clone());
        *lock(&run.world) = Some(world);
        let (scenario, own) = (self.scenario.clone(), run.clone());
        run.start_node("scenario", Role::Scenario, self.site, || async move {
            scenario(own).await
        });
        Driver::new(run, matches!(care, Care::Patient)).drive();
    }

    fn watch(&self, run: &Run) -> Result<Record, String> {
        let tick = WATCHDOG_TICK.min(self.rules.watchdog);
        // Counted in ticks, so that time in which the whole process was suspended is forgiven.
        let (mut progress, mut still_for) = (0, Duration::ZERO);
        loop {
            let (mut verdict, _) = run
                .verdict_ready
                .wait_timeout_while(lock(&run.verdict), tick, |verdict| !verdict.is_final)
                .unwrap_or_else(PoisonError::into_inner);
            if verdict.is_final {
                let lost = || Err("the run ended without a verdict".into());
                return verdict.record.take().unwrap_or_else(lost);
            }
            drop(verdict);
            let before = std::mem::replace(&mut progress, run.progress.load(Relaxed));
            still_for = if before == progress {
                still_for + tick
            } else {
                Duration::ZERO
            };
            if still_for >= self.rules.watchdog && run.lab_thread.load(Relaxed) != 0 {
                self.cut_off(run);
            }
        }
    }

    fn cut_off(&self, run: &Run) {
        os::deprioritise(run.lab_thread.load(Relaxed));
        let limit = text::time(millis(self.rules.watchdog));
        let advice = "Look for a blocking call, a lock that is never released, or a loop with no\n\
                      await. If it is only slow, or in a debugger, raise LASTORDERS_WATCHDOG.";
        if let Some(Ok(record)) = &mut lock(&run.verdict).record {
            let headline = format!("a destructor blocks for {limit} of real time after the run");
            let fault = Fault::new(Kind::Uncontrolled, self.site, headline);
            record.faults.push(fault.fact("advice", advice));
        }
        run.abandon("a run blocked its thread", |world| {
            let who = world.record.task_name(world.current);
            let headline = format!("{who} blocks its thread for {limit} of real time");
            world.escaped(world.current, &headline, advice);
        });
    }
}
