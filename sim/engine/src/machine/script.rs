//! The strategy that makes exactly the choices of a plan.

use rustc_hash::FxHashMap;

use super::strategy::{Checkpoint, Offer, Pick, Strategy};
use crate::trace::{Choice, Decision, Key, Plan, Point, Position, Variation};

struct Landing {
    moment: Key,
    at: Position,
    /// Its position passed while the stop was held.
    is_overdue: bool,
}

#[derive(Default)]
pub(crate) struct Script {
    amounts: FxHashMap<Point, u32>,
    /// Those that have yet to happen, in the plan's order.
    landings: Vec<Landing>,
    reorders: bool,
    /// An actor that goes ahead of a turn, whatever holds it back.
    release: Option<(Key, Position)>,
}

impl Script {
    pub(crate) fn new(choices: &[Choice]) -> Self {
        let mut script = Self::default();
        for &choice in choices {
            match choice {
                Choice::Depart { point, amount } => {
                    script.amounts.insert(point, amount);
                    script.reorders |= matches!(
                        point.decision,
                        Decision::Hold | Decision::Stall | Decision::Freeze
                    );
                }
                Choice::Land { moment, at } => script.landings.push(Landing {
                    moment,
                    at,
                    is_overdue: false,
                }),
            }
        }
        script
    }

    pub(crate) fn of(plan: &Plan) -> Box<Self> {
        Self::varied(plan, Variation::None)
    }

    pub(crate) fn varied(plan: &Plan, variation: Variation) -> Box<Self> {
        let mut script = Self::new(&plan.choices);
        if let Variation::Release { actor, before } = variation {
            script.release = Some((actor, before));
            script.reorders = true;
        }
        Box::new(script)
    }
}

impl Strategy for Script {
    fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        let mut pick = offer.plain();
        let here = match pick {
            Pick::Actor(index) => Position::Before {
                key: offer.ready[index].key,
                nth: offer.ready[index].nth,
            },
            _ => Position::Idle(offer.now),
        };
        for (index, landing) in self.landings.iter_mut().enumerate() {
            let has_come = match landing.at {
                Position::Before { .. } => landing.at == here,
                Position::After { .. } => Some(landing.at) == offer.position,
                Position::Idle(at) => at <= offer.now && here == Position::Idle(offer.now),
                Position::At(at) => at <= offer.now && offer.position.is_some(),
            };
            if (has_come || landing.is_overdue) && offer.can_land(landing.moment) {
                let at = match landing.at {
                    Position::After { .. } | Position::At(_) if has_come => offer.position,
                    _ => Some(here),
                };
                return Pick::Land(self.landings.remove(index).moment, at);
            }
            if !offer.is_pending(landing.moment) {
                continue;
            }
            landing.is_overdue |= has_come;
            if let (Pick::Wait(until), Position::Idle(at) | Position::At(at)) = (pick, landing.at)
                && at > offer.now
            {
                pick = Pick::Wait(until.min(at));
            }
        }
        let released = self.release.take_if(|(_, before)| *before == here);
        let index =
            released.and_then(|(key, _)| offer.ready.iter().position(|ready| ready.key == key));
        index.map_or(pick, Pick::Actor)
    }

    fn switches(&mut self, point: Point, at: Checkpoint) -> bool {
        self.amount(point, 0) == at.mark
    }

    fn amount(&mut self, point: Point, _: u32) -> u32 {
        self.amounts.get(&point).copied().unwrap_or(0)
    }

    fn reorders(&self) -> bool {
        self.reorders
    }
}
