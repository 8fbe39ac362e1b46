//! The lab, tested as its users meet it. Each check has a faulty twin and a correct one.

mod asserts;
mod blocking;
mod causes;
mod defaults;
mod drop_in;
mod edits;
mod escapes;
mod faults;
mod isolation;
mod kinds;
mod pipes;
mod planted;
mod processes;
mod races;
mod released;
mod reports;
mod search;
mod seeds;
mod silence;
mod spawns;
mod stale_waits;
mod support;
mod tcp;
mod threads;
