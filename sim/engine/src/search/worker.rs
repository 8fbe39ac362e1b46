//! Makes runs to order, and has them judged.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::exhaustive::{Explorer, Route};
use super::sampled::{Recipe, Sampler};
use crate::exec::{Options, Pool, Setup};
use crate::judge::judge;
use crate::machine::{Script, Strategy};
use crate::trace::{CaveatKind, Conversation, Meaning, Mode, Place, Plan, Record, Symbols, lock};

/// What makes a run's choices.
#[derive(Serialize, Deserialize)]
pub(super) enum Steering {
    /// Exactly those of its plan.
    Script,
    Sampled(Box<Recipe>),
    Explored(Route),
}

/// All that a process needs to make a run.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) plan: Plan,
    pub(super) steering: Steering,
    pub(super) options: Options,
}

impl Order {
    pub(super) fn replay(plan: &Plan, options: Options) -> Self {
        Self {
            plan: plan.clone(),
            steering: Steering::Script,
            options,
        }
    }

    fn carry_out(&self, setup: &Setup, has_own_process: bool) -> Result<Record, String> {
        let strategy: Box<dyn Strategy> = match &self.steering {
            Steering::Script => Script::varied(&self.plan, self.options.variation),
            Steering::Sampled(recipe) => Box::new(Sampler::new(recipe)),
            Steering::Explored(route) => Box::new(Explorer::new(route, &self.plan)),
        };
        setup.run(&self.plan, strategy, &self.options, has_own_process)
    }
}

/// What a worker of the pool does with each request.
pub(crate) fn job(setup: &Setup, request: &[u8]) -> Vec<u8> {
    let order = postcard::from_bytes::<(Order, _)>(request).map_err(|error| error.to_string());
    let record = order.and_then(|(mut order, recording)| {
        order.options.recording = recording;
        order.carry_out(setup, true)
    });
    postcard::to_stdvec(&record).unwrap_or_default()
}

pub(crate) fn failure(error: impl std::fmt::Display) -> String {
    format!("cannot make a process for a run: {error}. `isolate(false)` does without")
}

pub(crate) struct Workers {
    pub(crate) setup: Setup,
    /// That of new runs.
    pub(crate) mode: Mode,
    /// With none, even an isolated run is made in this process.
    pub(crate) pool: Option<Pool>,
    pub(crate) symbols: Symbols,
    meanings: Mutex<FxHashMap<(Place, bool), Meaning>>,
    /// Each counted run is made again here, for the sake of what the code has captured.
    echoes: AtomicBool,
    /// Some run has met a real thread of this process, which no worker has.
    has_outsiders: AtomicBool,
    /// What real services said in the run that is being investigated.
    recording: Mutex<Option<Vec<Conversation>>>,
    made: AtomicU64,
}

impl Workers {
    pub(crate) fn new(setup: Setup, mode: Mode, pool: Option<Pool>, echoes: bool) -> Self {
        Self {
            setup,
            mode,
            echoes: (echoes && pool.is_some()).into(),
            has_outsiders: AtomicBool::new(false),
            recording: Mutex::default(),
            made: AtomicU64::new(0),
            pool,
            symbols: Symbols::default(),
            meanings: Mutex::default(),
        }
    }

    /// How many runs have been asked for, whatever for.
    pub(crate) fn runs_made(&self) -> u64 {
        self.made.load(Relaxed)
    }

    pub(crate) fn replay(&self, plan: &Plan, options: Options) -> Result<Record, String> {
        self.run(&Order::replay(plan, options))
    }

    /// Until it is called with `None`, no run reaches a real service. Each hears what they said in
    /// `record`.
    pub(crate) fn play_back(&self, record: Option<&Record>) {
        let record = record.filter(|_| !self.setup.rules.services.is_empty());
        *lock(&self.recording) = record.map(|record| record.conversations.clone());
    }

    /// As `replay`, with all that a report needs.
    pub(crate) fn replay_in_detail(&self, plan: &Plan) -> Result<Record, String> {
        let options = Options {
            is_detailed: true,
            ..Options::default()
        };
        self.replay(plan, options)
    }

    pub(super) fn run(&self, order: &Order) -> Result<Record, String> {
        let mut records = self.run_all(0, std::slice::from_ref(order))?;
        records
            .pop()
            .ok_or_else(|| "a worker gave no answer".into())
    }

