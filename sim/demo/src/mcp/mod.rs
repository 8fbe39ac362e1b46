//! Our core, a faulty twin of it for each promise, and rmcp.

pub mod ci_hang;
pub mod ours;
mod relay;
pub mod rmcp_server;
pub mod twins;
