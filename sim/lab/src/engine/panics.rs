//! Hears the panics of a run's threads, and leaves all others to the hook that was there before.

use std::panic::{self, PanicHookInfo};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::run::{Panicked, Run, with_current};
use crate::os::unhosted;
use crate::site::Site;
use crate::sync::lock;

/// tokio's words when code asks a lane for what it does not have, and what to report instead.
const REFUSALS: [(&str, &str, &str); 2] = [
    (
        "IO is disabled",
        "a task uses a real socket, signal or child process",
        "The lab cannot simulate these. Give the code sim.pipe, sim.listen or\n\
         sim.connect in place of a socket, and `stop` in place of a signal.",
    ),
    (
        "cannot call `block_in_place`",
        "a task calls block_in_place",
        "The lab runs all tasks on one thread. It does control spawn_blocking.",
    ),
];

static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Lives in the hook, and so drops if some test replaces that.
struct Installation;

impl Drop for Installation {
    fn drop(&mut self) {
        INSTALLED.store(false, Ordering::Release);
    }
}

pub(super) fn install_hook() {
    static INSTALLING: Mutex<()> = Mutex::new(());
    if INSTALLED.load(Ordering::Acquire) {
        return;
    }
    let _alone = lock(&INSTALLING);
    if !INSTALLED.load(Ordering::Acquire) {
        let (previous, installation) = (panic::take_hook(), Installation);
        panic::set_hook(Box::new(move |info| {
            let _kept = &installation;
            if with_current(|run| unhosted(|| heard(run, info))).is_none() {
                previous(info);
            }
        }));
        INSTALLED.store(true, Ordering::Release);
    }
}

fn heard(run: &Run, info: &PanicHookInfo<'_>) {
    let payload = info.payload();
    let message = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(not a string)");
    for (words, headline, advice) in REFUSALS {
        if message.contains(words) {
            run.with_world(|world| world.escaped(world.current, headline, advice));
        }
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
