use std::future::{Ready, ready};
use std::sync::{Arc, Mutex};

use lastorders::{Finish, Lab, Sim, Stop};

pub(crate) use crate::asserts::{assert_clean, assert_only, assert_says, ms, secs};

pub(crate) fn lab() -> Lab {
    Lab::new().seed(1).runs(200)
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
