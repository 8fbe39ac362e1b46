//! Landing the stop and other moments.

use super::{Deed, Next, World};
use crate::sched::Pending;
use crate::trace::{Choice, EventKind, Key, MomentId, Position, Role, STOP, Window, hash};

impl World {
    pub(crate) fn add_moment(&mut self, key: Key, label: &str) -> MomentId {
        let (id, step, now) = (
            self.record.windows.len(),
            self.record.step_count,
            self.now(),
        );
        self.record.windows.push(Window {
            moment: key,
            from: step,
            to: u64::MAX,
        });
        let trigger = self.scheduler.choices.chooser.trigger(key, step, now);
        let moment = Pending {
            label: label.to_owned(),
            owner: self.tasks.current,
            trigger,
        };
        self.scheduler.moments.add(id, moment);
        id
    }

    pub(crate) fn withdraw_moment(&mut self, id: MomentId) {
        if self.scheduler.moments.remove(id).is_some()
            && let Some(window) = self.record.windows.get_mut(id)
        {
            window.to = self.record.step_count;
        }
    }

    pub(crate) fn reach(&mut self, label: &str) {
        self.log(self.tasks.current, EventKind::Reached, |_| {
            format!("reaches {label:?}")
        });
        self.did(Deed::Label, hash(label.as_bytes()));
        let reached = &mut self.record.reached;
        let Err(index) = reached.binary_search_by(|known| known.as_str().cmp(label)) else {
            return;
        };
        reached.insert(index, label.to_owned());
        let is_held = &mut self.scheduler.moments.stop_held;
        if *is_held
            && self.turns.teardown.is_none()
            && self
                .rules
                .stop_after
                .iter()
                .all(|label| reached.contains(label))
        {
            *is_held = false;
            self.record.windows[STOP].from = self.record.step_count;
        }
    }

    /// With `is_a_fork`, an exhaustive search is told that each moment could land here.
    pub(super) fn land_moments(&mut self, at: Position, is_a_fork: bool) -> Option<Next> {
        if is_a_fork && self.scheduler.explores {
            let landing = |id: MomentId| {
                (
                    Choice::Land {
                        moment: self.record.windows[id].moment,
                        at,
                    },
                    false,
                )
            };
            let ways = self.scheduler.moments.landable().map(landing).collect();
            self.scheduler.fork(&mut self.record, None, || ways);
        }
        let due = self.scheduler.moments.due(at, self.record.step_count);
        (!due.is_empty()).then(|| self.fire(due, Some(at)))
    }

    /// `chosen` is where the moments were landed, unless they waited as in the plain run.
    pub(super) fn fire(&mut self, moments: Vec<MomentId>, chosen: Option<Position>) -> Next {
        for &id in &moments {
            let Some(moment) = self.scheduler.moments.remove(id) else {
                continue;
            };
            let step = self.record.step_count;
            let window = &mut self.record.windows[id];
            let key = window.moment;
            window.to = step;
            if id == STOP && std::mem::take(&mut self.scheduler.moments.stop_held) {
                window.from = step;
            }
            if let Some(at) = chosen {
                self.record
                    .plan
                    .choices
                    .push(Choice::Land { moment: key, at });
            }
            self.scheduler.sharing.barrier(key.0.into());
            let event = if id == STOP {
                (self.pacing.stopped_at, self.record.stop_step) =
                    (Some(self.scheduler.clock.charged()), Some(step));
                let server = self
                    .record
                    .nodes
                    .iter()
                    .find(|node| node.role == Role::Server);
                self.log(
                    server.map_or(0, |server| server.root),
                    EventKind::Stop,
                    |_| "STOP".into(),
                )
            } else {
                self.tasks.current = moment.owner;
                self.log(moment.owner, EventKind::Moment, |_| moment.label)
            };
            if let Some(event) = event {
                event.choice = chosen.is_some();
            }
        }
        self.turns.epoch += 1;
        self.turns.by_moment = true;
        Next::Fire(moments)
    }
}
