//! One run outside any search, by which a front end proves that it has control.

use std::sync::Arc;

use lastorders_format::plan::Plan;

use super::{Options, Program, Setup};
use crate::machine::Script;
use crate::trace::{Form, Mishap, Site};

/// How many of each thing the engine saw in a run.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct Census {
    pub tasks: usize,
    pub closures: usize,
    pub threads: usize,
    pub panics: usize,
    pub timers: u32,
    pub wakers: usize,
    pub atomics: usize,
}

/// Makes the run of `plan` in this process.
pub fn census(program: Arc<dyn Program>, plan: &Plan) -> Result<Census, String> {
    let setup = Setup {
        rules: Arc::default(),
        program,
        site: Site::caller(),
        always_forks: false,
    };
    let script = Script::of(plan);
    let options = Options {
        is_detailed: plan.choices.is_empty(),
        ..Options::default()
    };
    let record = setup.run(plan, script, &options, false)?;
    let forms =
        |is_it: fn(Form) -> bool| record.tasks.iter().filter(|task| is_it(task.form)).count();
    let is_panic = |mishap: &&Mishap| matches!(mishap, Mishap::Panic(..));
    Ok(Census {
        tasks: forms(|form| form == Form::Task),
        closures: forms(|form| form == Form::Closure),
        threads: forms(|form| matches!(form, Form::Thread(_))),
        panics: record.mishaps.iter().filter(is_panic).count(),
        timers: record.tasks.iter().map(|task| task.timers.0).sum(),
        wakers: record.waits.values().map(|waits| waits.live_wakers).sum(),
        atomics: record.contention.pairs.len(),
    })
}
