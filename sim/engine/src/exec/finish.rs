//! The end of a run: its last checks, its record, and its teardown.

use std::io::Write;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lastorders_os::{Death, hosted, is_rewinding, unhosted};

use super::run::{Run, State};
use super::thread::Thread;
use crate::judge::{faults, has_reportable_panic, has_settled};
use crate::machine::Machine;
use crate::trace::{Ending, Form, LineKind, Mishap, Panicked, Record, lock};

/// How many turns a run's threads get to finish after it. A process that is about to end only
/// needs their destructors to run.
const TEARDOWN_TURNS: u32 = 1_000;
const ISOLATED_TEARDOWN_TURNS: u32 = 50;

fn conclude(state: &mut State) -> Result<Record, String> {
    state.in_kernel(|kernel, machine| kernel.log_backlogs(machine));
    state.kernel.hang_up_on_services();
    state.copy_files();
    let mut record = state.machine.take_record();
    record.has_waiters = state.machine.has_waiters();
    mem::take(&mut state.evidence).add_waits(&mut record, state.machine.rules(), &state.kernel);
    Ok(record)
}

impl Thread {
    pub(super) fn finish(&self, ending: Ending) -> Option<()> {
        let run = &self.run;
        let checks = run.locked(|state| {
            let machine = &mut state.machine;
            machine.record_mut().ending = ending;
            machine.record_mut().counts.clock_reads = self.clock_reads.get().into();
            machine.act_as(0);
            if mem::replace(&mut state.is_finishing, true) {
                machine.escaped(
                    0,
                    "an at_end check blocks for ever",
                    "It waits for a lock or thread that nothing will release.",
                    None,
                );
            } else if ending == Ending::Quiet {
                machine.mark_wedged_tasks();
            }
            // After a panic, the state that they would check means nothing.
            let is_wanted = !state.at_end.is_empty()
                && !machine.is_spoiled()
                && has_settled(machine.record())
                && !has_reportable_panic(
                    &faults(machine.record(), machine.rules(), None),
                    machine.rules(),
                );
            if is_wanted {
                mem::take(&mut state.at_end)
            } else {
                Vec::new()
            }
        })?;
        for (added_at, check) in checks {
            if self.run_foreign(check).is_err() {
                run.locked(|state| {
                    state
                        .machine
                        .log(0, LineKind::Panic, |_| "at_end FAILS".into());
                    state
                        .machine
                        .record_mut()
                        .mishaps
                        .push(Mishap::Check(added_at, self.last_panic()));
                })?;
            }
        }
        run.program.audit(self);
        // std holds back a line that has no end, and would hand it to the next run.
        let _ = hosted(|| std::io::stdout().flush());
        self.flush_line();
        self.tear_down()
    }

    /// Runs code under test outside any task.
    fn run_foreign(&self, work: impl FnOnce()) -> std::thread::Result<()> {
        let mut work = Some(work);
        let mut result = Ok(());
        self.run.program.within_runtime(self, &mut || {
            if let Some(work) = work.take() {
                result = hosted(|| catch_unwind(AssertUnwindSafe(work)));
            }
        });
        result
    }

    fn tear_down(&self) -> Option<()> {
        let run = &self.run;
        let turns = if run.has_own_process {
            ISOLATED_TEARDOWN_TURNS
        } else {
            TEARDOWN_TURNS
        };
        let taken = run.locked(|state| {
            if state.machine.is_tearing_down() {
                return None;
            }
            let verdict = conclude(state);
            lock(&run.verdict).get_or_insert(verdict);
            // Rewinding undoes all that destructors would, and no thread needs to be seen to end.
            if is_rewinding() && !state.machine.has_company(self.actor.get()) {
                return Some(None);
            }
            let lanes = state.machine.begin_teardown(turns);
            let held = (
                mem::take(&mut state.at_end),
                mem::take(&mut state.kept),
                mem::take(&mut state.latches),
            );
            Some(Some((lanes, held, state.kernel.take_wakers())))
        });
        let Some(remains) = taken? else {
            return Some(());
        };
        let Some((lanes, held, wakers)) = remains else {
            mem::forget(lock(&run.state).take());
            run.done.open();
            return None;
        };
        self.close(lanes, None)?;
        // A destructor's panic at this point says nothing of how the code shuts down.
        let _ = self.run_foreign(|| drop((held, wakers)));
        Some(())
    }

