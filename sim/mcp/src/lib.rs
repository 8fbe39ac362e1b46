//! Parts for testing how any MCP server stops, over the wire alone.
//!
//! - [`peer`] speaks either era, over any byte stream or any HTTP connector.
//! - [`ledger`] records what became of each request.
//! - [`rules`] turns that record into verdicts.
//!
//! They use no thread and no clock but tokio's, so they behave alike on real processes and in virtual time.

pub mod ledger;
pub mod peer;
pub mod rules;

pub use lastorders_mcp::wire;
