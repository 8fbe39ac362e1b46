//! The Streamable HTTP transport, over any listener.

mod accept;
mod endpoint;
mod options;
mod response;
mod rules;
mod session;
mod socket;

pub use accept::{Listener, bind_loopback};
pub use options::HttpOptions;