    /// Lets every thread go, and tells the watchdog that the run is over.
    pub(super) fn wind_up(&self) -> Option<()> {
        let mut state = lock(&self.run.state).take()?;
        let machine = &state.machine;
        let is_lost = |id: &usize| state.slots[*id].gate.is_some() && !machine.is_closed(*id);
        let lost = Vec::from_iter((0..state.slots.len()).filter(is_lost));
        let is_a_thread = |&id: &usize| {
            matches!(
                machine.record().tasks[machine.task_of(id)].form,
                Form::Thread(_)
            )
        };
        if let Some(Ok(record)) = &mut *lock(&self.run.verdict) {
            record.lost_threads = lost.len() as u64;
            if lost.iter().any(is_a_thread) {
                record
                    .needs_process
                    .get_or_insert("a thread lives on after its run".into());
            }
        }
        self.run.done.open();
        if !self.run.has_own_process {
            let gates = state.slots.iter_mut().filter_map(|slot| slot.gate.take());
            gates
                .chain(state.idle_carriers.drain(..))
                .for_each(|gate| gate.open());
        }
        // A lane that is left was opened by a destructor, or is held by a thread that is lost.
        state
            .slots
            .into_iter()
            .for_each(|slot| mem::forget(slot.lane));
        None
    }
}

impl Run {
    /// An error of the lab's own.
    pub(super) fn fail(&self, why: String) {
        *lock(&self.verdict) = Some(Err(why));
        self.done.open();
    }

    /// The code has done what would end a real process. `panics` are those of a double panic.
    pub(super) fn died(&self, death: Death, mut panics: Option<Vec<Panicked>>) {
        // The last is std's own, about the panic that cannot unwind.
        panics
            .iter_mut()
            .for_each(|panics| panics.truncate(panics.len().saturating_sub(1).max(1)));
        let how = match death {
            _ if panics.is_some() => {
                "panics while panicking, which aborts a real process".to_owned()
            }
            Death::Abort => "aborts the process".to_owned(),
            Death::Exit(status) => format!("ends the process with exit({status})"),
            Death::StackOverflow => "overflows its stack".to_owned(),
            Death::Signal(signal) => format!("ends the process with signal {signal}"),
        };
        let ends_search =
            (!self.has_own_process && panics.is_some()).then_some("a double panic took its thread");
        self.abandon(ends_search, |machine| {
            let task = machine.current();
            machine.log(task, LineKind::Panic, |record| {
                format!("{} {how}", record.task_name(task))
            });
            machine.record_mut().mishaps.push(Mishap::Death(
                task,
                how.clone(),
                panics.clone().unwrap_or_default(),
            ));
            machine.record_mut().lost_threads += 1;
            machine.record_mut().needs_process = panics.is_none().then(|| format!("a run {how}"));
        });
    }

    /// Judges a run whose own threads never will, and gives up on them. It only ever tries the
    /// run's lock, since one of them may hold it for good (E6).
    pub(super) fn abandon(&self, ends_search: Option<&str>, blame: impl Fn(&mut Machine)) {
        const TRIES: u32 = 100;
        let take = |_| {
            let state = self.state.try_lock().ok().map(|mut state| state.take());
            state.or_else(|| (std::thread::sleep(Duration::from_millis(1)), None).1)
        };
        let state = unhosted(|| (0..TRIES).find_map(take));
        let mut verdict = lock(&self.verdict);
        match state {
            Some(Some(mut state)) => {
                blame(&mut state.machine);
                state.machine.record_mut().ending = Ending::CutShort;
                match &mut *verdict {
                    // It was torn down, and a destructor is to blame.
                    Some(Ok(record)) if ends_search.is_some() => {
                        blame_teardown(record, &mut state.machine)
                    }
                    Some(_) => {}
                    None => *verdict = Some(conclude(&mut state)),
                }
                // Its tasks' destructors could block, or touch what the stuck thread is using.
                mem::forget(state);
            }
            Some(None) => {}
            None => {
                verdict.get_or_insert(Err("a run stopped inside the lab's own code".into()));
            }
        }
        if let (Some(Ok(record)), Some(why)) = (&mut *verdict, ends_search) {
            record.ends_search = Some(why.into());
        }
        drop(verdict);
        self.done.open();
    }
}

fn blame_teardown(record: &mut Record, machine: &mut Machine) {
    for mishap in machine.record_mut().mishaps.drain(..) {
        if let Mishap::Escape {
            headline, advice, ..
        } = mishap
        {
            let headline = format!("after the run, {headline}");
            record.mishaps.push(Mishap::Escape {
                task: 0,
                headline,
                advice,
                stack: None,
            });
        }
    }
}
