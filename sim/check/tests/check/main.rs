//! `lastorders check` against one mock server, with and without each fault. They need `python3`.
#![cfg(target_os = "linux")]

mod bases;
mod errors;
mod harness;
mod over_http;
mod over_stdio;
mod processes;
mod released;
mod waiting;
