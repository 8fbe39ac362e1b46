//! The strategy that follows a route through the tree of schedules, and then preempts nobody.

use serde::{Deserialize, Serialize};

use crate::machine::{Checkpoint, Offer, Pick, Script, Strategy};
use crate::trace::{Key, Plan, Point, Who};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in crate::search) struct Route {
    /// Who takes each turn, from the first.
    pub(super) turns: Vec<Who>,
    /// From there on these go last, as to run them now would repeat an earlier schedule.
    pub(super) asleep: Vec<Key>,
}

pub(in crate::search) struct Explorer {
    route: Route,
    /// The switches and other amounts on the route.
    script: Script,
}

impl Explorer {
    pub(in crate::search) fn new(route: &Route, plan: &Plan) -> Self {
        Self {
            route: route.clone(),
            script: Script::new(&plan.choices),
        }
    }
}

impl Strategy for Explorer {
    fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        let mut ready = offer.ready.iter();
        let index = match self.route.turns.get(offer.turns as usize) {
            Some(&Who::Moment(key)) if offer.can_land(key) && offer.position.is_some() => {
                // One that would come now anyway is no choice.
                let is_last =
                    offer.ready.is_empty() && offer.due.is_none() && offer.moments().count() == 1;
                return if is_last {
                    offer.plain()
                } else {
                    Pick::Land(key, None)
                };
            }
            Some(&who) => ready.position(|ready| Who::Actor(ready.key) == who),
            None => {
                ready.position(|ready| ready.yields == 0 && !self.route.asleep.contains(&ready.key))
            }
        };
        match index.or((!offer.ready.is_empty()).then_some(0)) {
            Some(index) => Pick::Actor(index),
            None => offer.plain(),
        }
    }

    fn switches(&mut self, point: Point, at: Checkpoint) -> bool {
        self.script.switches(point, at)
    }

    fn amount(&mut self, point: Point, size: u32) -> u32 {
        self.script.amount(point, size)
    }
}
