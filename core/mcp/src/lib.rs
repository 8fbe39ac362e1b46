//! A Model Context Protocol server core and client that always stop cleanly.
//!
//! Both speak the legacy era (`initialize` and sessions) and the modern one (`server/discover`), over any byte stream and, with
//! the `http` feature, over Streamable HTTP on any listener. They use no threads and no clock but tokio's, so the same code runs
//! on real sockets and in a simulation. Only the `process` feature, which is on by default, touches the real process.
//!
//! ```
//! use lastorders_mcp::{ClientBuilder, Server, Tool, ToolResult};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::new("kitchen", "1.0").tool(Tool::new("boil", "Boils an egg"), |context| async move {
//!     tokio::select! {
//!         () = tokio::time::sleep(std::time::Duration::from_secs(30)) => Ok(ToolResult::text("done")),
//!         reason = context.cancel_requested() => Err(reason.into()),
//!     }
//! });
//! let (near, far) = tokio::io::duplex(4096);
//! let serving = tokio::spawn(server.serve(far, std::future::pending()));
//!
//! let client = ClientBuilder::new("cook", "1.0").connect(near).await?;
//! assert_eq!(client.call_tool("boil", json!({})).await?["content"][0]["text"], "done");
//! client.close().await?;
//! assert!(serving.await?.report.is_clean());
//! # Ok(()) }
//! ```
//!
//! Start from [`Server`] or [`ClientBuilder`]. The README lists the limits and what is left out.

mod awake;
mod budget;
mod client;
pub mod probe;
mod server;
mod spare;
mod state;
pub mod wire;

pub use client::{Call, Client, ClientBuilder, ClientError, Event};
pub use lastorders_lifetime as lifetime;
#[cfg(feature = "process")]
pub use server::stop_signal;
pub use server::{
    CancelReason, CancelRequested, Context, Limits, List, Notifier, Server, StopCause, Stopped,
    Timing, Tool, ToolResult,
};
#[cfg(feature = "http")]
pub use server::{HttpOptions, Listener, bind_loopback};
pub use wire::{Era, RpcError};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/mcp.md")]
struct Manual;
