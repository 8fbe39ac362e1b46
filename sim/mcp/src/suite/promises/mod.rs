//! The client's script for each promise. The lab itself reports a task that outlives the server, a hang and a panic.

pub(super) mod cancellation;
pub(super) mod discovery;
pub(super) mod dispose;
pub(super) mod replies;
pub(super) mod sessions;
pub(super) mod stdio;
pub(super) mod streams;
