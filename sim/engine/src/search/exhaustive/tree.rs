//! The tree of schedules, walked depth first. Only the path to the latest run is kept.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::Route;
use crate::search::Exhaustive;
use crate::trace::{Access, Choice, Decision, Event, Key, Object, Operation, Point, Races, Who};

/// One way on from a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Turn(Who),
    /// An amount for the node's point. At a checkpoint, 0 keeps the turn.
    Amount(u32),
}

struct Branch {
    way: Way,
    preempts: bool,
    is_tried: bool,
    /// What it touches before the next chance to choose otherwise, in all its runs so far.
    touches: Rc<FxHashSet<Access>>,
}

/// A place where a run could have gone another way.
struct Node {
    /// See [`position`].
    position: usize,
    /// `None` where a turn begins.
    point: Option<Point>,
    branches: Vec<Branch>,
    taken: usize,
    /// The index of the node at which its turn began.
    turn: usize,
    /// How many preemptions there are on the way here.
    spent: u32,
    /// Some race may be reversed from here, so every branch has to be tried.
    is_wanted: bool,
    /// Those whose next step commutes with all that has happened since it was tried.
    asleep: Vec<Who>,
}

/// Orders nodes. A switch leaves no event, so the next turn may have its checkpoint's index.
fn position(index: usize, event: &Event) -> usize {
    2 * index + usize::from(matches!(event, Event::Turn { .. }))
}

impl Node {
    fn decides(&self, decision: Decision) -> bool {
        self.point.is_some_and(|point| point.decision == decision)
    }

    fn add(&mut self, way: Way, preempts: bool) {
        if !self.branches.iter().any(|branch| branch.way == way) {
            self.branches.push(Branch {
                way,
                preempts,
                is_tried: self.branches.is_empty(),
                touches: Rc::default(),
            });
        }
    }

    fn add_amounts(&mut self, amounts: &[u32], preempts: bool) {
        for &amount in amounts {
            self.add(Way::Amount(amount), preempts);
        }
    }

    fn taken(&self) -> &Branch {
        &self.branches[self.taken]
    }

    /// Whether it takes the turn away from its actor.
    fn interrupts(&self) -> bool {
        self.point.is_some() && self.taken().preempts
    }
}

pub(super) struct Tree {
    bound: Exhaustive,
    path: Vec<Node>,
    /// The moments that have raced with something. The place of any other cannot matter.
    moments: FxHashSet<Key>,
    /// The latest run's accesses, by which the next shows whether its objects are the same.
    accesses: Vec<(usize, Access)>,
    /// Sleep sets compare the objects of different runs, so they need addresses that repeat.
    has_sleep_sets: bool,
}

impl Tree {
    pub(super) fn new(bound: Exhaustive) -> Self {
        Self {
            bound,
            path: Vec::new(),
            moments: FxHashSet::default(),
            accesses: Vec::new(),
            has_sleep_sets: bound.reduces,
        }
    }

    /// How the next run is to go.
    pub(super) fn route(&self) -> (Route, Vec<Choice>) {
        let (mut route, mut choices) = (Route::default(), Vec::new());
        for node in &self.path {
            match (node.taken().way, node.point) {
                (Way::Turn(who), _) => route.turns.push(who),
                (Way::Amount(amount @ 1..), Some(point)) => {
                    choices.push(Choice::Depart { point, amount })
                }
                (Way::Amount(_), _) => {}
            }
        }
        if let Some(last) = self.path.last() {
            let tried = self.covered(last).map(|(who, _)| who);
            let actors = last
                .asleep
                .iter()
                .copied()
                .chain(tried)
                .filter_map(|who| match who {
                    Who::Actor(key) => Some(key),
                    _ => None,
                });
            route.asleep.extend(actors);
        }
        (route, choices)
    }

