//! Makes a run again with one of its races the other way round: the task that won is preempted just
//! before its access, and waits for its rival.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::edit::{Edit, Freedom};
use crate::trace::{Decision, Key, Millis, Plan, Position, Record, Step};

const MAX_KNOWN: usize = 1 << 14;
const MAX_WAITING: usize = 512;
/// One pair of places is reversed in this many runs, since what it does depends on the run.
const TRIES: u32 = 3;

struct Reversal {
    plan: Arc<Plan>,
    step: Step,
    mark: u32,
    /// How long the rival takes to come.
    wait: Millis,
    /// The rival came only after this moment.
    moment: Option<Key>,
}

#[derive(Default)]
pub(super) struct Reversals {
    tries: FxHashMap<(u32, u32), u32>,
    /// First tries at locks and flags, other first tries, and the rest.
    waiting: [VecDeque<Reversal>; 3],
}

impl Reversals {
    pub(super) fn learn(&mut self, record: &Record) {
        let mut plan = None;
        for race in &record.races {
            let pair = (race.mark, race.rivals_place);
            let tries = self.tries.get(&pair).copied().unwrap_or(0);
            let queue = &mut self.waiting[if tries > 0 {
                2
            } else {
                usize::from(!race.is_narrow)
            }];
            if tries == TRIES || queue.len() == MAX_WAITING || self.tries.len() == MAX_KNOWN {
                continue;
            }
            self.tries.insert(pair, tries + 1);
            let between = race.step as u64 + 1..=race.rival as u64;
            let moment = record
                .windows
                .iter()
                .find(|window| window.from <= race.step as u64 && between.contains(&window.to));
            let since = moment.map_or(race.step, |window| window.to as usize);
            queue.push_back(Reversal {
                plan: Arc::clone(plan.get_or_insert_with(|| Arc::new(record.plan.clone()))),
                step: record.steps[race.step],
                mark: race.mark,
                wait: record.steps[race.rival].at - record.steps[since].at,
                moment: moment.map(|window| window.moment),
            });
        }
    }

    pub(super) fn next(&mut self, freedom: Freedom) -> Option<Plan> {
        let Reversal {
            plan,
            step,
            mark,
            wait,
            moment,
        } = self.waiting.iter_mut().find_map(VecDeque::pop_front)?;
        let (mut edit, stall) = (
            Edit {
                plan: Plan::clone(&plan),
                freedom,
            },
            wait.min(freedom.max_stall.into()) as u32,
        );
        edit.set(Decision::Switch, &step, 0, mark);
        edit.set(Decision::Hold, &step, 1, Edit::LAST + 1);
        edit.set(Decision::Stall, &step, 1, stall);
        let resumption = Position::Before {
            key: step.key,
            nth: step.nth + 1,
        };
        let landing = if stall == 0 {
            resumption
        } else {
            Position::Idle(step.at)
        };
        moment.inspect(|&moment| edit.land(moment, Some(landing)));
        Some(edit.plan)
    }
}
