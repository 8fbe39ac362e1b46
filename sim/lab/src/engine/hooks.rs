//! What a lane tells the lab.

use std::sync::Arc;

use tokio::task::Id;

use crate::site::Site;

pub(super) type LaneId = usize;

pub(super) trait LaneHooks: Send + Sync {
    fn spawned(&self, lane: LaneId, task: Id, site: Site);
    /// The lane has a task to poll, or a new earliest timer. Not called again until it is ticked.
    fn woken(&self, lane: LaneId);
    fn before_poll(&self, task: Id);
    fn after_poll(&self);
    fn terminated(&self, task: Id);
    /// On the thread that calls `spawn_blocking`.
    fn pool_thread_needed(&self);
    fn pool_thread_started(self: Arc<Self>);
    fn pool_thread_stopping(&self);
}
