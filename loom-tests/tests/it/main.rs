//! Every model, in one binary.

mod docs;
mod harness;
mod lifetime;
mod own_rule;
