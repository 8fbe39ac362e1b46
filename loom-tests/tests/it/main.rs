//! Every model, in one binary.

mod docs;
mod harness;
mod lifetime;
mod mcp;
mod own_rule;
mod published;
