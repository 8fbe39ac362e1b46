//! Sockets and signals under unmodified code. Only loopback is dialled here.

#![allow(
    unsafe_code,
    reason = "some tests call libc, as the code under test may"
)]

#[allow(dead_code)]
#[path = "../lab/asserts.rs"]
mod asserts;
mod faults;
mod libraries;
mod names;
mod parity;
mod reports;
mod scale;
mod signals;
mod support;
mod udp;
mod uncontrolled;
