//! What a run did that no earlier run had.
//!
//! A task's *stage* stands for where it waits: its spawn site, and what its last turn did. A step is
//! new if it enters a stage for the first time, or does so while other tasks are in stages that it
//! has never met. Stages that a run enters over and over, as tickers and crowds do, are background.

use rustc_hash::FxHashMap;

use crate::trace::{Millis, Record, Step, TaskId, fold};

/// Past these, a search learns nothing more. They keep its memory flat.
const MAX_SEEN: usize = 1 << 14;
const MAX_STAGES: usize = 1 << 12;
/// A stage that one run has entered more often than this is background.
const MAX_VISITS: u32 = 12;
/// How many other tasks' stages a step is compared with.
const MAX_COMPANY: usize = 24;
const MAX_STEPS: usize = 1 << 13;
/// Turns that did nothing to tell them apart are counted up to this.
const MAX_BLANKS: u32 = 3;

/// What a stay counts for in the middle of a turn. There are many, and they would crowd out the rest.
const CUT_STAY: Millis = 8;
/// The brevity of a wait of 10 ms.
const BRIEF: f64 = 0.3;

#[derive(Clone, Copy)]
struct Habit {
    most_visits: u32,
    shortest_stay: Millis,
    /// The most tasks that one run has spawned at its site.
    siblings: u32,
    /// The latest run to enter it, and how often that one did.
    visits: (u64, u32),
}

impl Habit {
    /// One of a crowd counts for less.
    fn standing(self) -> f64 {
        (4.0 / f64::from(self.siblings)).min(1.0)
    }

    /// Near 1 for a stage that is over in an instant, and so is seldom seen with any other.
    fn brevity(self) -> f64 {
        self.standing() / (1.0 + self.shortest_stay as f64).sqrt()
    }
}

/// One task's way through a run.
#[derive(Clone, Copy, Default)]
struct Course {
    /// The deeds of its last turn that had any, and how many turns it has taken since.
    deeds: u64,
    blanks: u32,
    /// The deeds so far of a turn that the search has cut in two.
    unfinished: Option<u64>,
    /// Its stage, and since when.
    stay: Option<(usize, Millis)>,
}

impl Course {
    /// Names the stage that `step` leads to. A turn leads to the same one however it is cut up.
    fn take(&mut self, step: &Step) -> u64 {
        let deeds = step.deeds | self.unfinished.take().unwrap_or(0);
        if step.is_cut {
            self.unfinished = Some(deeds);
        } else if deeds == 0 {
            self.blanks = MAX_BLANKS.min(self.blanks + 1);
        } else {
            (self.deeds, self.blanks) = (deeds, 0);
        }
        fold(
            fold(self.deeds, self.blanks.into()),
            self.unfinished.map_or(0, |deeds| !deeds),
        )
    }
}

/// A step after which the run was in a state worth varying.
pub(super) struct Find {
    pub(super) step: usize,
    /// Higher where more brief stages coincide, for plainer news, and after fewer choices.
    pub(super) worth: f64,
    /// The latest step of each other task that is in a stage which it will leave, briefest first.
    pub(super) company: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Novelty {
    habits: Vec<Habit>,
    stages: FxHashMap<u64, usize>,
    /// For each thing that has been seen, the fewest choices that led to it.
    seen: FxHashMap<u64, u32>,
    runs: u64,
}

impl Novelty {
    /// Returns the run's steps that are not background, each with whether its stage is brief, and its finds.
    pub(super) fn read(&mut self, record: &Record) -> (Vec<(usize, bool)>, Vec<Find>) {
        let stages = self.follow_tasks(record);
        let (mut rare, mut finds) = (Vec::new(), Vec::new());
        // Each task that is in a rare stage, that stage, and the step that entered it.
        let mut present: Vec<(TaskId, usize, usize)> = Vec::new();
        let mut was_stopped = false;
        for (step, stage) in stages.into_iter().enumerate() {
            let Step { task, choices, .. } = record.steps[step];
            present.retain(|&(other, ..)| other != task);
            let Some(stage) = stage.filter(|&stage| self.habits[stage].most_visits <= MAX_VISITS)
            else {
                continue;
            };
            was_stopped |= record.stop_step.is_some_and(|stop| stop <= step as u64);
            rare.push((step, self.habits[stage].brevity() > BRIEF));
            let entered = fold(stage as u64, was_stopped.into());
            let others = present.iter().map(|&(_, other, _)| fold(other as u64, 0));
            if self.is_new(others.fold(fold(entered, 1), u64::wrapping_add), choices) {
                finds.push(self.find((step, choices), (stage, entered), &present));
            }
            if present.len() == MAX_COMPANY {
                let brevity = |index: &usize| self.habits[present[*index].1].brevity();
                present.remove(
                    (0..MAX_COMPANY)
                        .min_by(|a, b| brevity(a).total_cmp(&brevity(b)))
                        .unwrap_or(0),
                );
            }
            present.push((task, stage, step));
        }
        (rare, finds)
    }

    /// A far shorter way to a known state is news too, as it leaves more tasks free to join in.
    fn is_new(&mut self, feature: u64, choices: u32) -> bool {
        let is_new = match self.seen.get(&feature) {
            Some(&fewest) => choices < fewest / 2,
            None => self.seen.len() < MAX_SEEN,
        };
        self.seen.extend(is_new.then_some((feature, choices)));
        is_new
    }

