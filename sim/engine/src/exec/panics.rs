//! Hears the panics of a run's threads, and leaves all others to the hook that was there before.

use std::any::Any;
use std::panic::{self, PanicHookInfo};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use lastorders_os::unhosted;

use super::thread::Thread;
use crate::trace::{Panicked, Panics, Site, lock};

/// A thread that catches panic after panic must not fill the memory with them.
const PANICS_KEPT: usize = 16;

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
            match Thread::current() {
                Some(thread) => unhosted(|| thread.heard(info)),
                None => previous(info),
            }
        }));
        INSTALLED.store(true, Ordering::Release);
    }
}

/// A panic's message, if it is text.
pub fn message_of(payload: &dyn Any) -> Option<&str> {
    payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
}

impl Thread {
    fn heard(&self, info: &PanicHookInfo<'_>) {
        self.keep_files();
        let is_on_a_bare_thread = !self.is_carrier
            && self.run.policy.panics == Panics::Anyones
            && self.spans.borrow().is_empty();
        let panic = Panicked {
            site: info
                .location()
                .map(|at| Site::interned(at.file(), at.line())),
            message: message_of(info.payload())
                .unwrap_or("(not a string)")
                .to_owned(),
            stack: is_on_a_bare_thread.then(|| self.stack()),
        };
        let panics = &mut *self.panics.borrow_mut();
        panics.drain(..panics.len().saturating_sub(PANICS_KEPT));
        panics.push(panic);
    }

    /// The panic that is unwinding now. `resume_unwind` raises one that no hook hears.
    pub(super) fn last_panic(&self) -> Panicked {
        let unheard = || Panicked {
            site: None,
            message: "(the message was not seen)".into(),
            stack: None,
        };
        self.panics.borrow().last().cloned().unwrap_or_else(unheard)
    }
}
