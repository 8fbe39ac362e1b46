//! What runs inside a child process: it traps every system call, and asks the run what to do.
//!
//! These files use only `core`. They are part of this crate, for a child that has yet to run a
//! program. `build.rs` also makes a library of them, with `library.rs`, which each program preloads.

pub(crate) mod door;
pub(crate) mod link;
pub(crate) mod relay;
