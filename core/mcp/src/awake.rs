use std::time::Duration;

const SLICES: u32 = 8;

/// Sleeps in slices, so that a freeze of this task, however long, uses up only one of them.
///
/// A deadline that is about a peer's slowness must not expire because of our own.
pub(crate) async fn sleep_awake(duration: Duration) {
    for _ in 0..SLICES {
        tokio::time::sleep(duration / SLICES).await;
    }
}
