//! Finds shutdown races in unmodified tokio code, and replays them from one line.
//!
//! The lab runs a scenario a thousand times on a simulated clock and network. It varies the order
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
//!
//! | Variable | Overrides the code with |
//! |---|---|
//! | `LASTORDERS_RUNS` | The number of runs, or `unlimited` to search until the time is up |
//! | `LASTORDERS_SEED` | The seed of the whole search |
//! | `LASTORDERS_REPLAY` | One run: a token, or a file of saved cases. Other lab tests are skipped |
//! | `LASTORDERS_JOBS` | The number of threads |
//! | `LASTORDERS_TIME` | The most real time for each search, such as `30s` or `10m` |
//! | `LASTORDERS_SHARD` | One part of the search, such as `2/8` |
//! | `LASTORDERS_WATCHDOG` | The most real time for one poll |
//! | `LASTORDERS_REPORT` | A folder for each search's progress and outcome, as JSON |

// Where the lab cannot run, stand-ins replace the parts that would call most of the engine.
#![cfg_attr(
    not(all(tokio_unstable, target_os = "linux", target_env = "gnu")),
    allow(dead_code)
)]

#[cfg(feature = "hyper")]
mod adapters;
mod engine;
mod env;
mod identity;
mod kind;
mod lab;
mod net;
mod os;
mod report;
mod rng;
mod rules;
mod search;
mod self_test;
mod session;
mod sim;
mod site;
mod sync;

use lastorders_format::{plan, saved, text, token};

#[cfg(feature = "hyper")]
pub use adapters::Connector;
pub use kind::Kind;
pub use lab::Lab;
pub use lastorders_macros::test;
pub use net::{Pipe, TcpListener, TcpStream};
pub use report::{Finding, Outcome};
pub use rules::Profile;
pub use sim::{Finish, Moment, Node, PeerFault, Promise, Sim, Stop, Unreliable};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/testing.md")]
#[doc = include_str!("../../../docs/reproducing.md")]
struct Manual;
