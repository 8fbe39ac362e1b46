//! Time is paused in every test but those of `process` and `threads`, so the durations that they assert are exact.

mod client;
mod client_http;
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
