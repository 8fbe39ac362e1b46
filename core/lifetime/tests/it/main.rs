//! The labels L1 to L17 are the invariants in the crate's documentation.

mod admission;
mod disposal;
mod hooks;
mod lab;
mod machine;
mod nesting;
mod signals;
mod supervision;
mod support;
mod text;
mod unread;
