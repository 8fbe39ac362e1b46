//! The lab's own planted races, built on whichever `tokio` and `Mutex` the program names.

#[path = "../../../lab/tests/lab/races/table.rs"]
mod table;

pub(crate) use self::table::{Race, serve};
use super::Mutex;

pub const RACES: [Race; 6] = [
    Race::ChannelWake,
    Race::NotifyWake,
    Race::FirstPoll,
    Race::ReadyAwait,
    Race::TwentyYields,
    Race::FortyMillis,
];

/// Three tasks that do next to nothing, so that only a run's fixed cost shows.
pub async fn tiny() {
    assert!(!serve(Race::ChannelWake, true).await);
}
