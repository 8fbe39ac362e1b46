//! A server that starts every run from the same memory.
//!
//! The process that calls [`serve`] never makes a run, so it stays pristine. It forks either a
//! worker that rewinds, or a child for one run. They take requests from an `Exchange`, which they
//! all share, so each can go on from where another has died.

mod client;
mod exchange;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "plain.rs")]
pub(super) mod machine;
mod server;

pub use self::client::Client;
use self::exchange::Exchange;
pub use self::machine::{addresses_repeat, is_rewinding, keep_freed_memory, watch_for_spins};
pub use self::server::serve;
use crate::host::set_hosted;

/// Answers the current request from any thread of its run, and abandons the run where it stands.
///
/// # Panics
///
/// Outside a run of [`serve`].
pub fn reply_now(bytes: &[u8]) -> ! {
    set_hosted(false);
    Exchange::get()
        .expect("only a run that is being served can reply")
        .reply(bytes);
    machine::end_run()
}

/// Why this run is a fork, if its server would rather have rewound.
pub fn why_forked() -> Option<String> {
    Exchange::get().filter(|_| !is_rewinding())?.reason()
}
