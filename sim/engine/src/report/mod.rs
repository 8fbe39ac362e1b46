//! Findings and outcomes, as text and as JSON.

mod acts;
mod cause;
mod finding;
mod identity;
mod json;
mod live;
mod losses;
mod notes;
mod outcome;
mod story;
mod tasks;
mod text;
mod timeline;
mod wait_sites;

pub use self::finding::Finding;
pub(crate) use self::finding::{Context, Origin, token_for};
pub(crate) use self::identity::{Identity, count_passed_check};
pub(crate) use self::live::LiveReport;
pub use self::outcome::Outcome;
