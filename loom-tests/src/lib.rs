//! A harness for loom models.
//!
//! Write a model as a plain function. Give it to [`Model::check`] with the real code, and to
//! [`Model::catches`] with a faulty twin, each in a `#[test]` of its own.

mod harness;

pub use harness::{Model, reached};
pub use lastorders_lifetime::loom::block_on;
