//! The stop and other moments: events whose place the search chooses.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Activity, Machine, Next};
use crate::trace::{
    Choice, Key, LineKind, MomentId, Object, Operation, Position, Role, STOP, TaskId, Who, Window,
    hash,
};

/// A strategy is offered this many of those that have waited longest.
const WINDOW: usize = 64;

struct Pending {
    key: Key,
    label: String,
    owner: TaskId,
}

/// Those that have yet to fire.
pub(super) struct Moments {
    pending: BTreeMap<MomentId, Pending>,
    ids: FxHashMap<Key, MomentId>,
    /// The stop waits for a `stop_after` label.
    is_stop_held: bool,
    /// Where one would land now, unless they have been passed over here already.
    position: Option<Position>,
}

impl Moments {
    pub(super) fn new(is_stop_held: bool) -> Self {
        Self {
            pending: BTreeMap::new(),
            ids: FxHashMap::default(),
            is_stop_held,
            position: Some(Position::At(0)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn is_stop_held(&self) -> bool {
        self.is_stop_held
    }

    pub(super) fn is_pending(&self, key: Key) -> bool {
        self.ids.contains_key(&key)
    }

    pub(super) fn can_land(&self, key: Key) -> bool {
        self.is_pending(key) && !(key == Key::STOP && self.is_stop_held)
    }

    pub(super) fn landable(&self) -> impl Iterator<Item = Key> {
        let keys = self.pending.values().take(WINDOW).map(|moment| moment.key);
        keys.filter(|&key| key != Key::STOP || !self.is_stop_held)
    }

    /// The oldest moment other than the stop.
    pub(super) fn oldest(&self) -> Option<Key> {
        let mut keys = self.pending.values().map(|moment| moment.key);
        keys.find(|&key| key != Key::STOP)
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.position
    }

    pub(super) fn move_to(&mut self, position: Option<Position>) {
        self.position = position;
    }

    fn remove(&mut self, id: MomentId) -> Option<Pending> {
        let moment = self.pending.remove(&id)?;
        self.ids.remove(&moment.key);
        Some(moment)
    }
}

impl Machine {
    pub(crate) fn add_moment(&mut self, key: Key, label: &str) -> MomentId {
        let id = self.record.windows.len();
        self.record.windows.push(Window {
            moment: key,
            from: self.record.step_count,
            to: u64::MAX,
        });
        let moment = Pending {
            key,
            label: label.to_owned(),
            owner: self.current(),
        };
        self.moments.pending.insert(id, moment);
        self.moments.ids.insert(key, id);
        self.touch(Object::Moment(id), Operation::Release);
        id
    }

    /// Whether a crash, a power failure or the like could befall the current node at its next step.
    pub(crate) fn awaits_a_fault(&self) -> bool {
        self.current_node() > 0 && self.moments.oldest().is_some() && !self.is_tearing_down()
    }

    pub(crate) fn withdraw_moment(&mut self, id: MomentId) {
        let was_pending = self.moments.remove(id).is_some();
        if was_pending && let Some(window) = self.record.windows.get_mut(id) {
            window.to = self.record.step_count;
        }
        let operation = if was_pending {
            Operation::Cancel
        } else {
            Operation::Write
        };
        self.touch(Object::Moment(id), operation);
    }

    pub(crate) fn reach(&mut self, label: &str) {
        self.note(LineKind::Reached, || format!("reaches {label:?}"));
        self.did(Activity::Label, hash(label.as_bytes()));
        let reached = &mut self.record.reached;
        if let Err(index) = reached.binary_search_by(|known| known.as_str().cmp(label)) {
            reached.insert(index, label.to_owned());
        }
        let awaited = &self.rules.stop_after;
        if !awaited.iter().any(|awaited| awaited == label) {
            return;
        }
        if self.moments.is_stop_held && awaited.iter().all(|label| reached.contains(label)) {
            self.moments.is_stop_held = false;
            self.record.windows[STOP].from = self.record.step_count;
        }
        // Whichever task comes to a label first is the one that frees the stop.
        self.touch(Object::Moment(STOP), Operation::Write);
    }

    /// `chosen` is where the moment was landed, unless it waited as in the plain run.
    pub(super) fn fire(&mut self, key: Key, chosen: Option<Position>) -> Option<Next> {
        let id = *self.moments.ids.get(&key)?;
        let rivals = match self.moments.can_land(key) {
            true => self.rivals(),
            false => Vec::new(),
        };
        let moment = self.moments.remove(id)?;
        self.tracer.begin_turn(Who::Moment(key), rivals);
        self.touch(Object::Moment(id), Operation::Acquire);
        self.touch(Object::Moment(id), Operation::Write);
        self.touch(Object::Clock, Operation::Read);
        let step = self.record.step_count;
        let window = &mut self.record.windows[id];
        window.to = step;
        if key == Key::STOP && std::mem::take(&mut self.moments.is_stop_held) {
            window.from = step;
        }
        let choice = chosen.map(|at| Choice::Land { moment: key, at });
        self.record.plan.choices.extend(choice);
        let line = if key == Key::STOP {
            self.pacing.stop(self.clock.charged());
            self.record.stop_step = Some(step);
            let mut nodes = self.record.nodes.iter();
            let server = nodes.find(|node| node.role == Role::Server);
            self.log(
                server.map_or(0, |server| server.root),
                LineKind::Stop,
                |_| "STOP".into(),
            )
        } else {
            self.act_as(moment.owner);
            self.log(moment.owner, LineKind::Moment, |_| moment.label)
        };
        if let Some(line) = line {
            line.choice = chosen.is_some();
        }
        self.chores.begin_moment();
        Some(Next::Fire(id))
    }

    /// Code that a moment wakes is about to run, outside any actor's turn.
    pub(crate) fn runs_code(&mut self) {
        self.tracer.runs_code();
    }
}
