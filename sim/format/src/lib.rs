//! What the `lastorders` lab writes and the `lastorders` command reads: replay tokens, files of
//! saved cases, and JSON reports.
//!
//! The formats are stable. This crate's Rust API is not, so its users pin its exact version.

pub mod decode;
pub mod hash;
pub mod hunt;
mod lineage;
pub mod pasted;
pub mod plan;
pub mod report;
pub mod saved;
pub mod text;
pub mod token;

/// Virtual milliseconds.
pub type Millis = u64;
