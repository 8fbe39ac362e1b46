//! Whether a call blocks, and what it then waits on.

use std::time::Duration;

use lastorders_os::{Call, Errno, Fd, FileCall, ProcessCall, Reply, SocketOption};

use super::{Kernel, Wakeup};
use crate::machine::{Machine, Sleeper};

pub(crate) enum Outcome {
    Done(Result<Reply, Errno>),
    /// Make the call again once woken. If this long passes first, this is its result.
    Blocks(Option<Duration>, Result<Reply, Errno>),
}

impl Kernel {
    /// Carries out a call, or as much of it as can be done now. `progress` starts at 0, and keeps
    /// count between the attempts of a call that blocks. With no `sleeper`, none does.
    pub(crate) fn call(
        &mut self,
        machine: &mut Machine,
        call: &mut Call<'_>,
        progress: &mut usize,
        sleeper: Option<Sleeper>,
    ) -> Outcome {
        let process = machine.current_process();
        let is_a_formality = matches!(
            call,
            Call::Process(ProcessCall::TakeSignal | ProcessCall::BeginThread(_))
        );
        if process > 0
            && !is_a_formality
            && self.is_doomed(machine)
            && !matches!(call, Call::Process(ProcessCall::Exit(_)))
        {
            return Outcome::Done(Err(Errno::Interrupted));
        }
        self.files.descriptors.select(process);
        let result = self.carry_out(machine, call, progress);
        let outcome = match sleeper
            .filter(|_| matches!(result, Err(Errno::WouldBlock | Errno::InProgress)))
        {
            Some(sleeper) => self.wait_if_it_should(call, *progress, sleeper, result),
            None => Outcome::Done(result),
        };
        self.files.descriptors.select(0);
        let may_be_interrupted =
            !is_a_formality && !matches!(call, Call::Process(ProcessCall::AwaitExec(_)));
        match outcome {
            Outcome::Blocks(_, result) if may_be_interrupted && self.is_interrupted(machine) => {
                Outcome::Done(
                    result
                        .ok()
                        .filter(|reply| reply.number() > 0)
                        .ok_or(Errno::Interrupted),
                )
            }
            outcome => outcome,
        }
    }

    fn wait_if_it_should(
        &mut self,
        call: &Call<'_>,
        progress: usize,
        sleeper: Sleeper,
        result: Result<Reply, Errno>,
    ) -> Outcome {
        let (fd, option) = match *call {
            Call::Accept { fd, .. }
            | Call::Receive {
                fd,
                dont_wait: false,
                ..
            } => (fd, SocketOption::ReceiveTimeout),
            Call::Connect(fd, _)
            | Call::Send {
                fd,
                dont_wait: false,
                ..
            } => (fd, SocketOption::SendTimeout),
            Call::EpollWait {
                timeout: Some(Duration::ZERO),
                ..
            }
            | Call::Poll {
                timeout: Some(Duration::ZERO),
                ..
            }
            | Call::Process(ProcessCall::AwaitSignal(_, Some(Duration::ZERO))) => {
                return Outcome::Done(Ok(Reply::DONE));
            }
            Call::EpollWait { epoll, timeout, .. } => {
                return self.block([epoll], sleeper, timeout, Ok(Reply::DONE));
            }
            Call::Poll {
                ref entries,
                timeout,
            } => {
                return self.block(
                    entries.iter().map(|entry| entry.fd),
                    sleeper,
                    timeout,
                    Ok(Reply::DONE),
                );
            }
            Call::Process(ProcessCall::AwaitSignal(_, timeout)) => {
                return self.join_waiters(sleeper, timeout);
            }
            Call::Process(_)
            | Call::File(FileCall::Open(..) | FileCall::Lock { waits: true, .. }) => {
                return self.join_waiters(sleeper, None);
            }
            _ => return Outcome::Done(result),
        };
        let Some(file) = self
            .files
            .find(fd)
            .ok()
            .filter(|&file| !self.files.all[file].nonblocking)
        else {
            return Outcome::Done(result);
        };
        let timeout = self
            .socket(file)
            .ok()
            .and_then(|socket| socket.timeout(option));
        let is_partial = progress > 0 && !matches!(call, Call::Connect(..));
        self.block(
            [fd],
            sleeper,
            timeout,
            if is_partial {
                Ok(Reply::Number(progress as i64))
            } else {
                result
            },
        )
    }

    fn block(
        &mut self,
        on: impl IntoIterator<Item = Fd>,
        sleeper: Sleeper,
        timeout: Option<Duration>,
        result: Result<Reply, Errno>,
    ) -> Outcome {
        for fd in on {
            if let Ok(file) = self.files.find(fd) {
                self.sleep_on(file, sleeper);
            }
        }
        Outcome::Blocks(timeout, result)
    }

    fn join_waiters(&mut self, sleeper: Sleeper, timeout: Option<Duration>) -> Outcome {
        self.waiters.push(sleeper);
        Outcome::Blocks(timeout, Ok(Reply::DONE))
    }

    /// Each of them tries its call again.
    pub(super) fn wake_waiters(&mut self) {
        self.wakeups
            .extend(self.waiters.drain(..).map(Wakeup::Sleeper));
    }

    /// Whether the call is on a file or a folder, and if so whether it may change one.
    pub(crate) fn uses_the_disk(&mut self, machine: &Machine, call: &Call<'_>) -> Option<bool> {
        self.files.descriptors.select(machine.current_process());
        let changes = match *call {
            Call::File(ref call) => Some(call.changes_the_disk()),
            Call::Send { fd, .. } => self.is_on_disk(fd).then_some(true),
            Call::Receive { fd, .. } => self.is_on_disk(fd).then_some(false),
            _ => None,
        };
        self.files.descriptors.select(0);
        changes
    }
}
