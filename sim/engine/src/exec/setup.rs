//! Starts each run on a fresh thread, and gives up on one that stops moving.
//!
//! The thread must be fresh because std and `rand` seed their thread-local state only once.

use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders_format::text::time;
use lastorders_os as os;
use serde::{Deserialize, Serialize};

use super::run::{Run, State};
use super::{Latch, Program, Thread, panics};
use crate::kernel::Kernel;
use crate::machine::{Machine, Script, Strategy, Tracing, Tracking};
use crate::trace::{
    Conversation, Millis, Mishap, Network, Plan, Proven, Record, Role, Rules, STOP, Site,
    Variation, lock, millis,
};

const WATCHDOG_TICK: Duration = Duration::from_millis(100);

/// Everything that stays the same from run to run.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) rules: Arc<Rules>,
    pub(crate) program: Arc<dyn Program>,
    pub(crate) site: Site,
    /// Each isolated run has real threads and a new process.
    pub(crate) always_forks: bool,
}

/// What a run does besides running. Each costs something.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Options {
    /// It keeps a timeline, and where its tasks wait.
    pub(crate) is_detailed: bool,
    /// It waits in real time to see whether a thread outside it would have changed the verdict.
    pub(crate) is_patient: bool,
    /// It keeps what it prints.
    pub(crate) keeps_output: bool,
    /// It keeps a copy of the files that it changes.
    pub(crate) keeps_files: bool,
    /// What real services said in an earlier run, which stands in for them.
    pub(crate) recording: Option<Vec<Conversation>>,
    pub(crate) tracing: Tracing,
    /// The first step whose marks a detailed run keeps.
    pub(crate) marks_from: u64,
    /// The mark at which it stops for a debugger.
    pub(crate) breakpoint: Option<u32>,
    pub(crate) variation: Variation,
    /// It ends early if one of these is all that is left.
    pub(crate) proven: Proven,
    /// The most that it is delayed in all. A replay has no such limit, so a token needs none.
    pub(crate) max_stall: Option<Millis>,
}

