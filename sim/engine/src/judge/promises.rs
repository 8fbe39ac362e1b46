//! Promises that were neither kept nor waived.

use lastorders_format::text::time;

use crate::trace::{Fate, Fault, Kind, Record};

pub(super) fn broken(record: &Record, blames_a_panic: bool) -> Vec<Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    for owed in &record.owed {
        let fate = match owed.fate {
            Fate::DroppedByPanic if blames_a_panic => continue,
            Fate::DroppedByPanic => "was dropped by a panic".into(),
            Fate::Dropped(at) => format!("was dropped at {}", time(at)),
            Fate::Held => "is still held at the end".into(),
        };
        let mut fault = Fault::new(
            Kind::BrokenPromise,
            owed.site,
            format!("{:?} never happens", owed.label),
        );
        // Labels that differ only in a number or an id are one promise, made many times.
        let words = owed.label.split(|c: char| !c.is_alphanumeric() && c != '-');
        fault.id.tag = words
            .filter(|word| !word.contains(char::is_numeric))
            .collect();
        if faults.iter().all(|earlier| earlier.id != fault.id) {
            fault.waiting_at = record.tasks[owed.task]
                .ended_at
                .is_none()
                .then_some(record.step_count);
            faults.push(
                fault
                    .about([owed.task])
                    .fact("promise", format!("made at {}, and {fate}", owed.site)),
            );
        }
    }
    faults
}
