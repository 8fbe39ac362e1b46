use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::report::{Outcome, Site};

/// A cleanup future whose panics, in `poll` or in `drop`, go no further.
pub(crate) struct Hook {
    pub(crate) site: Site,
    future: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Hook {
    pub(crate) fn new(future: impl Future<Output = ()> + Send + 'static, site: Site) -> Self {
        Self {
            site,
            future: Some(Box::pin(future)),
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Outcome> {
        let future = self
            .future
            .as_mut()
            .expect("a hook keeps its future until it is dropped");
        match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))) {
            Ok(poll) => poll.map(|()| Outcome::Finished),
            Err(_) => Poll::Ready(Outcome::Panicked),
        }
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        // The panic hook has printed it already, and the other hooks still have to run.
        let _ = catch_unwind(AssertUnwindSafe(|| self.future = None));
    }
}
