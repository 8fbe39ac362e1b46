//! A thread's calls on descriptors, files and processes, from libc to the simulated kernel and back.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lastorders_os::{Address, Call, Errno, Fd, FileCall, Host, ProcessCall, Reply};
use rustc_hash::FxBuildHasher;

use super::loops::CALL_WEIGHT;
use super::run::State;
use super::thread::Thread;
use crate::kernel::{Caller, Outcome};
use crate::machine::{Activity, Spot};
use crate::trace::millis;

/// The read end of tokio's process-wide signal pipe, which every I/O driver copies.
static SIGNAL_PIPE: OnceLock<Fd> = OnceLock::new();

/// Whether no other actor could tell when the call is made, so that it needs no checkpoint.
fn is_private(call: &Call<'_>) -> bool {
    match call {
        Call::Process(call) => matches!(
            call,
            ProcessCall::TakeSignal
                | ProcessCall::BeginThread(_)
                | ProcessCall::Block { .. }
                | ProcessCall::Action(_, None)
                | ProcessCall::AwaitExec(_)
                // The real one has been made, and the process's other threads must not run again.
                | ProcessCall::Exec(_)
        ),
        Call::File(call) => matches!(
            call,
            FileCall::Adopt(..)
                | FileCall::Mapped(..)
                | FileCall::CurrentFolder
                | FileCall::SetMask(_)
        ),
        _ => matches!(
            call,
            Call::EpollWait { .. } | Call::Flags(_) | Call::CloseOnExec(..)
        ),
    }
}

/// Whether the kernel may need the date for it, though it is no call on the disk as such.
fn needs_clocks(call: &Call<'_>) -> bool {
    matches!(
        call,
        Call::SetTimer { .. }
            | Call::Bind(_, Address::Unix(_))
            | Call::Connect(_, Address::Unix(_))
    )
}

impl Thread {
    pub(super) fn call_kernel(&self, mut call: Call<'_>) -> Result<Reply, Errno> {
        if let Some(reply) = self
            .building
            .get()
            .and_then(|lane| self.call_for_lane(lane, &call))
        {
            return reply;
        }
        let is_real = |fd: Fd| fd.is_real() && !self.is_proxy.get();
        if matches!(call, Call::File(_)) {
            self.run.has_files.store(true, Relaxed);
        }
        if self.run.has_files.load(Relaxed)
            && !is_private(&call)
            && let Some(Some(changes)) = self
                .run
                .locked(|state| state.kernel.uses_the_disk(&state.machine, &call))
        {
            return self.call_on_disk(call, changes);
        }
        match call {
            Call::Duplicate(fd, _) if is_real(fd) && SIGNAL_PIPE.get() == Some(&fd) => {
                let opened = self.run.locked(|state| state.kernel.open_signal_pipe());
                return opened
                    .unwrap_or(Err(Errno::NetworkDown))
                    .map(|fd| Reply::Number(fd.0.into()));
            }
            Call::Duplicate(fd @ Fd(..0 | 3..), _) if is_real(fd) => {
                return Err(Errno::NotSupported);
            }
            Call::Close(fd) if is_real(fd) && !self.run.has_files.load(Relaxed) => {
                return Ok(Reply::DONE);
            }
            Call::Process(ProcessCall::Fork(_))
                if !self.needs_process("the code starts a process") =>
            {
                return Err(Errno::NotPermitted);
            }
            // A runtime of the code's own looks for events between polls, and never waits if it spins.
            Call::EpollWait {
                timeout: Some(Duration::ZERO),
                ..
            } if self.may_switch.get() => self.yield_now(),
            Call::Close(fd) if is_real(fd) => {}
            _ if is_private(&call) => {}
            _ => {
                self.run.program.before_call(self);
                self.checkpoint(Spot::Call);
            }
        }
        let needs_clocks = self.run.has_files.load(Relaxed) || needs_clocks(&call);
        let reply = self.call_until_done(&mut call, needs_clocks.then_some(Caller::Unplaced))?;
        match (&call, &reply) {
            (Call::Process(ProcessCall::Wait(..)), Reply::Number(_)) => {
                self.may_be_looping(0, CALL_WEIGHT);
            }
            // These leave all as it was, so they answer the same until another has had a turn.
            (Call::Poll { .. } | Call::Receive { peek: true, .. }, _)
            | (Call::Receive { .. }, Reply::Number(0) | Reply::From(0, _)) => {
                let signature = FxBuildHasher.hash_one((discriminant(&call), reply.number()));
                self.may_be_looping(signature, CALL_WEIGHT);
            }
            // It never fills, so `yes > /dev/null` would keep its turn for ever.
            (&Call::Send { fd, bytes, .. }, _) if self.is_a_device(fd) => {
                self.may_be_looping(FxBuildHasher.hash_one(bytes), CALL_WEIGHT);
            }
            _ => {}
        }
        Ok(reply)
    }

