//! The pristine process, which forks workers and keeps the time of their runs.

use std::ffi::{c_int, c_long};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::exchange::{EXITED, Exchange, Phase, SIGNALLED, TIMED_OUT};
use super::{machine, reply_now};
use crate::host::set_hosted;
use crate::platform::process::die_with;
use crate::platform::raw::real_syscall;
use crate::platform::{Channel, Process, exit_at_once, fork};
use crate::serving::Method;

/// As std gives a program whose main thread panics.
const PANICKED: i32 = 101;
const LONGEST_TICK: Duration = Duration::from_millis(50);
const SHORTEST_TICK: Duration = Duration::from_millis(1);
/// A worker that is lost within this many runs has cost more than forks would have.
const RUNS_THAT_PAY: u64 = 8;
/// After this many such workers in a row, each is followed by twice as many forks as the last.
const FORGIVEN_LOSSES: u32 = 4;
const MOST_DOUBLINGS: u32 = 8;

/// Answers each request on `channel` by calling `run`, always on the memory that the process has
/// now, and exits when the channel closes. It and its children die with the thread that forked it.
///
/// Call it in a child of [`fork`], or in a process whose other threads hold no lock. Whatever is
/// initialised lazily is initialised again in every run, so do the costly part of that first.
///
/// A run is on a stack of 8 MiB, with the thread-locals of the caller. Its request's address is
/// not the same from run to run.
pub fn serve(channel: Channel, method: Method, run: &dyn Fn(&[u8]) -> Vec<u8>) -> ! {
    set_hosted(false);
    die_with(std::os::unix::process::parent_id() as libc::pid_t);
    let _ = channel.set_timeout(None);
    let Some(exchange) = Exchange::open(channel.0.as_raw_fd()) else {
        exit_at_once(1)
    };
    let job = || {
        let request = exchange.request().unwrap_or_default();
        match catch_unwind(AssertUnwindSafe(|| run(request))) {
            Ok(bytes) => reply_now(&bytes),
            Err(_) => exit_at_once(PANICKED),
        }
    };
    // SAFETY: this takes plain numbers, and no run has begun.
    unsafe {
        // A run's children outlive it by an instant, and nothing else may be there to reap them.
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        crate::platform::reserve_low_descriptors();
    }
    let can_rewind = machine::prepare();
    if method == Method::Rewind && can_rewind {
        keep_a_worker(exchange, &job);
    }
    if method == Method::Rewind {
        exchange.set_reason("this system has no fibers", None);
    }
    loop {
        fork_one_run(exchange, &job);
    }
}

fn keep_a_worker(exchange: &Exchange, job: &dyn Fn()) -> ! {
    let mut losses = 0_u32;
    loop {
        let runs_before = exchange.progress().runs();
        exchange.set_reason("the worker was killed", None);
        if let Ok(worker) = fork(|| machine::work(exchange, job)) {
            watch(worker, exchange);
        }
        match exchange.progress().phase() {
            Phase::Talking => exit_at_once(0),
            Phase::Replied => exchange.end_run(),
            Phase::Condemned => exchange.set_reason("the run passed its time limit", None),
            Phase::Idle | Phase::Running | Phase::Replying => {}
        }
        exchange.flush();
        if exchange.progress().runs() - runs_before < RUNS_THAT_PAY {
            losses = losses.saturating_add(1);
        } else {
            losses = 0;
        }
        for _ in 0..1 << losses.saturating_sub(FORGIVEN_LOSSES).min(MOST_DOUBLINGS) {
            fork_one_run(exchange, job);
        }
        exchange.clear_reason();
    }
}

fn fork_one_run(exchange: &Exchange, job: &dyn Fn()) {
    exchange.begin_run();
    // That the system has no process to give says nothing of the run, so it gets no answer.
    let Ok(child) = fork(|| machine::run_forked(job)) else {
        exit_at_once(1)
    };
    let status = watch(child, exchange);
    // SAFETY: it takes plain numbers.
    while unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) } > 0 {}
    match exchange.progress().phase() {
        Phase::Replied => {}
        Phase::Condemned => exchange.write_answer(TIMED_OUT, &[]),
        _ if libc::WIFSIGNALED(status) => {
            exchange.write_answer(SIGNALLED | libc::WTERMSIG(status) as u64, &[]);
        }
        _ => exchange.write_answer(EXITED | libc::WEXITSTATUS(status) as u64, &[]),
    }
    exchange.end_run();
    exchange.flush();
}

/// Waits for `child` to end, and kills it if one run passes its limit. Returns its wait status.
fn watch(child: Process, exchange: &Exchange) -> c_int {
    // SAFETY: it takes plain numbers, and a descriptor that it returns is new.
    let pidfd = unsafe {
        let fd = real_syscall(libc::SYS_pidfd_open, [c_long::from(child.0), 0, 0, 0, 0, 0]);
        (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as c_int))
    };
    let entry = |fd, events| libc::pollfd {
        fd,
        events,
        revents: 0,
    };
    // Counted in ticks, so that time in which the whole job was suspended is forgiven.
    let mut still_for = Duration::ZERO;
    loop {
        let before = exchange.progress();
        let tick = match pidfd {
            Some(_) => (exchange.time_limit() / 4).clamp(SHORTEST_TICK, LONGEST_TICK),
            None => SHORTEST_TICK,
        };
        let mut entries = [
            entry(exchange.channel, 0),
            entry(pidfd.as_ref().map_or(-1, AsRawFd::as_raw_fd), libc::POLLIN),
        ];
        // SAFETY: there are two entries.
        let ready = unsafe { libc::poll(entries.as_mut_ptr(), 2, tick.as_millis() as c_int) };
        if entries[0].revents != 0 {
            drop(child);
            exit_at_once(0);
        }
        let mut status = 0;
        // SAFETY: the id is that of a child that has not been reaped.
        if unsafe { libc::waitpid(child.0, &mut status, libc::WNOHANG) } != 0 {
            std::mem::forget(child);
            return status;
        }
        if before != exchange.progress() || before.phase() != Phase::Running {
            still_for = Duration::ZERO;
        } else if ready == 0 {
            still_for += tick;
            if still_for >= exchange.time_limit() && exchange.claim(before, Phase::Condemned) {
                return libc::SIGKILL;
            }
        }
    }
}
