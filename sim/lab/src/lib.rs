//! Finds shutdown races in unmodified tokio code, and replays them from one line.
//!
//! The lab runs a scenario a thousand times on simulated clocks, sockets and threads. It varies the order
//! of tasks, stalls them, and lands the stop at each step in turn. A task that outlives its
//! server, a hang, a panic or a broken promise is shrunk and reported with a replay line.
//!
//! ```test_harness
//! use lastorders::Sim;
//! use tokio::io::{AsyncWriteExt, copy, sink};
//!
//! #[lastorders::test]
//! async fn shutdown_is_clean(sim: Sim) {
//!     let (mut near, mut far) = sim.pipe(4096);
//!     sim.server("server", |stop| async move {
//!         let reader = tokio::spawn(async move { copy(&mut near, &mut sink()).await });
//!         stop.await; // the lab chooses the moment
//!         reader.abort();
//!         let _ = reader.await; // without this line, the reader outlives the server
//!     });
//!     sim.client("client", async move { far.write_all(b"hello").await });
//! }
//! ```
//!
//! It runs on Linux, and needs two lines in `.cargo/config.toml`:
//!
//! ```toml
//! [build]
//! rustflags = ["--cfg", "tokio_unstable"]
//! ```
//!
//! [`Lab`] holds the settings, [`Sim`] is what a scenario is written with, and [`Kind`] lists what
//! can be found.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `hyper` | hyper's I/O traits for every stream, and `Sim::connector` for HTTP and gRPC clients |
//! | `axum` | [`TcpListener`] works with `axum::serve` |
//! | `tonic` | [`TcpListener`] works with `serve_with_incoming_shutdown` |

// Where the lab cannot run, stand-ins replace the parts that would call most of the engine.
#![cfg_attr(
    not(all(tokio_unstable, target_os = "linux", target_env = "gnu")),
    allow(dead_code)
)]

mod api;
mod lanes;

#[cfg(feature = "hyper")]
pub use api::Connector;
#[doc(hidden)]
pub use api::for_macros as __private;
pub use api::{
    Finish, Lab, Moment, Node, PeerFault, Pipe, Promise, Sim, Stop, TcpListener, TcpStream,
    Unreliable,
};
pub use lastorders_engine::{Finding, Kind, Outcome, Profile};
pub use lastorders_macros::test;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/testing.md")]
#[doc = include_str!("../../../docs/files.md")]
#[doc = include_str!("../../../docs/processes.md")]
#[doc = include_str!("../../../docs/reproducing.md")]
struct Manual;
