//! The task that stands for a real executable: it starts it, signals it at the stop, and reaps it.

use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::task::Poll;

use lastorders_engine::Run;
use lastorders_os::{Call, Fd, Pid, ProcessCall, Readiness, Signal, Whom};

use super::Stop;

#[cfg(unix)]
fn died_of(status: ExitStatus) -> Option<Signal> {
    std::os::unix::process::ExitStatusExt::signal(&status).map(Signal)
}

#[cfg(not(unix))]
fn died_of(_: ExitStatus) -> Option<Signal> {
    None
}

pub(super) async fn supervise(
    run: Arc<Run>,
    mut command: Command,
    mut stop: Stop,
) -> Result<(), String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let failed = |why: std::io::Error| format!("cannot run {name}: {why}");
    let mut child = command.spawn().map_err(failed)?;
    // It holds the child's ends of its pipes, which must close when the child does.
    drop(command);
    let pid = Pid(child.id() as i32);
    let watcher = run
        .try_call(Call::Process(ProcessCall::Open(pid)))
        .map_err(|errno| failed(errno.into()))?;
    let (watcher, mut sent) = (Fd(watcher.number() as i32), None);
    let ended = poll_fn(|cx| {
        if let Some(status) = child.try_wait().transpose() {
            return Poll::Ready(status);
        }
        if sent.is_none() && Pin::new(&mut stop).poll(cx).is_ready() {
            sent = run.stop_signal();
            if let Some(signal) = sent {
                let _ = run.try_call(Call::Process(ProcessCall::Kill(Whom::Process(pid), signal)));
            }
        }
        run.wake_when(watcher, Readiness::READ, cx.waker().clone());
        Poll::Pending
    });
    let status = ended.await.map_err(failed)?;
    let _ = run.try_call(Call::Close(watcher));
    match died_of(status) {
        None if status.success() => Ok(()),
        signal if signal.is_some() && signal == sent => Ok(()),
        _ => Err(format!("the program ends with {status}")),
    }
}
