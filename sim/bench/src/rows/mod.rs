//! What is measured.

mod races;
mod scale;
mod search;
mod speed;

use lastorders_bench::{Build, Simulator, Work};

use crate::programs::{Programs, Result};
use crate::report::Report;

type Measure = fn(&mut Programs, &mut Report) -> Result<()>;

pub const ROWS: [(&str, Measure); 19] = [
    ("tcp-long", speed::tcp_long),
    ("tcp-short", speed::tcp_short),
    ("tiny", speed::tiny),
    ("counts", speed::counts),
    ("races", races::planted),
    ("tuning", races::tuning),
    ("held-out", races::held_out),
    ("parts", races::parts),
    ("no-await", races::no_await),
    ("heartbeat", search::heartbeat),
    ("shrink", search::shrink),
    ("windows", search::windows),
    ("costs", scale::costs),
    ("files", scale::files),
    ("child", scale::child),
    ("debug", scale::debug),
    ("pass-through", scale::pass_through),
    ("threads", scale::threads),
    ("memory", scale::memory),
];

const LAB: Simulator = built(Build::Release);
/// With no network in play a long tick loses nothing: timers still fire in order within it.
const TURMOIL_WITHOUT_NETWORK: Simulator = Simulator::Turmoil { tick_millis: 5_000 };
const LONG_ECHO: Work = Work::Echo { millis: 30_000 };

const fn built(build: Build) -> Simulator {
    Simulator::Lab { threads: 1, build }
}
