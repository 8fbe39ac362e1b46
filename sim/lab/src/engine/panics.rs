//! Hears the panics of a run's threads, and leaves all others to the hook that was there before.

use std::panic::{self, PanicHookInfo};
use std::sync::Once;

use super::run::{Panicked, Run, with_current};
use crate::lock;
use crate::os::unhosted;
use crate::site::Site;

/// tokio's words when a socket, signal or child process asks a lane for its I/O driver.
const NO_IO_DRIVER: &str = "IO is disabled";

pub(super) fn install_hook() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if with_current(|run| unhosted(|| heard(run, info))).is_none() {
                previous(info);
            }
        }));
    });
}

fn heard(run: &Run, info: &PanicHookInfo<'_>) {
    let payload = info.payload();
    let message = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(not a string)");
    if message.contains(NO_IO_DRIVER) {
        run.with_world(|world| {
            world.escaped(
                world.current,
                "a task uses a real socket, signal or child process",
                "The lab cannot simulate these. Give the code sim.pipe, sim.listen or\n\
                 sim.connect in place of a socket, and `stop` in place of a signal.",
            );
        });
    }
    lock(&run.panics).push(Panicked {
        site: info
            .location()
            .map(|at| Site::interned(at.file(), at.line())),
        message: message.to_owned(),
    });
}

impl Run {
    /// The panic that is unwinding now. `resume_unwind` raises one that no hook hears.
    pub(super) fn last_panic(&self) -> Panicked {
        lock(&self.panics).last().cloned().unwrap_or(Panicked {
            site: None,
            message: "(the message was not seen)".into(),
        })
    }
}
