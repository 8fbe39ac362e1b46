//! What the documentation promises, with no tasks, locks or wakers: rules applied until none fits.

use lastorders_lifetime::{Cause, Outcome, Work};

use super::ops::{self, Body, Ending, Exit, LifeView, Op, View, Why};
use super::parts::{Life, Step, Worker};

pub(super) struct Reference {
    lives: Vec<Life>,
    workers: Vec<Worker>,
}

impl Reference {
    pub(super) fn new() -> Self {
        let root = Life {
            periods: ops::periods(0, 2, 2),
            ..Life::default()
        };
        Self {
            lives: vec![root],
            workers: Vec::new(),
        }
    }

    /// Says whether the operation was accepted.
    pub(super) fn apply(&mut self, op: Op) -> bool {
        let count = self.lives.len();
        match op {
            Op::Child { life, .. }
            | Op::Spawn { life, .. }
            | Op::Supervise { life, .. }
            | Op::Guard(life)
            | Op::Hook(life, _)
                if self.lives[life % count].step != Step::Open =>
            {
                return false;
            }
            Op::Child { life, drain, grace } => {
                let periods = ops::periods(count, drain, grace);
                self.lives.push(Life {
                    parent: Some(life % count),
                    periods,
                    ..Life::default()
                });
            }
            Op::Spawn {
                life,
                in_flight,
                heeds,
            } => {
                let work = if in_flight {
                    Work::InFlight
                } else {
                    Work::Background
                };
                self.workers
                    .push(Worker::plain(life % count, work, Body::of_task(heeds)));
            }
            Op::Supervise {
                life,
                work,
                vital,
                body,
            } => {
                self.workers
                    .push(Worker::supervised(life % count, work, body, vital));
            }
            Op::Helper { sponsor, body } => {
                let Some(sponsor) = sponsor.checked_rem(self.workers.len()) else {
                    return false;
                };
                let sponsor = &self.workers[sponsor];
                let latest = if sponsor.is_in_flight() {
                    Step::Drain
                } else {
                    Step::Open
                };
                if self.lives[sponsor.life].step > latest {
                    return false;
                }
                self.workers.push(Worker::supervised(
                    sponsor.life,
                    Work::InFlight,
                    body,
                    false,
                ));
            }
            Op::Guard(life) => {
                self.workers
                    .push(Worker::plain(life % count, Work::Guard, Body::Deaf))
            }
            Op::Hook(life, ending) => self.lives[life % count].hooks.push(ending),
            Op::End { worker, exit } => {
                if let Some(id) = worker.checked_rem(self.workers.len()) {
                    let worker = &self.workers[id];
                    let outcome = match exit {
                        Exit::Panics if worker.work != Work::Guard => Some(Outcome::Panicked),
                        Exit::Fails if worker.supervised => Some(Outcome::Failed),
                        _ => None,
                    };
                    self.end(id, outcome);
                }
            }
            Op::Close(life) => self.order(life % count, Step::Drain, ("close".into(), 0)),
            Op::Cancel(life) => self.order(life % count, Step::Grace, ("cancel".into(), 0)),
            Op::Dispose(life) => self.order(life % count, Step::Drain, (Cause::Disposed, 0)),
            Op::DropOwner(life) if self.lives[life % count].step == Step::Open => {
                self.order(life % count, Step::Grace, (Cause::Dropped, 0));
            }
            Op::DropOwner(_) | Op::AwaitDeadline => {}
        }
        self.settle();
        if let Op::Dispose(life) = op {
            let life = &mut self.lives[life % count];
            life.is_read = life.step == Step::Done;
        }
        true
    }

    pub(super) fn blocking(&self) -> Vec<usize> {
        (0..self.workers.len())
            .filter(|&id| self.workers[id].body == Body::Blocking)
            .collect()
    }

    /// How far off it is, and whether it is shared.
    pub(super) fn next_deadline(&self) -> Option<(u64, bool)> {
        let deadlines = || self.lives.iter().filter_map(|life| life.time_left);
        let next = deadlines().min()?;
        Some((next, deadlines().filter(|&each| each == next).count() > 1))
    }

    pub(super) fn wait(&mut self, millis: u64) {
        for left in self
            .lives
            .iter_mut()
            .filter_map(|life| life.time_left.as_mut())
        {
            *left -= millis;
        }
        self.settle();
    }

    fn children(&self, id: usize) -> Vec<usize> {
        let is_child = |life: &Life| life.parent == Some(id) && life.step != Step::Done;
        (0..self.lives.len())
            .filter(|&child| is_child(&self.lives[child]))
            .collect()
    }

    fn runners(&self, id: usize) -> Vec<usize> {
        let is_runner = |worker: &Worker| worker.life == id && worker.alive;
        (0..self.workers.len())
            .filter(|&worker| is_runner(&self.workers[worker]))
            .collect()
    }

    fn is_signalled(&self, worker: &Worker) -> bool {
        let step = match worker.work {
            Work::Background => Step::Drain,
            Work::Consumer => Step::WindDown,
            _ => Step::Grace,
        };
        self.lives[worker.life].step >= step
    }

    fn end(&mut self, id: usize, outcome: Option<Outcome>) {
        let signalled = self.is_signalled(&self.workers[id]);
        let mut outcome = outcome.unwrap_or(if signalled {
            Outcome::Cancelled
        } else {
            Outcome::Finished
        });
        let Worker {
            life,
            work,
            vital,
            alive,
            ..
        } = self.workers[id];
        if !alive {
            return;
        }
        self.workers[id].alive = false;
        if vital && self.lives[life].step == Step::Open {
            if outcome == Outcome::Finished {
                outcome = Outcome::Quit;
            }
            self.order(life, Step::Drain, (ops::vital(outcome), 0));
        }
        let life = &mut self.lives[life];
        if life.step != Step::Open || matches!(outcome, Outcome::Panicked | Outcome::Failed) {
            life.record(outcome, work, 1);
        }
    }