    /// The steps from `node` whose schedules have all been tried, other than the one now taken.
    fn covered<'a>(
        &self,
        node: &'a Node,
    ) -> impl Iterator<Item = (Who, &'a Rc<FxHashSet<Access>>)> + use<'a> {
        let has_sleep_sets = self.has_sleep_sets;
        let others = node
            .branches
            .iter()
            .enumerate()
            .filter(move |&(index, branch)| {
                // One that cost a preemption had fewer left for what followed.
                has_sleep_sets && index != node.taken && branch.is_tried && !branch.preempts
            });
        others.filter_map(|(_, branch)| match (branch.way, node.point) {
            (Way::Turn(Who::Clock), _) => None,
            (Way::Turn(who), _) => Some((who, &branch.touches)),
            (_, Some(point)) if point.decision == Decision::Switch => {
                Some((Who::Actor(point.key), &branch.touches))
            }
            _ => None,
        })
    }

    /// Takes in the run that was made from [`Self::route`]. Returns whether it followed that.
    pub(super) fn absorb(
        &mut self,
        events: &[Event],
        mut accesses: Vec<(usize, Access)>,
        left_some_ready: bool,
    ) -> bool {
        let known = self.path.last().map_or(0, |last| last.position / 2);
        if !self
            .path
            .iter()
            .rev()
            .skip(1)
            .all(|node| is_followed(node, events))
        {
            return false;
        }
        let objects = |accesses: &[(usize, Access)]| {
            let shared = accesses.iter().take_while(|(index, _)| *index < known);
            Vec::from_iter(shared.map(|(_, access)| access.object))
        };
        self.has_sleep_sets &= objects(&accesses) == objects(&self.accesses);
        let races = Races::find(events, &accesses);
        if left_some_ready {
            let (object, operation) = (Object::Everything, Operation::Write);
            accesses.push((events.len().saturating_sub(1), Access { object, operation }));
        }
        // The machine overrules a pick that would starve an actor, and then the run is not new.
        if self
            .path
            .last()
            .is_none_or(|last| is_followed(last, events))
        {
            self.extend(events, &accesses);
            self.note_touches(events, &accesses);
        }
        self.moments.extend(races.moments);
        for event in races.winners {
            self.want_to_precede(event);
            if let Some(earliest) = unseen_start(events, &accesses, event) {
                self.want_to_precede(earliest);
            }
        }
        self.accesses = accesses;
        // Nobody knows what those that were left ready would have raced with.
        if left_some_ready || !self.bound.reduces {
            self.path.iter_mut().for_each(|node| node.is_wanted = true);
        }
        true
    }

    /// Adds the nodes of the run that lie past the path.
    fn extend(&mut self, events: &[Event], accesses: &[(usize, Access)]) {
        let mut asleep: Vec<(Who, Rc<FxHashSet<Access>>)> = Vec::new();
        let (mut accesses, mut known) = (accesses.iter().peekable(), 0);
        for (index, event) in events.iter().enumerate() {
            let (here, mut is_new) = (position(index, event), true);
            while let Some(node) = self.path.get(known).filter(|node| node.position <= here) {
                asleep.extend(
                    self.covered(node)
                        .map(|(who, touches)| (who, touches.clone())),
                );
                is_new = node.position < here;
                if let (false, Event::Fork { ways, preempts, .. }) = (is_new, event) {
                    self.path[known].add_amounts(ways, *preempts);
                }
                known += 1;
            }
            if is_new && known == self.path.len() && !matches!(event, Event::Access(..)) {
                known += 1;
                if !self.push(here, event, asleep.iter().map(|(who, _)| *who).collect()) {
                    return;
                }
            }
            if let Event::Turn { who, .. } = event {
                asleep.retain(|(sleeper, _)| sleeper != who);
            }
            while let Some(&(_, access)) = accesses.next_if(|(of, _)| *of == index) {
                asleep.retain(|(_, touches)| !touches.iter().any(|own| own.conflicts_with(access)));
            }
        }
    }

    /// Returns whether what follows the new node is new too.
    fn push(&mut self, position: usize, event: &Event, asleep: Vec<Who>) -> bool {
        let (index, last) = (self.path.len(), self.path.last());
        let mut node = Node {
            position,
            point: None,
            branches: Vec::new(),
            taken: 0,
            turn: last.map_or(0, |last| last.turn),
            spent: last.map_or(0, |last| last.spent + u32::from(last.taken().preempts)),
            is_wanted: false,
            asleep,
        };
        let mut is_new = true;
        match *event {
            Event::Turn { who, ref rivals } => {
                let interrupted = self.path[node.turn..].iter().find(|node| node.interrupts());
                let interrupted = interrupted
                    .and_then(|node| node.point)
                    .map(|point| Who::Actor(point.key));
                node.add(Way::Turn(who), false);
                // To give the turn straight back would undo the preemption.
                for rival in rivals.iter().filter(|rival| Some(rival.who) != interrupted) {
                    node.add(Way::Turn(rival.who), rival.preempts);
                }
                is_new = !node.asleep.contains(&who) && Some(who) != interrupted;
                node.is_wanted = !is_new || interrupted.is_some();
                // Its schedules have not been tried from here, so it must not count as covered.
                node.branches[0].preempts = !is_new;
                node.turn = index;
            }
            Event::Checkpoint { point, mark } => {
                node.point = Some(point);
                node.add(Way::Amount(0), false);
                node.add(Way::Amount(mark), true);
            }
            Event::Fork {
                point,
                ref ways,
                preempts,
            } => {
                node.point = Some(point);
                node.add(Way::Amount(0), false);
                node.add_amounts(ways, preempts);
                node.is_wanted = !preempts;
            }
            Event::Access(..) => {}
        }
        self.path.push(node);
        is_new
    }

    /// A turn is put to sleep whole, and the rest of one only as far as its next checkpoint. Either
    /// way, to move it earlier costs no further preemption.
    fn note_touches(&mut self, events: &[Event], accesses: &[(usize, Access)]) {
        if !self.has_sleep_sets {
            return;
        }
        for node in &mut self.path {
            let is_a_checkpoint = node.decides(Decision::Switch) && !node.interrupts();
            if node.point.is_some() && !is_a_checkpoint {
                continue;
            }
            let start = node.position / 2;
            let ends_it = |event: &Event| match event {
                Event::Turn { .. } => true,
                Event::Checkpoint { .. } => is_a_checkpoint,
                _ => false,
            };
            let end = start
                + 1
                + events[start + 1..]
                    .iter()
                    .take_while(|event| !ends_it(event))
                    .count();
            let from = accesses.partition_point(|(index, _)| *index < start);
            let own = accesses[from..]
                .iter()
                .take_while(|(index, _)| *index < end);
            Rc::make_mut(&mut node.branches[node.taken].touches)
                .extend(own.map(|(_, access)| *access));
        }
    }

    /// Asks for the schedules in which others go before this event: from just before it, and, as
    /// that takes a preemption, also from where its turn began.
    fn want_to_precede(&mut self, event: usize) {
        let before = self
            .path
            .partition_point(|node| node.position <= 2 * event + 1);
        let Some(turn) = before.checked_sub(1).map(|last| self.path[last].turn) else {
            return;
        };
        let in_turn = &mut self.path[turn..before];
        let checkpoint = in_turn
            .iter_mut()
            .rfind(|node| node.decides(Decision::Switch));
        checkpoint
            .into_iter()
            .for_each(|node| node.is_wanted = true);
        let is_at_its_start =
            |node: &&mut Node| node.turn == turn && !node.decides(Decision::Switch);
        for node in self.path[turn..].iter_mut().take_while(is_at_its_start) {
            node.is_wanted = true;
        }
    }

    fn untried<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = usize> + 'a {
        (0..node.branches.len()).filter(|&index| {
            let branch = &node.branches[index];
            let could_differ = match branch.way {
                Way::Turn(who) if node.asleep.contains(&who) => false,
                Way::Turn(Who::Moment(key)) => !self.bound.reduces || self.moments.contains(&key),
                _ => true,
            };
            let is_affordable = node.spent + u32::from(branch.preempts) <= self.bound.preemptions;
            node.is_wanted && !branch.is_tried && is_affordable && could_differ
        })
    }

    /// Moves to the next branch. Returns whether there is one.
    pub(super) fn backtrack(&mut self) -> bool {
        while let Some(mut node) = self.path.pop() {
            let next = self.untried(&node).next();
            if let Some(next) = next {
                node.taken = next;
                node.branches[next].is_tried = true;
                self.path.push(node);
                return true;
            }
        }
        false
    }

    /// How many branches are known and have yet to be tried. Each may lead to many schedules.
    pub(super) fn branches_left(&self) -> u64 {
        1 + self
            .path
            .iter()
            .map(|node| self.untried(node).count() as u64)
            .sum::<u64>()
    }
}

