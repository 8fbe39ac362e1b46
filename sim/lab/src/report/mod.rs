//! Findings and outcomes, as text and as JSON.

mod finding;
pub(crate) mod live;
mod outcome;
mod timeline;
mod wait_sites;

pub use finding::Finding;
pub(crate) use finding::{Context, Origin, token_for};
pub use outcome::Outcome;
