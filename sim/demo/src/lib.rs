//! The servers that `cargo lab` and the tests put through the MCP scenarios.

pub mod mcp;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/mcp-promises.md")]
struct Promises;
