//! Keeps the threads that a fork leaves behind as if they were only suspended.
//!
//! In a child, glibc gives their stacks to new threads, and unmaps them as threads end. But the
//! child may hold borrows of those stacks, or pointers to their thread-locals. So each thread of a
//! child gets a stack that glibc does not own, and glibc never hears of the vanished ones again.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{mem, ptr};

use libc::{pthread_attr_t, pthread_t};

use super::rewind::machine::{describe_thread, is_on_a_runs_stack};
use crate::host::unhosted;

/// For the thread's block, which glibc takes from the stack.
const HEADROOM: usize = 64 << 10;
/// A multiple of every size of page.
const GUARD: usize = 64 << 10;

unsafe extern "C" {
    pub(super) fn pthread_attr_getdetachstate(
        attributes: *const pthread_attr_t,
        state: *mut c_int,
    ) -> c_int;
}

static mut IS_A_CHILD: bool = false;
/// The threads that this child has started and may still join, with their stacks' starts and sizes.
static mut STARTED: Mutex<BTreeMap<pthread_t, (usize, usize)>> = Mutex::new(BTreeMap::new());

/// Call first in a new child, which has one thread.
pub(super) unsafe fn begin_child() {
    // SAFETY: the caller vouches for it. The old table may be locked or half changed.
    unsafe {
        IS_A_CHILD = true;
        (&raw mut STARTED).write(Mutex::new(BTreeMap::new()));
    }
}

fn is_a_child() -> bool {
    // SAFETY: nothing writes it while there is another thread.
    unsafe { IS_A_CHILD }
}

#[allow(static_mut_refs, reason = "only `begin_child` writes to it")]
fn started() -> MutexGuard<'static, BTreeMap<pthread_t, (usize, usize)>> {
    // SAFETY: nothing writes it while there is another thread.
    unsafe { STARTED.lock() }.unwrap_or_else(PoisonError::into_inner)
}

/// The size of the stack that these attributes ask for, or `None` if they bring their own.
pub(super) fn wanted_stack(attributes: &pthread_attr_t) -> Option<usize> {
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: both only write to the locals. glibc keeps a stack's end, which is null if unset.
    unsafe {
        libc::pthread_attr_getstack(attributes, &mut start, &mut size);
        if start.addr().wrapping_add(size) != 0 {
            return None;
        }
        libc::pthread_attr_getstacksize(attributes, &mut size);
    }
    Some(size)
}

/// Has `create` start a thread, as these attributes ask, and put it in `id`. Both pointers must
/// suit `pthread_create`. The stack of a detached thread stays mapped until the child ends.
pub(super) unsafe fn create_thread(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    create: impl FnOnce(*const pthread_attr_t) -> c_int,
) -> c_int {
    if !is_a_child() {
        return create(attributes);
    }
    // SAFETY: the attributes are initialised before use, and the mapping is new.
    unsafe {
        let mut own = mem::zeroed();
        libc::pthread_attr_init(&mut own);
        let (asked, mut detach_state) = (attributes.as_ref().unwrap_or(&own), 0);
        pthread_attr_getdetachstate(asked, &mut detach_state);
        // Held until the thread is listed, since the first thing that it does may be to detach.
        let mut started = started();
        let mut stack = (0, 0);
        let error = match wanted_stack(asked) {
            None => create(attributes),
            Some(size) => {
                let size = size.saturating_add(HEADROOM) / GUARD * GUARD;
                let Some(start) = map_stack(size) else {
                    return libc::EAGAIN;
                };
                stack = (start.addr(), GUARD + size);
                libc::pthread_attr_setstack(&mut own, start.byte_add(GUARD), size);
                libc::pthread_attr_setdetachstate(&mut own, detach_state);
                create(&own)
            }
        };
        if error == 0 {
            started.insert(*id, stack);
        } else {
            libc::munmap(stack.0 as *mut _, stack.1);
        }
        error
    }
}

fn map_stack(size: usize) -> Option<*mut c_void> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
    // SAFETY: the mapping replaces nothing, and its guard is part of it.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            size.checked_add(GUARD)?,
            access,
            flags,
            -1,
            0,
        );
        (start != libc::MAP_FAILED && libc::mprotect(start, GUARD, libc::PROT_NONE) == 0)
            .then_some(start)
    }
}

/// Has `join` wait for a thread, unless that has vanished.
pub(super) fn join_thread(id: pthread_t, join: impl FnOnce() -> c_int) -> c_int {
    if !is_a_child() || is_on_a_runs_stack(id as usize) {
        return join();
    }
    let Some((start, size)) = unhosted(|| started().get(&id).copied()) else {
        return libc::ESRCH;
    };
    let error = join();
    if error == 0 {
        unhosted(|| started().remove(&id));
        // SAFETY: the thread has ended. With no size, this does nothing.
        unsafe { libc::munmap(start as *mut _, size) };
    }
    error
}

overrides! {
    real;

    fn pthread_getattr_np(id: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
        describe_thread(id as usize, attributes).or_else(|| {
            let error = is_a_child().then(|| real(id, attributes))?;
            // glibc knows of no guard on a stack that it was given, and std aborts without one.
            if error == 0 {
                libc::pthread_attr_setguardsize(attributes, GUARD);
            }
            Some(error)
        })
    }

    fn pthread_detach(id: pthread_t) -> c_int {
        if super::is_rewinding() {
            return Some(0);
        }
        if !is_a_child() || is_on_a_runs_stack(id as usize) {
            return None;
        }
        unhosted(|| started().remove(&id)).is_none().then_some(0)
    }
}
