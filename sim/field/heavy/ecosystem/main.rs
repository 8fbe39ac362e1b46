//! Widely used crates, each stopped as its own manual suggests. `docs/field-trials.md` judges each
//! result, and `native.rs` shows the faults among them without the lab.

mod actors;
mod channels;
mod parts;
mod pools;
mod servers;