    fn find(
        &mut self,
        (step, choices): (usize, u32),
        (stage, entered): (usize, u64),
        present: &[(TaskId, usize, usize)],
    ) -> Find {
        let mut news = 0.25;
        for &(_, other, _) in present {
            let crowd = present.iter().filter(|peer| peer.1 == other).count();
            if self.is_new(fold(fold(entered, other as u64 + 2), crowd as u64), choices) {
                news = 1.0;
            }
        }
        if self.is_new(fold(stage as u64, u64::MAX), choices) {
            news = 2.0;
        }
        let mut company = Vec::from_iter(
            present
                .iter()
                .map(|&(_, stage, step)| (self.habits[stage], step)),
        );
        company.retain(|(habit, _)| habit.shortest_stay < Millis::MAX);
        company.sort_by(|a, b| b.0.brevity().total_cmp(&a.0.brevity()));
        let brevity: f64 = company
            .iter()
            .take(4)
            .map(|(habit, _)| habit.brevity())
            .sum();
        let own = self.habits[stage];
        let rarity = own.standing() * (0.1 + own.brevity()) * (1.0 + brevity).powi(2);
        Find {
            step,
            worth: news * rarity / (1.0 + f64::from(choices) / 8.0).sqrt(),
            company: company.into_iter().map(|(_, step)| step).collect(),
        }
    }

    /// The stage that each step entered.
    fn follow_tasks(&mut self, record: &Record) -> Vec<Option<usize>> {
        self.runs += 1;
        let mut tasks = vec![Course::default(); record.tasks.len()];
        let mut siblings = FxHashMap::<u64, u32>::default();
        for task in &record.tasks {
            *siblings.entry(task.site.digest()).or_default() += 1;
        }
        let steps = record.steps.iter().take(MAX_STEPS).enumerate();
        let stages = steps.map(|(nth, step)| {
            let course = &mut tasks[step.task];
            // The stop cuts stays short.
            if let Some((left, since)) = course
                .stay
                .filter(|_| record.stop_step.is_none_or(|stop| nth < stop as usize))
            {
                let shortest = &mut self.habits[left].shortest_stay;
                *shortest = (step.at - since)
                    .max(if course.unfinished.is_some() {
                        CUT_STAY
                    } else {
                        0
                    })
                    .min(*shortest);
            }
            let site = record.tasks[step.task].site.digest();
            let stage = self.enter(fold(site, course.take(step)), siblings[&site]);
            course.stay = stage.map(|stage| (stage, step.at));
            stage
        });
        stages.collect()
    }

    fn enter(&mut self, name: u64, siblings: u32) -> Option<usize> {
        let stage = match self.stages.get(&name) {
            Some(&stage) => stage,
            None if self.habits.len() == MAX_STAGES => return None,
            None => {
                self.stages.insert(name, self.habits.len());
                self.habits.push(Habit {
                    most_visits: 0,
                    shortest_stay: Millis::MAX,
                    siblings: 0,
                    visits: (0, 0),
                });
                self.habits.len() - 1
            }
        };
        let habit = &mut self.habits[stage];
        let earlier = if habit.visits.0 == self.runs {
            habit.visits.1
        } else {
            0
        };
        habit.visits = (self.runs, earlier + 1);
        habit.most_visits = habit.most_visits.max(earlier + 1);
        habit.siblings = habit.siblings.max(siblings);
        Some(stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Form, Key, Site, Task};

    /// Each step is a task, what it did, and whether it was cut short. Every task has its own site.
    fn finds(novelty: &mut Novelty, steps: &[(TaskId, u64, bool)]) -> Vec<usize> {
        let task = |line| {
            Task::new(
                Key(line),
                0,
                None,
                Site::interned("a.rs", line),
                Form::Task,
                0,
            )
        };
        let step = |&(task, deeds, is_cut)| Step {
            key: Key(0),
            nth: 0,
            task,
            at: 0,
            deeds,
            choices: 0,
            is_cut,
        };
        let record = Record {
            tasks: (0..2).map(task).collect(),
            steps: steps.iter().map(step).collect(),
            ..Record::default()
        };
        novelty
            .read(&record)
            .1
            .iter()
            .map(|find| find.step)
            .collect()
    }

    #[test]
    fn a_new_order_or_wait_is_news_once() {
        let (mut novelty, first, second) = (Novelty::default(), (0, 1, false), (1, 1, false));
        assert_eq!(finds(&mut novelty, &[first, second]), [0, 1]);
        assert_eq!(finds(&mut novelty, &[first, second]), [0; 0]);
        assert_eq!(finds(&mut novelty, &[second, first]), [0, 1]);
        assert_eq!(finds(&mut novelty, &[first, (1, 2, false)]), [1]);
    }

    #[test]
    fn a_ticker_is_background_and_a_cut_turn_ends_where_a_whole_one_does() {
        let mut novelty = Novelty::default();
        assert_eq!(finds(&mut novelty, &[(0, 1, false); 20]), [0; 0]);
        assert_eq!(finds(&mut novelty, &[(1, 3, false)]), [0]);
        assert_eq!(finds(&mut novelty, &[(1, 1, true), (1, 2, false)]), [0]);
    }
}
