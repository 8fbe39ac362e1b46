//! Finds the `select!` that decides a failure, and its branches, by fixing where it starts.
//!
//! A `select!` takes the first branch that is ready, going round from its start. So if a run fails
//! when it starts at one branch and passes when it starts at the next, the first of those was ready
//! and is the one that fails it. The same holds the other way round for the branch that passes.

use super::experiments::{Experiment, Experiments};
use super::{Act, Cause, Event, Reason, source};
use crate::trace::{Choice, Decision, MarkKind, Site, Start, Variation};

const MAX_TASKS: usize = 6;
/// Where the source does not say, this many starts are tried.
const USUAL_BRANCHES: u32 = 4;

/// A `select!` drawing its start.
#[derive(Clone)]
struct Draw {
    event: Event,
    /// How many its task had drawn before.
    nth: u32,
    site: Option<Site>,
    branches: Vec<source::Branch>,
}

impl Draw {
    fn starts(&self) -> impl Iterator<Item = Start> + use<> {
        let branches = match self.branches.len() {
            0 => USUAL_BRANCHES,
            known => known as u32,
        };
        (0..branches).map(move |branch| Start { branch, branches })
    }
}

impl Experiments<'_> {
    pub(super) fn vary_selects(&mut self) -> Result<Option<Reason>, String> {
        let is_a_draw = |event: &Event| matches!(event.act, Act::Mark(MarkKind::Select { .. }));
        let events = &self.failing.events;
        let indexes = Vec::from_iter((0..events.len()).filter(|&index| is_a_draw(&events[index])));
        let mut tasks = Vec::<Vec<usize>>::new();
        for &index in indexes.iter().rev() {
            match tasks
                .iter_mut()
                .find(|draws| events[draws[0]].task == events[index].task)
            {
                Some(draws) => draws.push(index),
                None => tasks.push(vec![index]),
            }
        }
        // tokio's `watch` draws from the same generator, and libraries have `select!`s of their own.
        tasks.sort_by_cached_key(|draws| {
            let is_users =
                |&index: &usize| events[index].is_users() && self.draw(index).site.is_some();
            !draws.iter().take(MAX_TASKS).any(is_users)
        });
        for draws in tasks.into_iter().take(MAX_TASKS) {
            if let Some((draw, start)) = self.last_that_decides(&draws)?
                && !self.only_breaks_a_tie(&draw, start)?
            {
                return self.name_branches(draw, start);
            }
        }
        Ok(None)
    }

    fn draw(&self, index: usize) -> Draw {
        let (events, workspace) = (&self.failing.events, self.workspace());
        let event = events[index].clone();
        let Act::Mark(MarkKind::Select { nth, is_exact }) = event.act else {
            unreachable!("only a draw is asked for")
        };
        let callers = event.stack.0.iter().filter(|frame| !frame.is_plumbing());
        let mut sites = callers.filter_map(|frame| Some(frame.site?.within(workspace)));
        let site = sites.find(|&site| is_exact || source::is_a_select(site, workspace));
        // No hook came while it ran, but it lies between the last line before it and the next.
        let site = site.or_else(|| {
            let is_its_own = |other: &&Event| other.task == event.task;
            let before = events[..index]
                .iter()
                .rfind(is_its_own)
                .map(|other| other.site);
            let before = before.unwrap_or(self.failing.record.tasks[event.task].site);
            let mut later = events[index..]
                .iter()
                .filter(is_its_own)
                .map(|other| other.site);
            source::select_between(before, later.find(|&site| site != before)?, workspace)
        });
        Draw {
            branches: site
                .map(|site| source::branches(site, workspace))
                .unwrap_or_default(),
            event,
            nth,
            site,
        }
    }

    fn starting(&self, draw: &Draw, start: Start) -> Experiment {
        let (task, from) = (draw.event.key(), draw.nth);
        self.varied(Variation::Select { task, from, start })
    }

    /// Of one task's draws, latest first: the latest from which some start makes the run pass.
    fn last_that_decides(&mut self, draws: &[usize]) -> Result<Option<(Draw, Start)>, String> {
        let (mut fails, mut tried) = (None, 0);
        while fails != Some(draws.len() - 1) && !self.is_spent() {
            let draw = self.draw(draws[tried]);
            for start in draw.starts() {
                if self.passes(&self.starting(&draw, start))? {
                    let from = |own: &Self, nth| own.starting(&own.draw(draws[nth]), start);
                    let nth = self.boundary(fails.unwrap_or(tried), tried, from)?;
                    return Ok(Some((self.draw(draws[nth]), start)));
                }
            }
            fails = Some(tried);
            tried = (2 * tried + 1).min(draws.len() - 1);
        }
        Ok(None)
    }

    /// A pause that is only just long enough makes a timeout ready together with what it guards.
    fn only_breaks_a_tie(&mut self, draw: &Draw, start: Start) -> Result<bool, String> {
        let mut longer = self.starting(draw, start);
        for choice in &mut longer.0.choices {
            if let Choice::Depart { point, amount } = choice
                && matches!(
                    point.decision,
                    Decision::Stall | Decision::Freeze | Decision::Latency
                )
            {
                *amount += 1;
            }
        }
        Ok(longer.0 != self.failing.record.plan && !self.passes(&longer)?)
    }

    fn name_branches(&mut self, draw: Draw, start: Start) -> Result<Option<Reason>, String> {
        let mut passes = Vec::new();
        for start in draw.starts().take(draw.branches.len()) {
            passes.push(self.passes(&self.starting(&draw, start))?);
        }
        let last_that = |does| {
            let turns = |&branch: &usize| {
                passes[branch] == does && passes[(branch + 1) % passes.len()] != does
            };
            (0..passes.len()).find(turns)
        };
        let pair = last_that(false)
            .zip(last_that(true))
            .filter(|_| !self.is_spent());
        let best = pair.and_then(|(_, good)| draw.starts().nth(good));
        let Some(passing) = self.trace(&self.starting(&draw, best.unwrap_or(start)))? else {
            return Ok(None);
        };
        let parting = match draw.event.act {
            Act::Mark(MarkKind::Select { is_exact: true, .. }) => Some(&draw.event),
            _ => {
                let earlier = self
                    .failing
                    .events
                    .iter()
                    .take_while(|event| event.id != draw.event.id);
                earlier
                    .filter(|event| event.task == draw.event.task && event.serial.is_some())
                    .last()
            }
        };
        Ok(Some(Reason {
            parting: parting.cloned(),
            passing,
            cause: Cause::Select {
                branches: pair.map(|(bad, good)| [bad, good].map(|nth| draw.branches[nth].clone())),
                site: draw.site,
                draw: draw.event,
            },
        }))
    }
}
