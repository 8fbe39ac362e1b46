//! The Streamable HTTP transport, over any listener.

mod accept;
mod endpoint;
mod options;
mod response;
mod rules;
mod session;

pub use accept::{Listener, bind_loopback};
pub use options::HttpOptions;
