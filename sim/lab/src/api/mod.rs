//! `Lab`, `Sim` and what they hand out.

#[cfg(feature = "hyper")]
mod adapters;
mod captures;
mod draw;
mod finish;
pub mod for_macros;
mod lab;
mod moment;
mod node;
mod peer;
mod pipe;
mod program;
mod promise;
mod sim;
mod tcp;

#[cfg(feature = "hyper")]
pub use self::adapters::Connector;
pub use self::finish::Finish;
pub use self::lab::Lab;
pub use self::moment::{Moment, Stop};
pub use self::node::Node;
pub use self::peer::{PeerFault, Unreliable};
pub use self::pipe::Pipe;
pub use self::promise::Promise;
pub use self::sim::Sim;
pub use self::tcp::{TcpListener, TcpStream};
