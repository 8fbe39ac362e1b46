//! The run's end of the link to one thread of a child.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr};

use crate::agent::link::{Link, Order, Report, Request, SCRATCH_BYTES, SLOTS};
use crate::agent::relay::LINK;
use crate::call::Errno;
use crate::platform::disk::{memory_file, path_of};
use crate::platform::syscalls::{Answer, Caller, Child};
use crate::process_call::Pid;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
/// How often a thread that says nothing is checked for having crashed: every 5 ms.
const CHECK_EVERY: [i64; 2] = [0, 5_000_000];

/// What all the children of a run share. A run that has any has its process to itself.
pub(super) struct Family {
    pub(super) library: PathBuf,
    pub(super) link: PathBuf,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    slots_used: usize,
    real_ids: BTreeMap<Pid, c_int>,
}

static FAMILY: OnceLock<io::Result<Family>> = OnceLock::new();

fn link() -> &'static Link {
    // SAFETY: no peer exists before it is mapped, and it is never unmapped.
    unsafe { &*LINK }
}

/// That of a child which is alive.
pub(crate) fn real_id(pid: Pid) -> Option<c_int> {
    FAMILY
        .get()?
        .as_ref()
        .ok()?
        .members()
        .real_ids
        .get(&pid)
        .copied()
}

impl Family {
    pub(super) fn prepare(caller: &Caller<'_>) -> Answer<&'static Self> {
        match FAMILY.get_or_init(Self::new) {
            Ok(family) => Ok(family),
            Err(why) => caller.refuse(&format!(
                "a child process, which cannot be hosted here: {why}"
            )),
        }
    }

    /// Its descriptors stay open until the process ends.
    fn new() -> io::Result<Self> {
        let (mut code, library) = memory_file()?;
        code.write_all(LIBRARY)?;
        let (memory, link) = memory_file()?;
        memory.set_len(size_of::<Link>() as u64)?;
        let (reader, writer) = io::pipe()?;
        let lifeline = path_of(reader.into_raw_fd());
        let map = |path: &PathBuf, length, access, flags| {
            let file = std::fs::File::options().read(true).write(true).open(path)?;
            // SAFETY: the mapping is new.
            match unsafe { libc::mmap(ptr::null_mut(), length, access, flags, file.as_raw_fd(), 0) }
            {
                libc::MAP_FAILED => Err(io::Error::last_os_error()),
                start => Ok(start),
            }
        };
        // A loader that could not do this would run its program without the library.
        map(
            &library,
            LIBRARY.len(),
            libc::PROT_READ | libc::PROT_EXEC,
            libc::MAP_PRIVATE,
        )?;
        let shared = map(
            &link,
            size_of::<Link>(),
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_SHARED,
        )?;
        // SAFETY: the memory has that size, and nothing else has it yet.
        unsafe {
            let shared = shared.cast::<Link>();
            (&mut (*shared).lifeline)[..lifeline.len()].copy_from_slice(lifeline.as_bytes());
            (*shared).lifeline_writer = writer.into_raw_fd().into();
            LINK = shared;
        }
        mem::forget((code, memory));
        Ok(Self {
            library,
            link,
            members: Mutex::default(),
        })
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Chooses the slot of the thread that is about to start.
    pub(super) fn next_slot(&self, caller: &Caller<'_>) -> Answer<usize> {
        let slot = self.members().slots_used;
        if slot == SLOTS {
            return caller.refuse("over 16,384 child processes and threads in one run");
        }
        self.members().slots_used += 1;
        // SAFETY: no child runs while a proxy or the run's own code does.
        unsafe { link().starting.get().write_volatile(slot) };
        Ok(slot)
    }
}

pub(super) struct Peer {
    slot: usize,
    pub(super) child: Child,
    /// The kernel's id for the thread.
    pub(super) thread: c_int,
    /// Where its process has the link.
    pub(super) base: usize,
}

/// The wait status of a process that has ended by itself, as by a crash.
pub(super) struct Died(pub(super) c_int);

impl Peer {
    /// Waits for a new thread to report.
    pub(super) fn arriving(
        caller: &Caller<'_>,
        slot: usize,
        child: Child,
        thread: c_int,
    ) -> Answer<Self> {
        let mut peer = Self {
            slot,
            child,
            thread,
            base: 0,
        };
        let Ok(Report::Arrived(base)) = peer.report() else {
            return caller.refuse("a child process, whose calls this system cannot trap");
        };
        peer.base = base;
        Family::prepare(caller)?
            .members()
            .real_ids
            .insert(child.pid, child.real);
        Ok(peer)
    }

    fn report(&self) -> Result<Report, Died> {
        let slot = &link().slots[self.slot];
        while !slot.wait(true, Some(&CHECK_EVERY)) {
            let mut status = 0;
            // SAFETY: every child is a real child of this process, and the status is a local.
            if unsafe { libc::waitpid(self.child.real, &mut status, libc::WNOHANG) } != 0 {
                self.forget();
                return Err(Died(status));
            }
        }
        // SAFETY: the thread has written it, and now waits.
        Ok(unsafe { slot.report.get().read_volatile() })
    }

    /// Lets the thread go.
    pub(super) fn tell(&self, order: Order) {
        let slot = &link().slots[self.slot];
        // SAFETY: every thread of every child is waiting.
        unsafe {
            link().running.get().write_volatile(self.slot);
            slot.order.get().write_volatile(order);
        }
        slot.hand_over();
    }

    /// Lets the thread run until it next reports.
    pub(super) fn exchange(&self, order: Order) -> Result<Report, Died> {
        self.tell(order);
        self.report()
    }

    /// Gives an order whose report is the result of a real call.
    pub(super) fn make(&self, order: Order) -> Answer {
        match self.exchange(order) {
            Ok(Report::Made(error @ -4095..0)) => {
                Err(Errno::from(io::Error::from_raw_os_error(-error as c_int)).into())
            }
            Ok(Report::Made(result)) => Ok(result),
            _ => Err(Errno::NoProcess.into()),
        }
    }

    pub(super) fn call(&self, number: c_long, arguments: [c_long; 6]) -> Answer {
        self.make(Order::Make(Request(number, arguments)))
    }

    /// The address at which the thread sees the scratch space.
    pub(super) fn scratch(&self) -> usize {
        self.base + mem::offset_of!(Link, scratch)
    }

    pub(super) fn fill_scratch(&self, bytes: &[u8]) -> Answer<c_long> {
        if bytes.len() > SCRATCH_BYTES {
            return Err(Errno::ListTooLong.into());
        }
        // SAFETY: they fit, and no child is running.
        unsafe {
            link()
                .scratch
                .get()
                .cast::<u8>()
                .copy_from(bytes.as_ptr(), bytes.len())
        };
        Ok(self.scratch() as c_long)
    }

    /// Returns whether the process was still known.
    fn forget(&self) -> bool {
        let family = FAMILY.get().and_then(|family| family.as_ref().ok());
        family.is_some_and(|family| family.members().real_ids.remove(&self.child.pid).is_some())
    }

    /// Ends the real process, unless that has been done.
    pub(super) fn kill(&self) {
        if self.forget() {
            // SAFETY: the id is that of a child that has not been reaped.
            unsafe {
                libc::kill(self.child.real, libc::SIGKILL);
                libc::waitpid(self.child.real, ptr::null_mut(), 0);
            }
        }
    }
}
