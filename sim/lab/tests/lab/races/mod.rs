//! Races that first-in first-out order never shows, wherever the stop lands.
//!
//! In each, a handler registers a worker while a rival sweeps the table of workers. The race
//! begins at the stop, and the handler always has a head start.

pub(crate) mod harder;
mod table;

use std::sync::Mutex;

use lastorders::Sim;

pub(crate) use self::table::Race;
use self::table::serve;

pub(crate) async fn scenario(sim: Sim, race: Race, repaired: bool) {
    sim.server("server", |stop| async move {
        stop.await;
        serve(race, repaired).await;
    });
}
