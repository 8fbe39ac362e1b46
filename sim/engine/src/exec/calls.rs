//! A thread's calls on descriptors, from libc to the simulated kernel and back.

use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::OnceLock;
use std::time::Duration;

use lastorders_os::{Call, Errno, Fd, Host, Reply};
use rustc_hash::FxBuildHasher;

use super::thread::Thread;
use crate::kernel::Outcome;
use crate::sched::Checkpoint;
use crate::trace::millis;
use crate::world::Deed;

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
                let opened = self
                    .run
                    .locked(|state| state.world.kernel.open_signal_pipe());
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
                self.checkpoint(Checkpoint::CALL);
            }
        }
        let (mut progress, mut deadline) = (0, None);
        loop {
            let outcome = self.run.locked(|state| {
                let (world, sleeper) = (&mut state.world, self.actor.get());
                let sleeper = Some(world.sleeper(sleeper));
                if self.may_switch.get() {
                    world.touch_kernel();
                }
                let outcome = world.in_kernel(|kernel, caller| {
                    kernel.call(caller, &mut call, &mut progress, sleeper)
                });
                if self.may_switch.get() {
                    let has_worked = matches!(outcome, Outcome::Done(Ok(_)));
                    world.did(
                        Deed::Call,
                        FxBuildHasher.hash_one((discriminant(&call), has_worked)),
                    );
                }
                outcome
            });
            let (timeout, result) = match outcome.unwrap_or_else(|| self.park_for_ever()) {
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
                .locked(|state| state.world.kernel.create_epoll(Some(lane)))?,
            Call::Duplicate(fd) if fd.is_real() => {
                SIGNAL_PIPE.get_or_init(|| fd);
                return None;
            }
            _ => return None,
        };
        Some(opened.map(|fd| Reply::Number(fd.0.into())))
    }
}
