//! What is measured.

mod scale;
mod search;
mod speed;

use lastorders_bench::{Simulator, Work};

use crate::programs::{Programs, Result};
use crate::report::Report;

type Measure = fn(&mut Programs, &mut Report) -> Result<()>;

pub const ROWS: [(&str, Measure); 11] = [
    ("tcp-long", speed::tcp_long),
    ("tcp-short", speed::tcp_short),
    ("tiny", speed::tiny),
    ("races", search::races),
    ("heartbeat", search::heartbeat),
    ("shrink", search::shrink),
    ("windows", search::windows),
    ("costs", scale::costs),
    ("pass-through", scale::pass_through),
    ("threads", scale::threads),
    ("memory", scale::memory),
];

const LAB: Simulator = Simulator::Lab { threads: 1 };
/// With no network in play a long tick loses nothing: timers still fire in order within it.
const TURMOIL_WITHOUT_NETWORK: Simulator = Simulator::Turmoil { tick_millis: 5_000 };
const LONG_ECHO: Work = Work::Echo { millis: 30_000 };
