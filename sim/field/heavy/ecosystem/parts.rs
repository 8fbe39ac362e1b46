//! A connection, its managers and an actor, for the trials with the lab and without it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use deadpool::managed::{Metrics, RecycleResult};
use kameo::actor::{ActorRef, WeakActorRef};
use kameo::error::ActorStopReason;
use tokio::time::sleep;

pub const DELAY: Duration = Duration::from_millis(10);

pub struct Connection {
    _counted: Arc<()>,
}

#[derive(Clone, Default)]
pub struct Database(std::sync::Weak<()>);

impl Database {
    /// The count of the first is one more than the number of open connections.
    pub fn new() -> (Arc<()>, Self) {
        let count = Arc::new(());
        let database = Self(Arc::downgrade(&count));
        (count, database)
    }

    fn open(&self) -> Connection {
        Connection {
            _counted: self.0.upgrade().unwrap_or_default(),
        }
    }
}

impl deadpool::managed::Manager for Database {
    type Type = Connection;
    type Error = Infallible;

    async fn create(&self) -> Result<Connection, Infallible> {
        sleep(DELAY).await;
        Ok(self.open())
    }

    async fn recycle(&self, _: &mut Connection, _: &Metrics) -> RecycleResult<Infallible> {
        Ok(())
    }
}

#[mobc::async_trait]
impl mobc::Manager for Database {
    type Connection = Connection;
    type Error = Infallible;

    async fn connect(&self) -> Result<Connection, Infallible> {
        sleep(DELAY).await;
        Ok(self.open())
    }

    async fn check(&self, connection: Connection) -> Result<Connection, Infallible> {
        Ok(connection)
    }
}

impl r2d2::ManageConnection for Database {
    type Connection = Connection;
    type Error = Infallible;

    fn connect(&self) -> Result<Connection, Infallible> {
        std::thread::sleep(DELAY);
        Ok(self.open())
    }

    fn is_valid(&self, _: &mut Connection) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Connection) -> bool {
        false
    }
}

/// It sets its flag once it has saved its state.
pub struct Saver(pub Arc<AtomicBool>);

impl kameo::Actor for Saver {
    type Args = Self;
    type Error = Infallible;

    async fn on_start(saver: Self, _: ActorRef<Self>) -> Result<Self, Infallible> {
        Ok(saver)
    }

    async fn on_stop(
        &mut self,
        _: WeakActorRef<Self>,
        _: ActorStopReason,
    ) -> Result<(), Infallible> {
        sleep(DELAY).await;
        self.0.store(true, SeqCst);
        Ok(())
    }
}
