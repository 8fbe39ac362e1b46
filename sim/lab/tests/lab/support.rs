use std::future::{Ready, ready};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders::{Finish, Kind, Lab, Outcome, Sim, Stop};

pub(crate) fn lab() -> Lab {
    Lab::new().seed(1).runs(200)
}

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
pub(crate) fn assert_clean(outcome: &Outcome) {
    assert!(
        outcome.findings().is_empty() && outcome.is_complete(),
        "{outcome}"
    );
}

/// Returns the report of the one finding.
#[track_caller]
pub(crate) fn assert_only(outcome: &Outcome, kind: Kind) -> String {
    match outcome.findings() {
        [finding] if finding.kind() == kind => finding.to_string(),
        _ => panic!("expected one {kind}, but got {outcome}"),
    }
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// A scenario that is one server and nothing else.
pub(crate) fn server<F>(
    body: impl Fn(Sim, Stop) -> F + Clone + Send + Sync + 'static,
) -> impl Fn(Sim) -> Ready<()> + Clone + Send + Sync + 'static
where
    F: Future<Output: Finish> + Send + 'static,
{
    move |sim| {
        sim.server("server", |stop| body(sim.clone(), stop));
        ready(())
    }
}

/// What the runs of a search saw, in no particular order.
pub(crate) struct Seen<T>(Arc<Mutex<Vec<T>>>);

impl<T: Ord + Clone> Seen<T> {
    pub(crate) fn pair() -> (Self, Self) {
        let seen = Self(Arc::default());
        (seen.clone(), seen)
    }

    pub(crate) fn push(&self, item: T) {
        self.0.lock().unwrap().push(item);
    }

    pub(crate) fn sorted(&self) -> Vec<T> {
        let mut items = self.0.lock().unwrap().clone();
        items.sort();
        items
    }

    pub(crate) fn distinct(&self) -> Vec<T> {
        let mut items = self.sorted();
        items.dedup();
        items
    }
}

impl<T> Clone for Seen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
