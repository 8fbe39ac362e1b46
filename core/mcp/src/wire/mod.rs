//! Messages and their framing, without I/O: what a test peer or a checker needs to speak MCP by hand.
//!
//! ```
//! use lastorders_mcp::wire::{Era, Identity, LineDecoder, Message};
//! use serde_json::json;
//!
//! let request = Identity::new("peer", "1").call_tool(Era::Modern, 1, "slow", json!({}));
//! let mut lines = LineDecoder::default();
//! lines.push(&request.to_line());
//! assert_eq!(lines.next_message(), Some(Ok(request)));
//! ```

mod error;
mod identity;
mod lines;
mod message;
mod metered;
mod sse;
mod unparsed;
mod weight;

pub mod header;

pub(crate) use error::excerpt;
pub use error::{RpcError, code};
pub(crate) use identity::meta_of;
pub use identity::{Era, Identity, LEGACY_VERSIONS, MODERN_VERSION, TASKS_EXTENSION, meta};
pub use lines::LineDecoder;
pub use message::{Id, Invalid, Message};
pub(crate) use metered::{Meter, Metered};
pub use sse::{SseDecoder, SseEvent};
pub(crate) use unparsed::{Text, Unparsed};
pub(crate) use weight::weight_of;

/// The default limit on one message, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
