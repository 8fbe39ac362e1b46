mod arguments;
mod builder;
mod call;
mod cancel;
mod changes;
mod context;
mod engine;
#[cfg(feature = "http")]
mod http;
mod job;
mod limits;
mod outgoing;
#[cfg(feature = "process")]
mod process;
mod request;
mod rounds;
mod route;
mod secret;
mod stdio;
mod stop;
mod tasks;
mod tool;

pub use builder::Server;
pub use cancel::{CancelReason, CancelRequested};
pub use changes::{List, Notifier};
pub use context::Context;
#[cfg(feature = "http")]
pub use http::{HttpOptions, Listener, bind_loopback};
pub use limits::{Limits, Timing};
#[cfg(feature = "process")]
pub use process::stop_signal;
pub use stop::{StopCause, Stopped};
pub use tool::{Tool, ToolResult};