/// A futex call follows operations that no hook sees, such as a `Condvar`'s read of its counter.
/// They may lie anywhere after the last one that was seen, so this is the event just after that.
fn unseen_start(events: &[Event], accesses: &[(usize, Access)], event: usize) -> Option<usize> {
    let Event::Access(
        Access {
            object: Object::Memory(..),
            ..
        },
        None,
    ) = events[event]
    else {
        return None;
    };
    let earlier = &accesses[..accesses.partition_point(|(index, _)| *index < event)];
    let is_unseen = |&&(index, access): &&(usize, Access)| {
        matches!(events[index], Event::Access(_, None)) && access.object != Object::Everything
    };
    earlier
        .iter()
        .rfind(|access| !is_unseen(access))
        .map(|(index, _)| index + 1)
}

/// Whether the run came to `node`, and went the way that it says.
fn is_followed(node: &Node, events: &[Event]) -> bool {
    match (events.get(node.position / 2), node.taken().way) {
        _ if node.decides(Decision::Switch) && node.interrupts() => true,
        (Some(Event::Turn { who, .. }), way) => way == Way::Turn(*who),
        (Some(Event::Checkpoint { point, .. } | Event::Fork { point, .. }), _) => {
            node.point == Some(*point)
        }
        _ => false,
    }
}
