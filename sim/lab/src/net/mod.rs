//! Simulated byte streams: pipes, and TCP between nodes.

mod fabric;
mod pipe;
mod tcp;
mod wire;

pub(crate) use fabric::ordered;
pub use pipe::Pipe;
pub use tcp::{TcpListener, TcpStream};
