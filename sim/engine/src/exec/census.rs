//! One run outside any search, by which a front end proves that it has control.

use std::sync::Arc;

use lastorders_format::plan::Plan;

use super::{Options, Program, Setup};
use crate::sched::{Checkpoint, Script};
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
    pub atomics: usize,
}

/// Makes the run of `plan` in this process.
pub fn census(program: Arc<dyn Program>, plan: &Plan) -> Result<Census, String> {
    let setup = Setup {
        rules: Arc::default(),
        program,
        site: Site::caller(),
    };
    let script = Box::new(Script::new(plan));
    let record = setup.run(plan, script, &Options::default(), false)?;
    let forms =
        |is_it: fn(Form) -> bool| record.tasks.iter().filter(|task| is_it(task.form)).count();
    let is_panic = |mishap: &&Mishap| matches!(mishap, Mishap::Panic(..));
    let is_atomic = |(place, _): &&(u32, u32)| Checkpoint::is_atomic(*place);
    Ok(Census {
        tasks: forms(|form| form == Form::Task),
        closures: forms(|form| form == Form::Closure),
        threads: forms(|form| matches!(form, Form::Thread(_))),
        panics: record.mishaps.iter().filter(is_panic).count(),
        timers: record.tasks.iter().map(|task| task.timers.0).sum(),
        atomics: record.contested.iter().filter(is_atomic).count(),
    })
}
