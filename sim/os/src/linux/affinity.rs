//! Keeps a run on one processor. Only one of its threads ever runs, and a hand-over to another
//! processor costs as much as the rest of a small run.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem;
use std::sync::OnceLock;

use libc::{cpu_set_t, pid_t};

use crate::host::{host, unhosted};

/// One run in this many is left free, so that the system can move its worker to an idle processor.
const ROAMS_EVERY: u32 = 16;

/// The processors that the process had before any thread was pinned.
fn allowed() -> Option<&'static cpu_set_t> {
    static ALLOWED: OnceLock<Option<cpu_set_t>> = OnceLock::new();
    // SAFETY: a zeroed set is valid, and has the size given.
    let ask = || unsafe {
        let mut set = mem::zeroed();
        (libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut set) == 0).then_some(set)
    };
    unhosted(|| ALLOWED.get_or_init(ask).as_ref())
}

/// Those processors, as the kernel's bit mask.
#[allow(dead_code, reason = "only some targets have children")]
pub(super) fn allowed_bytes() -> [u8; size_of::<cpu_set_t>()] {
    // SAFETY: a set is plain bits.
    allowed().map_or([1; size_of::<cpu_set_t>()], |&set| unsafe {
        mem::transmute::<cpu_set_t, [u8; size_of::<cpu_set_t>()]>(set)
    })
}

fn confine(set: &cpu_set_t) {
    // SAFETY: the set has the size given.
    unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), set) };
}

/// Runs `work`, and every thread that it starts, on the processor that the caller is on.
pub fn on_one_processor<R>(work: impl FnOnce() -> R) -> R {
    thread_local! {
        static CALLS: Cell<u32> = const { Cell::new(0) };
    }
    if super::is_rewinding() {
        return work();
    }
    let roams = CALLS.replace(CALLS.get().wrapping_add(1)) % ROAMS_EVERY == ROAMS_EVERY - 1;
    // SAFETY: it takes no arguments.
    let processor = usize::try_from(unsafe { libc::sched_getcpu() }).ok();
    let Some((_, processor)) = allowed()
        .zip(processor)
        .filter(|&(_, at)| !roams && at < libc::CPU_SETSIZE as usize)
    else {
        return work();
    };
    // SAFETY: a zeroed set is valid, and has room for that processor.
    confine(&unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(processor, &mut set);
        set
    });
    let result = work();
    on_any_processor();
    result
}

/// Frees the calling thread again.
pub fn on_any_processor() {
    if !super::is_rewinding() {
        allowed().into_iter().for_each(confine);
    }
}

overrides! {
    real;

    fn sched_getaffinity(_thread: pid_t, size: usize, out: *mut cpu_set_t) -> c_int {
        // Code that sizes a pool by this must not see the pin.
        host().filter(|_| size == size_of::<cpu_set_t>())?;
        out.write(*allowed()?);
        Some(0)
    }
}