impl Setup {
    /// Makes one run, and returns its record unjudged. An error is the lab's own.
    pub(crate) fn run(
        &self,
        plan: &Plan,
        strategy: Box<dyn Strategy>,
        options: &Options,
        has_own_process: bool,
    ) -> Result<Record, String> {
        static SERIAL: AtomicU8 = AtomicU8::new(0);
        panics::install_hook();
        if has_own_process {
            // An address then stands for one object throughout the run.
            os::keep_freed_memory(options.tracing != Tracing::Summary);
        }
        let (serial, stop) = (SERIAL.fetch_add(1, Relaxed), Arc::<Latch>::default());
        let tracking = Tracking {
            timeline: options.is_detailed,
            tracing: options.tracing,
            proven: options.proven.clone(),
            max_stall: options.max_stall,
        };
        let policy = self.rules.policy(plan.mode);
        let mut state = State {
            machine: Machine::new(self.rules.clone(), plan, strategy, tracking),
            kernel: Kernel::new(serial, policy.network == Network::Loopback),
            outbox: Vec::new(),
            at_end: Vec::new(),
            kept: Vec::new(),
            latches: [(STOP, stop.clone())].into_iter().collect(),
            slots: Vec::with_capacity(16),

            by_pthread: Default::default(),
            idle_carriers: Vec::new(),
            pending: None,
            is_finishing: false,
            wants_files: options.keeps_files,
            program: self.program.run_state(),
            evidence: Default::default(),
        };
        if let Some(recording) = &options.recording {
            state.kernel.play_back(recording.clone());
        }
        state.evidence.is_patient = options.is_patient;
        state.evidence.breakpoint = options.breakpoint;
        state.machine.record_mut().marks.from = options.marks_from;
        self.add_first_node(&mut state.machine);
        let run = Arc::new(Run {
            state: Mutex::new(Some(state)),
            stop,
            serial,
            is_instrumented: plan.mode.instrumented,
            entropy: plan.entropy,
            variation: options.variation,
            is_detailed: options.is_detailed,
            policy,
            is_tracing: options.tracing != Tracing::Summary,
            keeps_output: options.keeps_output,
            has_own_process,
            program: self.program.clone(),
            clock: Default::default(),
            drift: Default::default(),
            uptime: super::date::uptime_of(plan),
            date: super::date::start_of(plan, !self.rules.services.is_empty()),
            has_read_the_date: Default::default(),
            has_files: Default::default(),
            random_words: Default::default(),

            woken_from_outside: Default::default(),
            unblocked_from_outside: Default::default(),
            awaits_neighbours: Default::default(),
            progress: Default::default(),
            thread: Default::default(),
            crash: Default::default(),
            verdict: Default::default(),
            done: Default::default(),
        });
        let begin = |thread: &Thread| thread.run.program.start(thread);
        if os::is_rewinding() {
            // Its threads are fibers, so the server keeps the time of the run in place of a watchdog.
            run.start_carrier(begin);
            run.done.pass(None);
        } else {
            // A line that the caller has not ended would be taken for the run's, and lost with it.
            let _ = std::io::stdout().flush();
            run.among_neighbours(|| {
                os::on_one_processor(|| {
                    run.start_carrier(begin);
                    self.watch(&run);
                })
            });
        }
        run.crash.get().inspect(|&&death| run.died(death, None));
        let verdict = lock(&run.verdict).take();
        let mut record = verdict.unwrap_or(Err("the run ended without a verdict".into()))?;
        record.was_woken_from_outside = run
            .woken_from_outside
            .get()
            .is_some_and(|outsider| !outsider.is_another_run);
        // A token that needs no date is the same on any day.
        if !run.has_read_the_date.load(Relaxed) {
            record.plan.minute = 0;
        }
        record.was_rewound = os::is_rewinding();
        record.presumed = options.proven.clone();
        Ok(record)
    }

    /// For a run whose process ended before it could say anything.
    pub(crate) fn record_of_death(&self, plan: &Plan, how: String) -> Record {
        let mut machine = Machine::new(
            self.rules.clone(),
            plan,
            Box::<Script>::default(),
            Tracking::default(),
        );
        machine.record_mut().plan = plan.clone();
        self.add_first_node(&mut machine);
        machine.record_mut().needs_process = Some(format!("a run {how}"));
        machine
            .record_mut()
            .mishaps
            .push(Mishap::Death(0, how, Vec::new()));
        machine.take_record()
    }

    fn add_first_node(&self, machine: &mut Machine) {
        let (name, role) = if !machine.record().policy.has_stop() {
            ("test", Role::Test)
        } else {
            ("scenario", Role::Scenario)
        };
        machine.add_node(name, role, self.site);
    }

    fn watch(&self, run: &Run) {
        let tick = WATCHDOG_TICK.min(self.rules.watchdog);
        // Counted in ticks, so that time in which the whole process was suspended is forgiven.
        let (mut progress, mut still_for) = (0, Duration::ZERO);
        while !run.done.pass(Some(tick)) {
            let before = std::mem::replace(&mut progress, run.progress.load(Relaxed));
            still_for = if before == progress {
                still_for + tick
            } else {
                Duration::ZERO
            };
            if still_for >= self.rules.watchdog && run.thread.load(Relaxed) != 0 {
                os::deprioritise(run.thread.load(Relaxed));
                let limit = time(millis(self.rules.watchdog));
                let advice = "Look for a loop with no await or yield, or a read of a real pipe or terminal. \
                    If it is only slow, or in a debugger, raise LASTORDERS_WATCHDOG.";
                run.abandon(Some("a run blocked its thread"), |machine| {
                    let who = machine.record().task_name(machine.current());
                    machine.overrule(
                        machine.current(),
                        &format!("{who} blocks its thread for {limit} of real time"),
                        advice,
                        None,
                    );
                });
            }
        }
    }
}
