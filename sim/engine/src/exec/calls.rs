//! A thread's calls on descriptors, from libc to the simulated kernel and back.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::OnceLock;
use std::time::Duration;

use lastorders_os::{Call, Errno, Fd, Host, Reply};
use rustc_hash::FxBuildHasher;

use super::loops::CALL_WEIGHT;
use super::thread::Thread;
use crate::kernel::Outcome;
use crate::machine::{Activity, Spot};
use crate::trace::millis;

/// The read end of tokio's process-wide signal pipe, which every I/O driver copies.
static SIGNAL_PIPE: OnceLock<Fd> = OnceLock::new();

impl Thread {
    pub(super) fn call_kernel(&self, mut call: Call<'_>) -> Result<Reply, Errno> {
        if let Some(reply) = self
            .building
            .get()
            .and_then(|lane| self.call_for_lane(lane, &call))
        {
            return reply;
        }
        match call {
            Call::Duplicate(fd) if fd.is_real() && SIGNAL_PIPE.get() == Some(&fd) => {
                let opened = self.run.locked(|state| state.kernel.open_signal_pipe());
                return opened
                    .unwrap_or(Err(Errno::NetworkDown))
                    .map(|fd| Reply::Number(fd.0.into()));
            }
            Call::Duplicate(fd) if fd.is_real() => return Err(Errno::NotSupported),
            // A runtime of the code's own looks for events between polls, and never waits if it spins.
            Call::EpollWait {
                timeout: Some(Duration::ZERO),
                ..
            } if self.may_switch.get() => self.yield_now(),
            Call::EpollWait { .. } | Call::FindPath { .. } | Call::IsNonblocking(_) => {}
            _ => {
                self.run.program.before_call(self);
                self.checkpoint(Spot::Call);
            }
        }
        let (mut progress, mut deadline) = (0, None);
        loop {
            let outcome = self.run.locked(|state| {
                state.machine.record_mut().counts.kernel_calls += 1;
                let sleeper = Some(state.machine.sleeper(self.actor.get()));
                let outcome = state.in_kernel(|kernel, machine| {
                    kernel.call(machine, &mut call, &mut progress, sleeper)
                });
                if self.may_switch.get() {
                    let has_worked = matches!(outcome, Outcome::Done(Ok(_)));
                    let detail = FxBuildHasher.hash_one((discriminant(&call), has_worked));
                    state.machine.did(Activity::Call, detail);
                }
                outcome
            });
            let (timeout, result) = match outcome.unwrap_or_else(|| self.park_for_ever()) {
                Outcome::Done(Err(errno)) => {
                    self.may_be_looping(
                        FxBuildHasher.hash_one((discriminant(&call), errno as i32)),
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
            Call::Duplicate(fd) if fd.is_real() => {
                SIGNAL_PIPE.get_or_init(|| fd);
                return None;
            }
            _ => return None,
        };
        Some(opened.map(|fd| Reply::Number(fd.0.into())))
    }
}