    fn order(&mut self, id: usize, step: Step, why: Why) {
        let life = &mut self.lives[id];
        let [drain, grace, _] = life.periods;
        let step = if step == Step::Drain && drain == 0 {
            Step::Grace
        } else {
            step
        };
        if life.step >= step {
            return;
        }
        if life.step == Step::Open && why.0 == Cause::Dropped {
            let skipped = life.hooks.drain(..).count();
            life.record(Outcome::Skipped, Work::Hook, skipped);
        }
        let was_open = life.step == Step::Open;
        life.step = step;
        life.stopping.get_or_insert(why);
        life.time_left = match step {
            Step::Drain => Some(drain),
            Step::Grace => Some(grace),
            _ => None,
        };
        if step >= Step::Grace {
            life.cancelled.get_or_insert(why);
        }
        if was_open {
            self.inherit_unread_failures(id);
        }
        for child in self.children(id) {
            self.order(child, step, (why.0, why.1 + 1));
        }
    }

    fn inherit_unread_failures(&mut self, id: usize) {
        let is_unread =
            |life: &&Life| life.parent == Some(id) && life.step == Step::Done && !life.is_read;
        let unread = self.lives.iter().filter(is_unread);
        let counts: Vec<_> = unread.flat_map(|life| life.counts.clone()).collect();
        for ((outcome, work), count) in counts {
            if matches!(outcome, Outcome::Failed | Outcome::Panicked | Outcome::Quit) {
                self.lives[id].record(outcome, work, count);
            }
        }
    }

    fn settle(&mut self) {
        while (0..self.lives.len()).any(|id| self.take_step(id)) {}
    }

    fn take_step(&mut self, id: usize) -> bool {
        for worker in self.runners(id) {
            let it = &self.workers[worker];
            let abort = if it.work == Work::Consumer {
                Step::AbortConsumers
            } else {
                Step::Abort
            };
            if self.lives[id].step == abort && it.body != Body::Blocking {
                let is_guard = it.work == Work::Guard;
                self.end(
                    worker,
                    Some(if is_guard {
                        Outcome::Abandoned
                    } else {
                        Outcome::Aborted
                    }),
                );
            } else if it.body == Body::Heeds && self.is_signalled(it) {
                self.end(worker, None);
            }
        }
        let (runners, childless) = (self.runners(id), self.children(id).is_empty());
        let drained = childless && runners.iter().all(|&it| !self.workers[it].is_in_flight());
        let quiet = childless
            && runners
                .iter()
                .all(|&it| self.workers[it].work == Work::Consumer);
        let life = &mut self.lives[id];
        let Some(why) = life.stopping else {
            return false;
        };
        let expired = life.time_left == Some(0);
        match life.step {
            Step::Drain if drained || expired => self.order(id, Step::Grace, why),
            Step::Grace if expired => self.order(id, Step::Abort, why),
            Step::Grace | Step::Abort if quiet => {
                (life.step, life.time_left) = (Step::WindDown, Some(life.periods[2]));
            }
            Step::WindDown if expired => (life.step, life.time_left) = (Step::AbortConsumers, None),
            Step::WindDown | Step::AbortConsumers if runners.is_empty() => {
                (life.step, life.time_left) = (Step::Cleanup, None);
            }
            Step::Cleanup if expired => {
                life.record(Outcome::Aborted, Work::Hook, 1);
                life.time_left = None;
            }
            Step::Cleanup if life.time_left.is_none() => self.next_hook(id),
            _ => return false,
        }
        true
    }

    fn next_hook(&mut self, id: usize) {
        let life = &mut self.lives[id];
        let Some(ending) = life.hooks.pop() else {
            return self.finish(id);
        };
        life.hooks_started.push(life.hooks.len());
        match ending {
            Ending::Returns => life.record(Outcome::Finished, Work::Hook, 1),
            Ending::Panics => life.record(Outcome::Panicked, Work::Hook, 1),
            Ending::Overruns => life.time_left = Some(life.periods[2]),
        }
    }

    fn finish(&mut self, id: usize) {
        self.lives[id].step = Step::Done;
        let counts = self.lives[id].counts.clone();
        let parent = self.lives[id].parent.map(|parent| &mut self.lives[parent]);
        if let Some(parent) = parent.filter(|parent| parent.step != Step::Open) {
            counts
                .into_iter()
                .for_each(|((outcome, work), count)| parent.record(outcome, work, count));
        }
    }

    pub(super) fn view(&self) -> View {
        let is_closed = |id: usize| self.lives[id].step != Step::Open;
        let may_read = |life: &Life| life.is_read || life.parent.is_none_or(is_closed);
        let lives = self.lives.iter().enumerate().map(|(id, life)| LifeView {
            stopping: life.stopping,
            cancelled: life.cancelled,
            token_cancelled: life.step != Step::Open,
            runners: self.runners(id).len(),
            children: self.children(id).len(),
            hooks_started: life.hooks_started.clone(),
            is_disposed: life.step == Step::Done,
            report: (life.step == Step::Done && may_read(life)).then(|| life.counts.clone()),
        });
        let is_task = |worker: &Worker| worker.alive && worker.work != Work::Guard;
        let tasks = (0..self.workers.len()).filter(|&id| is_task(&self.workers[id]));
        View {
            lives: lives.collect(),
            tasks: tasks.collect(),
        }
    }
}
