//! The server, under both of its methods.

#![cfg(all(
    tokio_unstable,
    target_os = "linux",
    target_env = "gnu",
    target_arch = "x86_64"
))]
#![allow(unsafe_code, reason = "the tests call libc as a C library would")]

mod fallback;
mod fork;
mod memory;
mod protocol;
mod spins;
mod support;
mod threads;
