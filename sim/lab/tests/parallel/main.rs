//! Races with no await in them. Most need the instrumented build,
//! which `.ci/heavy/parallel.sh` makes, so here they are ignored.

#[allow(dead_code)]
#[path = "../lab/asserts.rs"]
mod asserts;
mod atomics;
mod exhaustive;
mod gate;
mod lifetime;
mod ordinary;
mod programs;
mod proofs;
mod races;
mod reduction;
#[allow(dead_code, unused_imports)]
#[path = "../lab/support.rs"]
mod support;
