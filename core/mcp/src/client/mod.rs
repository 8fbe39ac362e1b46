mod builder;
mod call;
#[cfg(feature = "process")]
mod child;
mod error;
mod greeting;
mod handle;
#[cfg(feature = "http")]
mod http;
mod link;
mod queued;
mod stdio;
mod tools;

pub use builder::ClientBuilder;
pub use call::{Call, Event};
pub use error::ClientError;
pub use handle::Client;
