//! The machine, driven by hand with no runtime and no threads.

use std::sync::Arc;

use super::{Checkpoint, Machine, Next, Offer, Pause, Pick, Script, Strategy, Tracking};
use crate::trace::{ActorId, Ending, Form, Plan, Point, Record, Rng, Role, Rules, STOP, Site};

const WORD: usize = 64;

fn blocked(timeout: Option<u64>) -> Pause {
    Pause::Blocked {
        timeout,
        on_a_lock: false,
    }
}

/// A scenario with this many threads, each of which has yet to run.
fn with_threads(count: usize) -> (Machine, Vec<ActorId>) {
    steered(count, Box::<Script>::default(), None)
}

fn steered(
    count: usize,
    strategy: Box<dyn Strategy>,
    max_stall: Option<u64>,
) -> (Machine, Vec<ActorId>) {
    let mut machine = Machine::new(
        Arc::new(Rules::default()),
        &Plan::default(),
        strategy,
        Tracking {
            max_stall,
            ..Tracking::default()
        },
    );
    machine.add_node("scenario", Role::Scenario, Site::caller());
    let mut start = |_| {
        let task = machine.spawn(Site::caller(), Form::Thread(0), true);
        let actor = machine.add_thread(task);
        machine.give_thread(actor);
        actor
    };
    let threads = (0..count).map(&mut start).collect();
    (machine, threads)
}

#[track_caller]
fn turn(machine: &mut Machine) -> ActorId {
    let Next::Resume(actor) = machine.next() else {
        panic!("no thread is next")
    };
    actor
}

/// Fires the stop, which comes once all is quiet, and says how the run then ends.
#[track_caller]
fn ending(machine: &mut Machine) -> Ending {
    assert!(matches!(machine.next(), Next::Fire(STOP)));
    let Next::Finish(ending) = machine.next() else {
        panic!("the run goes on")
    };
    ending
}

#[test]
fn the_clock_jumps_to_the_earliest_sleeper() {
    let (mut machine, threads) = with_threads(2);
    for nap in [30, 10] {
        let actor = turn(&mut machine);
        machine.pause(actor, blocked(Some(nap)));
    }
    for (thread, time) in [(threads[1], 10), (threads[0], 30)] {
        assert_eq!((turn(&mut machine), machine.now()), (thread, time));
        machine.pause(thread, Pause::Finished);
    }
    assert_eq!(ending(&mut machine), Ending::Quiet);
}

#[test]
fn a_wake_of_one_skips_a_waiter_that_has_timed_out() {
    let (mut machine, threads) = with_threads(4);
    for timeout in [Some(5), None, None] {
        let actor = turn(&mut machine);
        machine.wait_on(WORD, actor);
        machine.pause(actor, blocked(timeout));
    }
    let waker = turn(&mut machine);
    machine.pause(waker, blocked(Some(9)));
    assert_eq!(turn(&mut machine), threads[0]);
    assert!(machine.timed_out(threads[0]));
    machine.pause(threads[0], Pause::Finished);

    assert_eq!((turn(&mut machine), machine.wake(WORD, 1)), (waker, 1));
    machine.pause(waker, Pause::Finished);
    assert_eq!(turn(&mut machine), threads[1]);
    machine.pause(threads[1], Pause::Finished);
    assert_eq!(ending(&mut machine), Ending::Quiet);
    assert_eq!(machine.record.tasks[3].ended_at, None);
}

#[test]
fn a_spin_is_given_time_and_then_called_one() {
    let (mut machine, _) = with_threads(1);
    let ending = loop {
        match machine.next() {
            Next::Resume(actor) => machine.pause(actor, Pause::Yielded),
            Next::Finish(ending) => break ending,
            _ => {}
        }
    };
    assert!(ending == Ending::Spin && machine.now() > machine.rules.horizon);
}

/// Picks at random among all that is on offer.
struct Whimsical(Rng);

impl Strategy for Whimsical {
    fn pick(&mut self, offer: &Offer<'_>) -> Pick {
        let moment = offer.moments().next().filter(|_| offer.position.is_some());
        match (self.0.below(12), moment) {
            (0, Some(moment)) => Pick::Land(moment, None),
            (1..4, _) if offer.latest > offer.now => {
                Pick::Wait(offer.latest.min(offer.now + 1 + self.0.below(60)))
            }
            _ if offer.ready.is_empty() => offer.plain(),
            _ => Pick::Actor(self.0.below(offer.ready.len() as u64) as usize),
        }
    }

    fn switches(&mut self, _: Point, _: Checkpoint) -> bool {
        false
    }

    fn amount(&mut self, _: Point, _: u32) -> u32 {
        0
    }
}

/// Five threads that each sleep and yield for a while.
fn record_under(strategy: Box<dyn Strategy>, max_stall: Option<u64>) -> Record {
    let (mut machine, _) = steered(5, strategy, max_stall);
    loop {
        match machine.next() {
            Next::Resume(actor) => match machine.actors[actor].turns {
                30 => machine.pause(actor, Pause::Finished),
                turn if turn % 3 == 0 => machine.pause(actor, Pause::Yielded),
                turn => machine.pause(actor, blocked(Some(u64::from(turn) + actor as u64))),
            },
            Next::Finish(_) => return machine.take_record(),
            _ => {}
        }
    }
}

#[test]
fn whatever_a_strategy_picks_its_plan_repeats_within_the_limits() {
    for seed in 0..300 {
        let max_stall = [None, Some(25), Some(0)][seed as usize % 3];
        let live = record_under(Box::new(Whimsical(Rng::new(seed))), max_stall);
        assert_eq!(live.paused, max_stall.unwrap_or(live.paused.min(1_000)));
        let replay = record_under(Script::of(&live.plan), None);
        assert!(
            live.steps == replay.steps && live.stop_step == replay.stop_step,
            "seed {seed}"
        );
        let plain = record_under(Box::<Script>::default(), None);
        assert_eq!((replay.paused, plain.paused), (live.paused, 0));
        assert!(live.steps != plain.steps && live.ended_at <= plain.ended_at + 1_000);
    }
}