    /// Has one worker make each run, up to the first that ends the search.
    pub(super) fn run_all(&self, worker: usize, orders: &[Order]) -> Result<Vec<Record>, String> {
        self.made.fetch_add(orders.len() as u64, Relaxed);
        let mut records = Vec::new();
        let mut keep = |mut record: Record| {
            judge(&mut record, &self.setup.rules, &self.symbols);
            records.push(record);
            records
                .last()
                .is_some_and(|record| record.ends_search.is_none())
        };
        let is_isolated = orders.iter().all(|order| order.plan.mode.isolated);
        let Some(pool) = self.pool.as_ref().filter(|_| is_isolated) else {
            for order in orders {
                if !keep(order.carry_out(&self.setup, is_isolated)?) {
                    break;
                }
            }
            return Ok(records);
        };
        let recording = lock(&self.recording).clone();
        let requests = orders
            .iter()
            .map(|order| postcard::to_stdvec(&(order, &recording)));
        let requests = requests.collect::<Result<Vec<_>, _>>().map_err(failure)?;
        for (order, reply) in orders
            .iter()
            .zip(pool.ask(worker, &requests).map_err(failure)?)
        {
            let record = match reply.map_err(|error: io::Error| failure(error))? {
                Ok(bytes) => {
                    postcard::from_bytes::<Result<_, String>>(&bytes).map_err(failure)??
                }
                Err(how) => self.setup.record_of_death(&order.plan, how),
            };
            if !keep(record) {
                break;
            }
        }
        Ok(records)
    }

    /// Makes an isolated run again in this process, if the code may be counting in what it has
    /// captured. The verdict stays the first run's, unless a real thread here takes part.
    pub(crate) fn echo(&self, record: Record) -> Result<Record, String> {
        if !self.echoes.load(Relaxed) || !can_share(&record) {
            return Ok(record);
        }
        let echo = self.replay_here(&record, false)?;
        // Each thread that a run loses here is lost for the life of the process.
        if echo.ends_search.is_some() || echo.needs_process.is_some() {
            self.echoes.store(false, Relaxed);
        }
        let is_met = meets_an_outsider(&echo);
        Ok(if self.has_outsiders.fetch_or(is_met, Relaxed) || is_met {
            echo
        } else {
            record
        })
    }

    /// A forked worker has none of this process's other threads, so a run that waits for one hangs
    /// there. Returns the same run as made here, if it does depend on such a thread.
    pub(super) fn with_outsiders(&self, record: &Record) -> Result<Option<Record>, String> {
        // A hosted binary has no thread before its `main`, which every run starts afresh.
        let may_have_any =
            !record.plan.mode.hunted && self.pool.as_ref().is_some_and(Pool::is_forked);
        if !may_have_any || !can_share(record) {
            return Ok(None);
        }
        Ok(Some(self.replay_here(record, true)?).filter(meets_an_outsider))
    }

    fn replay_here(&self, record: &Record, is_patient: bool) -> Result<Record, String> {
        let mut plan = record.plan.clone();
        plan.mode.isolated = false;
        let options = Options {
            is_patient,
            proven: record.presumed.clone(),
            ..Options::default()
        };
        self.replay(&plan, options)
    }

    /// What the atomic operations of `record` are for.
    pub(super) fn meanings<'a>(&'a self, record: &'a Record) -> impl Fn(Place) -> Meaning + 'a {
        let has_guests = record.has_guests();
        move |place| {
            let read = || {
                let stack = self.symbols.stack(record, place);
                match (
                    stack.meaning(),
                    self.setup.program.meaning(&stack.0, has_guests),
                ) {
                    // A runtime also drops the code's own handles.
                    (Some(Meaning::Count), _) => Meaning::Count,
                    (by_std, by_runtime) => by_runtime.or(by_std).unwrap_or(Meaning::Plain),
                }
            };
            *lock(&self.meanings)
                .entry((place, has_guests))
                .or_insert_with(read)
        }
    }

    /// The pairs of atomic operations in `record` whose order the code could tell.
    pub(super) fn contested<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Iterator<Item = [Place; 2]> + 'a {
        let meaning = self.meanings(record);
        let matters = move |pair: &&[Place; 2]| {
            let meanings = pair.map(&meaning);
            !meanings.contains(&Meaning::Internal) && meanings != [Meaning::Count; 2]
        };
        record.contention.pairs.iter().filter(matters).copied()
    }
}

/// Whether an isolated run could do no harm to a process that it shared.
fn can_share(record: &Record) -> bool {
    record.plan.mode.isolated && record.needs_process.is_none() && record.ends_search.is_none()
}

fn meets_an_outsider(record: &Record) -> bool {
    record.was_woken_from_outside
        || record
            .caveats
            .iter()
            .any(|caveat| caveat.kind == CaveatKind::Stranger)
}
