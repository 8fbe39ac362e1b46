//! The proof of a cycle, and the choice of its canonical point.
//!
//! A state has every register, and every value that reaches memory by way of none. So if two laps
//! have the same states, they write the same values to the same places, the second leaves memory as
//! the first did, and every later lap is the same again.

use std::cmp::Reverse;

use super::instruction::Role;
use super::registers::State;

/// Two laps must fit.
pub(super) const MAX_STEPS: usize = 1 << 16;

#[derive(Clone, Copy)]
struct Step {
    state: State,
    is_hosted: bool,
    /// That of the instruction which comes next.
    role: Role,
    /// The most steps that both end here and begin the trace, as in Knuth, Morris and Pratt.
    border: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Searching,
    /// There is a cycle, and its canonical point is further on.
    Approaching,
    Arrived {
        period: usize,
    },
    /// Something outside the thread has broken the cycle, or it has no point to stop at.
    Lost,
}

/// All zeros is an empty one.
pub(super) struct Trace {
    count: usize,
    /// 0 until the cycle has been proven.
    period: usize,
    /// Where in a lap to stop.
    target: usize,
    steps: [Step; MAX_STEPS],
}

impl Trace {
    pub(super) fn clear(&mut self) {
        self.count = 0;
        self.period = 0;
    }

    pub(super) fn note_role(&mut self, role: Role) {
        if self.period == 0 && self.count > 0 {
            self.steps[self.count - 1].role = role;
        }
    }

    /// Takes up to `MAX_STEPS` states while it is searching.
    pub(super) fn push(&mut self, state: State, is_hosted: bool) -> Progress {
        let index = self.count;
        self.count += 1;
        if self.period == 0 {
            let border = self.border_at(index, &state);
            self.steps[index] = Step {
                state,
                is_hosted,
                role: Role::Other,
                border,
            };
            let period = self.count - border;
            if self.count <= 2 * period {
                return Progress::Searching;
            }
            self.period = period;
            match self.canonical_point() {
                Some(point) => self.target = point,
                None => return Progress::Lost,
            }
        }
        let (period, place) = (self.period, index % self.period);
        if state != self.steps[place].state {
            Progress::Lost
        } else if place == self.target {
            Progress::Arrived { period }
        } else {
            Progress::Approaching
        }
    }

    fn border_at(&self, index: usize, state: &State) -> usize {
        let mut end = index;
        while end > 0 {
            end = self.steps[end - 1].border;
            if self.steps[end].state == *state {
                return end + 1;
            }
        }
        0
    }

    /// A point in the loop's own frame, where it is in the middle of no call. If it can, it takes
    /// the last before a `pause`, or else before a lock is taken, so that others can get that lock.
    fn canonical_point(&self) -> Option<usize> {
        let lap = &self.steps[..self.period];
        let hosted = || (0..lap.len()).filter(|&index| lap[index].is_hosted);
        let frame = hosted().map(|index| lap[index].state.stack()).max()?;
        let is_outermost = |step: &Step| step.is_hosted && step.state.stack() == frame;
        let from = |index| lap[index..].iter().chain(&lap[..index]);
        let role_ahead = |index| {
            let inner = from(index).skip(1).take_while(|step| !is_outermost(step));
            let roles = inner.filter(|step| step.is_hosted).map(|step| step.role);
            Reverse(roles.fold(lap[index].role, Role::max))
        };
        let states = |index| from(index).map(|step| &step.state);
        hosted()
            .filter(|&index| is_outermost(&lap[index]))
            .min_by(|&one, &other| {
                let by_role = role_ahead(one).cmp(&role_ahead(other));
                by_role.then_with(|| states(one).cmp(states(other)))
            })
    }
}
