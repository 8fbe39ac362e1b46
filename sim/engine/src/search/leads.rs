//! Runs that reached something new, and the ways in which each is varied further.

use std::sync::Arc;

use super::edit::{Edit, Freedom};
use super::novelty::Novelty;
use crate::trace::{Decision, Key, Plan, Position, Record, Rng, Step};

const MAX_LEADS: usize = 128;
const MAX_LEADS_A_RUN: usize = 12;
/// A lead keeps this many of its run's steps on either side, to draw rivals from.
const NEIGHBOURS: usize = 12;
const MAX_CHOICES: usize = 4_096;
const MAX_TRIES: u32 = 12;
/// Each try leaves a lead this much of its worth.
const DECAY: f64 = 0.6;
/// Past this many steps, a run that is let go to its end costs as much as hundreds.
const AFFORDABLE_STEPS: u64 = 10_000;

/// A run, and the step after which it was somewhere new.
struct Lead {
    plan: Arc<Plan>,
    step: Step,
    /// Where the run went on from there.
    next: Position,
    /// The moments that had yet to land.
    moments: Vec<Key>,
    /// The steps that put other tasks where they then were, briefest stage first.
    company: Vec<Step>,
    rivals: Vec<Step>,
    /// The steps by which others entered brief stages soon after.
    followers: Vec<Step>,
    worth: f64,
    tries: u32,
}

#[derive(Default)]
pub(super) struct Leads {
    novelty: Novelty,
    leads: Vec<Lead>,
}

impl Leads {
    pub(super) fn learn(&mut self, record: &Record) {
        let (rare, mut finds) = self.novelty.read(record);
        if finds.is_empty() || record.plan.choices.len() > MAX_CHOICES {
            return;
        }
        finds.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        let plan = Arc::new(record.plan.clone());
        let step_at = |&index: &usize| record.steps[index];
        for find in finds.into_iter().take(MAX_LEADS_A_RUN) {
            let (step, after) = (record.steps[find.step], find.step as u64 + 1);
            let next = record
                .steps
                .get(find.step + 1)
                .filter(|next| next.at == step.at);
            let open = record
                .windows
                .iter()
                .filter(|window| (window.from..=window.to).contains(&after));
            let middle = rare.partition_point(|&(index, _)| index < find.step);
            let near =
                rare[middle.saturating_sub(NEIGHBOURS)..rare.len().min(middle + NEIGHBOURS)].iter();
            let rivals = near.filter(|(index, _)| record.steps[*index].task != step.task);
            let followers = rivals
                .clone()
                .filter(|&&(index, is_brief)| is_brief && index > find.step);
            self.leads.push(Lead {
                plan: plan.clone(),
                step,
                next: next.map_or(Position::Idle(step.at), Step::position),
                moments: open.map(|window| window.moment).take(NEIGHBOURS).collect(),
                company: find.company.iter().map(step_at).collect(),
                rivals: rivals.map(|(index, _)| step_at(index)).collect(),
                followers: followers.map(|(index, _)| step_at(index)).take(4).collect(),
                worth: find.worth,
                tries: 0,
            });
        }
        self.leads.sort_by(|a, b| b.worth.total_cmp(&a.worth));
        self.leads.truncate(MAX_LEADS);
    }

    /// A plan that varies the best lead, while any is left.
    pub(super) fn follow_up(&mut self, freedom: Freedom, rng: &mut Rng) -> Option<Plan> {
        while !self.leads.is_empty() {
            let mut lead = self.leads.remove(0);
            let plan = lead.vary(freedom, rng);
            let is_a_repeat = plan.choices == lead.plan.choices;
            (lead.tries, lead.worth) = (lead.tries + 1, lead.worth * DECAY);
            if lead.tries < MAX_TRIES {
                let place = self
                    .leads
                    .partition_point(|other| other.worth >= lead.worth);
                self.leads.insert(place, lead);
            }
            if !is_a_repeat {
                return Some(plan);
            }
        }
        None
    }
}

impl Lead {
    fn vary(&self, freedom: Freedom, rng: &mut Rng) -> Plan {
        let mut edit = Edit {
            plan: Plan::clone(&self.plan),
            freedom,
        };
        // First the stop comes here. Then the state lasts as long as it can, for others to run into.
        let (lands, lingers, company, draws_out) = match self.tries {
            0 => (true, false, 0, false),
            1 => (false, true, 3, true),
            2 => (true, true, rng.below(4), false),
            _ => (
                rng.chance(0.5),
                rng.chance(0.7),
                rng.below(4),
                rng.chance(0.3),
            ),
        };
        let own = lingers.then_some(&self.step);
        let others = self
            .company
            .iter()
            .take(company as usize)
            .chain(self.followers.iter().filter(|_| draws_out));
        own.into_iter()
            .chain(others)
            .for_each(|step| edit.linger_after(step));
        let meets = self.tries > 2 && !self.rivals.is_empty() && rng.chance(0.7);
        let rival = meets.then(|| rng.pick(&self.rivals));
        rival.inspect(|rival| edit.bring(rival, &self.step));
        if freedom.may_preempt && self.tries > 2 && rng.chance(0.2) {
            edit.set(Decision::Preempt, &self.step, 0, rng.pick(&[1, 2, 2, 3]));
        }
        if !self.moments.is_empty() {
            let is_prompt = rival.is_none() && (!lingers && company == 0 || freedom.max_stall == 0);
            let at = match lands {
                true if is_prompt => Some(self.next),
                true => Some(Position::Idle(self.step.at)),
                false if freedom.plain_steps <= AFFORDABLE_STEPS => None,
                false => Some(Position::Idle(
                    self.step.at + 2 * u64::from(freedom.max_stall),
                )),
            };
            edit.land(rng.pick(&self.moments), at);
        }
        edit.plan
    }
}
