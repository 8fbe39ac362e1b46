//! The judge, on records made by hand.

use std::sync::Arc;

use super::faults;
use crate::machine::{Machine, Script, Tracking};
use crate::trace::{
    Ending, Form, Kind, Mishap, NodeState, Panicked, Plan, Record, Role, Rules, Site,
};

const WORKER: usize = 2;

/// A quiet run, whose server has returned and left its one worker alive.
fn record() -> Record {
    let mut machine = Machine::new(
        Arc::default(),
        &Plan::default(),
        Box::<Script>::default(),
        Tracking::default(),
    );
    machine.add_node("scenario", Role::Scenario, Site::caller());
    let server = machine.add_node("server", Role::Server, Site::caller());
    machine.act_as(1);
    machine.spawn(Site::caller(), Form::Task, false);
    machine.node_returned(server, Ok(()));
    Record {
        ending: Ending::Quiet,
        ..machine.take_record()
    }
}

fn kinds(rules: Rules, change: impl FnOnce(&mut Record)) -> Vec<Kind> {
    let mut record = record();
    change(&mut record);
    faults(&record, &rules, None)
        .iter()
        .map(|fault| fault.id.kind)
        .collect()
}

fn ends_late_by(time: u64) -> impl FnOnce(&mut Record) {
    move |record| {
        (record.tasks[WORKER].ended_at, record.tasks[WORKER].late_by) = (Some(time), Some(time))
    }
}

fn panic(task: usize, message: &str) -> Mishap {
    Mishap::Panic(
        task,
        Panicked {
            site: Some(Site::interned(message, 1)),
            message: message.into(),
            stack: None,
        },
    )
}

#[test]
fn a_survivor_leaks_or_outlives_or_is_forgiven() {
    let with_grace = || Rules {
        grace: Some(5),
        ..Rules::default()
    };
    assert_eq!(kinds(with_grace(), |_| {}), [Kind::Leak]);
    assert_eq!(kinds(with_grace(), ends_late_by(6)), [Kind::Outlived]);
    assert_eq!(kinds(with_grace(), ends_late_by(5)), []);
    assert_eq!(kinds(Rules::default(), ends_late_by(0)), [Kind::Outlived]);
}

#[test]
fn a_hang_hides_the_rest_and_an_escape_hides_all() {
    let hangs = |record: &mut Record| {
        record.nodes[1].state = NodeState::Running;
        record.mishaps.push(panic(WORKER, "lost"));
    };
    assert_eq!(kinds(Rules::default(), hangs), [Kind::Hang]);
    let escapes = |record: &mut Record| {
        hangs(record);
        record.mishaps.push(Mishap::Escape {
            task: WORKER,
            headline: String::new(),
            advice: String::new(),
            stack: None,
        });
    };
    assert_eq!(kinds(Rules::default(), escapes), [Kind::Uncontrolled]);
}

#[test]
fn a_panic_that_only_echoes_another_is_left_out() {
    let panics = |second: &'static str| {
        move |record: &mut Record| {
            record
                .mishaps
                .extend([panic(WORKER, "lost"), panic(1, second)])
        }
    };
    assert_eq!(
        kinds(Rules::default(), panics("JoinError")),
        [Kind::Panic, Kind::Leak]
    );
    assert_eq!(
        kinds(Rules::default(), panics("other")),
        [Kind::Panic, Kind::Panic, Kind::Leak]
    );
}
