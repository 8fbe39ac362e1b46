//! The world, driven by hand with no runtime and no threads.

use std::sync::Arc;

use super::{Next, Pause, World};
use crate::sched::Script;
use crate::trace::{ActorId, Ending, Form, Plan, Role, Rules, STOP, Site};

const WORD: usize = 64;

fn blocked(timeout: Option<u64>) -> Pause {
    Pause::Blocked {
        timeout,
        on_a_lock: false,
    }
}

/// A scenario with this many threads, each of which has yet to run.
fn with_threads(count: usize) -> (World, Vec<ActorId>) {
    let mut world = World::new(
        Arc::new(Rules::default()),
        Plan::default(),
        Box::<Script>::default(),
        0,
    );
    world.add_node("scenario", Role::Scenario, Site::caller());
    let mut start = |_| {
        let task = world.add_child(Site::caller(), Form::Thread(0), true);
        let actor = world.add_thread(task);
        world.seat(actor);
        actor
    };
    let threads = (0..count).map(&mut start).collect();
    (world, threads)
}

#[track_caller]
fn turn(world: &mut World) -> ActorId {
    let Next::Resume(actor) = world.next() else {
        panic!("no thread is next")
    };
    actor
}

/// Fires the stop, which comes once all is quiet, and says how the run then ends.
#[track_caller]
fn ending(world: &mut World) -> Ending {
    assert!(matches!(world.next(), Next::Fire(moments) if moments == [STOP]));
    let Next::Finish(ending) = world.next() else {
        panic!("the run goes on")
    };
    ending
}

#[test]
fn the_clock_jumps_to_the_earliest_sleeper() {
    let (mut world, threads) = with_threads(2);
    for nap in [30, 10] {
        let actor = turn(&mut world);
        world.pause(actor, blocked(Some(nap)));
    }
    for (thread, time) in [(threads[1], 10), (threads[0], 30)] {
        assert_eq!((turn(&mut world), world.now()), (thread, time));
        world.pause(thread, Pause::Finished);
    }
    assert_eq!(ending(&mut world), Ending::Quiet);
}

#[test]
fn a_wake_of_one_skips_a_waiter_that_has_timed_out() {
    let (mut world, threads) = with_threads(4);
    for timeout in [Some(5), None, None] {
        let actor = turn(&mut world);
        world.wait_on(WORD, actor);
        world.pause(actor, blocked(timeout));
    }
    let waker = turn(&mut world);
    world.pause(waker, blocked(Some(9)));
    assert_eq!(turn(&mut world), threads[0]);
    assert!(world.scheduler.actors[threads[0]].timed_out);
    world.pause(threads[0], Pause::Finished);

    assert_eq!((turn(&mut world), world.wake(WORD, 1)), (waker, 1));
    world.pause(waker, Pause::Finished);
    assert_eq!(turn(&mut world), threads[1]);
    world.pause(threads[1], Pause::Finished);
    assert_eq!(ending(&mut world), Ending::Quiet);
    assert_eq!(world.record.tasks[3].ended_at, None);
}

#[test]
fn a_spin_is_given_time_and_then_called_one() {
    let (mut world, _) = with_threads(1);
    let ending = loop {
        match world.next() {
            Next::Resume(actor) => world.pause(actor, Pause::Yielded),
            Next::Finish(ending) => break ending,
            _ => {}
        }
    };
    assert!(ending == Ending::Spin && world.now() > world.rules.horizon);
}
