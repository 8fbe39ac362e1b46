//! Tests how any MCP server stops, over the wire alone.
//!
//! `Suite`, under the default feature `lab`, puts a server through seven scenarios in the lastorders lab. They are built from
//! parts that need no lab:
//!
//! - [`peer`] speaks either era, over any byte stream or any HTTP connector.
//! - [`misbehave`] has the peers that try to hold a server up.
//! - [`ledger`] records what became of each request.
//! - [`rules`] turns that record into verdicts.
//!
//! The parts use no thread and no clock but tokio's, so they behave alike on real processes and in virtual time.

pub mod ledger;
pub mod misbehave;
pub mod peer;
pub mod rules;
#[cfg(feature = "lab")]
mod suite;

pub use lastorders_mcp::wire;
#[cfg(feature = "lab")]
pub use suite::{Conclusion, Listener, Report, Scenario, Stdio, Suite};