    fn is_a_device(&self, fd: Fd) -> bool {
        let ask = |state: &mut State| state.kernel.is_a_device(&state.machine, fd);
        self.run.has_files.load(Relaxed) && self.run.locked(ask) == Some(true)
    }

    /// Blocks as often as the call does. With `caller`, the kernel is first told that and the time.
    pub(super) fn call_until_done(
        &self,
        call: &mut Call<'_>,
        caller: Option<Caller>,
    ) -> Result<Reply, Errno> {
        let (mut progress, mut deadline) = (0, None);
        loop {
            let attempt = self.run.locked(|state| {
                state.machine.record_mut().counts.kernel_calls += 1;
                if let Some(caller) = caller {
                    state
                        .kernel
                        .prepare(&state.machine, self.run.clocks(), caller);
                }
                let sleeper = Some(state.machine.sleeper(self.actor.get()));
                let outcome = state.in_kernel(|kernel, machine| {
                    kernel.call(machine, call, &mut progress, sleeper)
                });
                if self.may_switch.get() {
                    let has_worked = matches!(outcome, Outcome::Done(Ok(_)));
                    let detail = FxBuildHasher.hash_one((discriminant(call), has_worked));
                    state.machine.did(Activity::Call, detail);
                }
                (outcome, state.kernel.take_refusal())
            });
            let (outcome, refusal) = attempt.unwrap_or_else(|| self.park_for_ever());
            if let Some(what) = refusal {
                self.refused(&what);
            }
            let (timeout, result) = match outcome {
                Outcome::Done(Err(errno)) if !matches!(call, Call::File(_)) => {
                    self.may_be_looping(
                        FxBuildHasher.hash_one((discriminant(call), errno as i32)),
                        CALL_WEIGHT,
                    );
                    return Err(errno);
                }
                Outcome::Done(result) => return result,
                Outcome::Blocks(timeout, result) => (timeout, result),
            };
            let now = self.run.now();
            let left = timeout.map(|timeout| {
                deadline
                    .get_or_insert(now + millis(timeout))
                    .saturating_sub(now)
            });
            if left == Some(0)
                || !self
                    .block(None, left.map(Duration::from_millis), false)
                    .unwrap_or_else(|| self.park_for_ever())
            {
                return result;
            }
        }
    }

    /// What a lane's I/O driver opens as it is built, most of which a lane has no use for.
    fn call_for_lane(&self, lane: usize, call: &Call<'_>) -> Option<Result<Reply, Errno>> {
        let opened = match *call {
            Call::EventFd { .. } => Ok(Fd::INERT),
            Call::EpollCreate => self
                .run
                .locked(|state| state.kernel.create_epoll(Some(lane)))?,
            Call::Duplicate(fd, _) if fd.is_real() => {
                SIGNAL_PIPE.get_or_init(|| fd);
                return None;
            }
            _ => return None,
        };
        Some(opened.map(|fd| Reply::Number(fd.0.into())))
    }
}
