//! Races with no await in them. Those in `atomics`, `lifetime` and `reduction` need the instrumented build,
//! which `.ci/heavy/parallel.sh` makes, so here they are ignored.

#[allow(dead_code)]
#[path = "../lab/asserts.rs"]
mod asserts;
mod atomics;
mod exhaustive;
mod lifetime;
mod ordinary;
mod races;
mod reduction;
#[allow(dead_code, unused_imports)]
#[path = "../lab/support.rs"]
mod support;
