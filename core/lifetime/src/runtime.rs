//! Every use of tokio's scheduler and clock, so that loom can stand in for them.

use tokio::runtime::Handle;
pub(crate) use tokio::task::{AbortHandle, JoinHandle};
pub(crate) use tokio::time::timeout;

/// Spawns on the caller's runtime, or failing that on the one where the lifetime was made.
#[derive(Clone)]
pub(crate) struct Spawner {
    home: Option<Handle>,
}

impl Spawner {
    pub(crate) fn here() -> Self {
        Self {
            home: Handle::try_current().ok(),
        }
    }

    pub(crate) fn is_available(&self) -> bool {
        self.home.is_some() || Handle::try_current().is_ok()
    }

    #[track_caller]
    pub(crate) fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match &self.home {
            Some(home) if Handle::try_current().is_err() => home.spawn(future),
            _ => tokio::spawn(future),
        }
    }

    #[track_caller]
    pub(crate) fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        match &self.home {
            Some(home) if Handle::try_current().is_err() => home.spawn_blocking(work),
            _ => tokio::task::spawn_blocking(work),
        }
    }
}
