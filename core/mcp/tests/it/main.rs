//! Time is paused in every test but those on real processes, threads and sockets, so the durations that they assert are exact.

mod arguments;
mod budgets;
mod client;
mod client_http;
mod closing;
mod dense;
mod fuzz;
mod giving_way;
mod http;
mod kit;
mod probe;
#[cfg(unix)]
mod process;
mod rounds_and_tasks;
mod sessions;
mod stdio;
mod threads;
mod wire;
