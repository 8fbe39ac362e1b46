//! Happens-before, and the events that race.
//!
//! Two accesses race if they conflict, are by different actors, and nothing else orders them. This
//! is the usual computation with vector clocks (Flanagan and Godefroid, 2005).

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Access, Event, Key, Meaning, Object, Operation, Place, Who};

/// `Arc` keeps its weak count this far after its strong one.
const WEAK_COUNT: usize = size_of::<usize>();

/// The accesses of `events` by what they mean, each with the index of its event.
pub(crate) fn interpret(
    events: &[Event],
    meaning: impl Fn(Place) -> Meaning,
) -> Vec<(usize, Access)> {
    let mut accesses = Vec::new();
    let mut last_drops = Vec::new();
    // Who waits for which mutex, and who has just let go of which.
    let (mut actor, mut waiting, mut unlocked) =
        (Who::Clock, FxHashMap::default(), FxHashMap::default());
    for (index, event) in events.iter().enumerate() {
        if let Event::Turn { who, .. } = event {
            actor = *who;
        }
        let &Event::Access(access, place) = event else {
            continue;
        };
        let mut add = |object, operation| accesses.push((index, Access { object, operation }));
        let meaning = place.map_or(Meaning::Plain, &meaning);
        if place.is_some() && meaning != Meaning::Internal {
            waiting.remove(&actor);
            unlocked.remove(&actor);
        }
        match (meaning, access.object) {
            (Meaning::Lock, object) => {
                add(object, Operation::Lock);
                waiting.extend((access.operation == Operation::Read).then_some((actor, object)));
            }
            (Meaning::Unlock, object) => {
                add(object, Operation::Unlock);
                unlocked.insert(actor, object);
            }
            // The futex calls of a contended mutex are parts of those two.
            (_, object) if waiting.get(&actor) == Some(&object) => add(object, Operation::Lock),
            (_, object) if unlocked.get(&actor) == Some(&object) => {}
            (Meaning::Internal, _) => {}
            (Meaning::Parts(parts), Object::Memory(address, _)) => {
                for &(part, operation) in parts {
                    add(Object::Memory(address, part), operation);
                }
            }
            (Meaning::Count, object) => {
                add(object, Operation::Update);
                if access.operation == Operation::Zero {
                    last_drops.push(accesses.len() - 1);
                }
            }
            _ => add(access.object, access.operation),
        }
    }
    order_last_drops(&mut accesses, &last_drops);
    accesses
}

/// Who drops the last `Arc` matters only if its destructor does something that can be observed.
fn order_last_drops(accesses: &mut [(usize, Access)], last_drops: &[usize]) {
    let is_observed = |access: &&(usize, Access)| access.1.operation != Operation::Update;
    let observed = accesses.iter().filter(is_observed);
    let observed: FxHashSet<Object> = observed.map(|(_, access)| access.object).collect();
    for &at in last_drops {
        let Object::Memory(address, _) = accesses[at].1.object else {
            continue;
        };
        let ends_it = |object| object == Object::Memory(address + WEAK_COUNT, 0);
        let is_weak = |&earlier: &usize| {
            accesses[earlier].1.object == Object::Memory(address - WEAK_COUNT, 0)
        };
        // When the weak count runs out too, only memory is freed.
        if last_drops
            .iter()
            .take_while(|&&earlier| earlier < at)
            .any(is_weak)
        {
            continue;
        }
        let objects = accesses[at + 1..].iter().map(|(_, access)| access.object);
        if objects
            .take_while(|&object| !ends_it(object))
            .any(|object| observed.contains(&object))
        {
            accesses[at].1.operation = Operation::Write;
        }
    }
}

/// For each actor, how many of its accesses are known to have happened.
#[derive(Clone, Default)]
struct VectorClock(Vec<u32>);

impl VectorClock {
    fn get(&self, actor: usize) -> u32 {
        self.0.get(actor).copied().unwrap_or(0)
    }

    fn tick(&mut self, actor: usize) {
        if self.0.len() <= actor {
            self.0.resize(actor + 1, 0);
        }
        self.0[actor] += 1;
    }

    fn join(&mut self, other: &Self) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        for (own, &other) in self.0.iter_mut().zip(&other.0) {
            *own = other.max(*own);
        }
    }
}

/// An access that later ones may race with.
struct Earlier {
    event: usize,
    actor: usize,
    operation: Operation,
    clock: VectorClock,
}

#[derive(Default)]
struct History {
    /// The last write, and each actor's last read and update since.
    accesses: Vec<Earlier>,
    released: VectorClock,
}

/// What races in one run.
#[derive(Default)]
pub(crate) struct Races {
    /// The events that came first in some race.
    pub(crate) winners: Vec<usize>,
    /// The moments that took part in one.
    pub(crate) moments: FxHashSet<Key>,
}

impl Races {
    /// `accesses` are those that [`interpret`] gives for `events`.
    pub(crate) fn find(events: &[Event], accesses: &[(usize, Access)]) -> Self {
        let mut order = HappensBefore::default();
        let mut accesses = accesses.iter().peekable();
        for (index, event) in events.iter().enumerate() {
            if let Event::Turn { who, rivals } = event {
                // A moment that was not on offer has waited for all else to be done.
                order.begin_turn(*who, *who == Who::Clock || rivals.is_empty());
            }
            while let Some(&(_, access)) = accesses.next_if(|(of, _)| *of == index) {
                order.access(index, access);
            }
        }
        order.races
    }
}

