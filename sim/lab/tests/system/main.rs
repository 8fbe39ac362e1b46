//! Files, power failures, child processes and real services. Only loopback is dialled here.

#![allow(
    unsafe_code,
    reason = "some tests call libc, as the code under test may"
)]

#[allow(dead_code)]
#[path = "../lab/asserts.rs"]
mod asserts;
mod children;
mod clocks;
mod files;
mod power;
mod process_races;
mod programs;
mod services;
mod support;
