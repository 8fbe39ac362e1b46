//! The MCP scenarios against our core, its twins and rmcp, and our core under turmoil.

mod applicability;
mod ci_hang;
mod promises;
mod under_turmoil;