#[derive(Default)]
struct HappensBefore {
    actors: Vec<(Who, VectorClock)>,
    current: usize,
    objects: FxHashMap<Object, History>,
    races: Races,
}

impl HappensBefore {
    fn begin_turn(&mut self, who: Who, follows_all: bool) {
        let known = self.actors.iter().position(|actor| actor.0 == who);
        self.current = known.unwrap_or(self.actors.len());
        if known.is_none() {
            self.actors.push((who, VectorClock::default()));
        }
        let mut before = VectorClock::default();
        for (other, clock) in &self.actors {
            // Time passes only when no actor is ready, but a moment can land on either side of it.
            let waited_for_time = *other == Who::Clock && matches!(who, Who::Actor(_));
            if waited_for_time || follows_all {
                before.join(clock);
            }
        }
        self.actors[self.current].1.join(&before);
    }

    fn access(&mut self, event: usize, Access { object, operation }: Access) {
        let actor = self.current;
        let Some((who, mut clock)) = self
            .actors
            .get_mut(actor)
            .map(|own| (own.0, std::mem::take(&mut own.1)))
        else {
            return;
        };
        clock.tick(actor);
        let history = self.objects.entry(object).or_default();
        match operation {
            Operation::Release => history.released.join(&clock),
            Operation::Acquire => clock.join(&history.released),
            _ => {
                let is_hand_over = |earlier: &Earlier| {
                    use Operation::{Lock, Unlock};
                    matches!(
                        (earlier.operation, operation),
                        (Lock | Unlock, Unlock) | (Unlock, Lock)
                    )
                };
                let conflicts = |earlier: &&Earlier| {
                    earlier.operation.conflicts_with(operation) && !is_hand_over(earlier)
                };
                // The latest first, since it may be what orders the others.
                for earlier in history.accesses.iter().rev().filter(conflicts) {
                    if earlier.clock.get(earlier.actor) > clock.get(earlier.actor) {
                        self.races.winners.push(earlier.event);
                        for party in [who, self.actors[earlier.actor].0] {
                            if let Who::Moment(key) = party {
                                self.races.moments.insert(key);
                            }
                        }
                    }
                    clock.join(&earlier.clock);
                }
                match operation {
                    Operation::Lock => clock.join(&history.released),
                    Operation::Unlock => history.released.join(&clock),
                    _ => {}
                }
                history.accesses.retain(|earlier| match operation {
                    Operation::Unlock => {
                        matches!(earlier.operation, Operation::Lock | Operation::Write)
                    }
                    Operation::Read | Operation::Update => {
                        (earlier.actor, earlier.operation) != (actor, operation)
                    }
                    _ => false,
                });
                history.accesses.push(Earlier {
                    event,
                    actor,
                    operation,
                    clock: clock.clone(),
                });
            }
        }
        if operation == Operation::Cancel {
            self.races.winners.push(event);
        }
        self.actors[actor].1 = clock;
    }
}

#[cfg(test)]
mod tests {
    use super::Operation::{Acquire, Lock, Read, Release, Unlock, Update, Write};
    use super::*;
    use crate::trace::Rival;

    /// Each is an actor, an address and an operation, in a turn of its own. Returns who won a race.
    fn winners(steps: &[(u32, usize, Operation)]) -> Vec<usize> {
        let events = Vec::from_iter(steps.iter().flat_map(|&(actor, address, operation)| {
            let (who, object) = (Who::Actor(Key(actor)), Object::Memory(address, 0));
            let rivals = vec![Rival {
                who,
                preempts: false,
            }];
            [
                Event::Turn { who, rivals },
                Event::Access(Access { object, operation }, None),
            ]
        }));
        let races = Races::find(&events, &interpret(&events, |_| Meaning::Plain));
        races.winners.iter().map(|event| event / 2).collect()
    }

    #[test]
    fn only_conflicting_accesses_of_two_actors_race() {
        assert_eq!(winners(&[(1, 8, Read), (2, 8, Write)]), [0]);
        assert_eq!(
            winners(&[(1, 8, Update), (2, 8, Update), (3, 8, Read)]),
            [1, 0]
        );
        assert_eq!(
            winners(&[(1, 8, Read), (2, 8, Read), (1, 16, Write), (1, 16, Write)]),
            [0; 0]
        );
    }

    #[test]
    fn a_lock_races_with_the_last_lock_and_a_try_with_its_release() {
        let held = [(1, 8, Lock), (1, 16, Write), (1, 8, Unlock)];
        assert_eq!(
            winners(&[&held[..], &[(2, 8, Lock), (2, 16, Read)]].concat()),
            [0]
        );
        assert_eq!(
            winners(&[&held[..], &[(2, 8, Write), (2, 16, Read)]].concat()),
            [2]
        );
    }

    #[test]
    fn a_wake_orders_what_came_before_it() {
        let woken = [
            (1, 8, Write),
            (1, 1, Release),
            (2, 1, Acquire),
            (2, 8, Read),
        ];
        assert_eq!(winners(&woken), [0; 0]);
        assert_eq!(winners(&[woken[1], woken[0], woken[2], woken[3]]), [1]);
    }
}
