//! A server run as a child process.

use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::process::{Child, Command};

use super::builder::ClientBuilder;
use super::error::ClientError;
use super::handle::Client;
use super::stdio;
use crate::awake::sleep_awake;

/// How long a server has between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);
/// How long output is still read after the server's exit, since an orphan of its own may hold the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(250);

impl ClientBuilder {
    /// Starts a server and connects to its stdin and stdout. Its stderr is left as `command` has it.
    ///
    /// Closing ends its input and waits for the close timeout, then sends SIGTERM, and SIGKILL 2 s later. The signals go to a
    /// process group of its own, and whatever is left in that group after its exit is killed. Where there are no signals, only the
    /// server itself is killed.
    pub async fn connect_command(self, command: impl Into<Command>) -> Result<Client, ClientError> {
        let mut command = command.into();
        #[cfg(unix)]
        command.process_group(0);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                ClientError::Transport(format!(
                    "cannot start {:?}: {error}",
                    command.as_std().get_program()
                ))
            })?;
        let (input, output) = child
            .stdout
            .take()
            .zip(child.stdin.take())
            .expect("both were piped");
        let mut server = Process {
            group: child.id(),
            child,
        };
        self.open(|link, outbox| {
            async move {
                let mut talk = stdio::drive(&link, outbox, input, output).boxed().fuse();
                let exited = tokio::select! {
                    biased;
                    status = server.child.wait() => status.ok(),
                    () = async {
                        link.closing.cancelled().await;
                        sleep_awake(link.close_timeout).await;
                    } => None,
                    () = async {
                        (&mut talk).await;
                        std::future::pending().await
                    } => None,
                };
                server.end().await;
                if let Some(status) = exited {
                    if !futures_util::future::FusedFuture::is_terminated(&talk) {
                        let _ = tokio::time::timeout(LAST_WORDS, talk).await;
                    }
                    link.end(ClientError::Transport(format!(
                        "the server ended with {status}"
                    )));
                }
                Ok(())
            }
            .boxed()
        })
        .await
    }
}

/// Kills the process group when dropped, unless that has been done.
struct Process {
    child: Child,
    group: Option<u32>,
}

impl Process {
    async fn end(&mut self) {
        if cfg!(unix) && !matches!(self.child.try_wait(), Ok(Some(_))) {
            self.signal(false);
            let _ = tokio::time::timeout(TERM_GRACE, self.child.wait()).await;
        }
        // At once after the exit, while the group's id cannot yet have been given to another.
        self.signal(true);
        self.group = None;
        let _ = self.child.kill().await;
    }

    #[cfg(unix)]
    fn signal(&self, kill: bool) {
        use rustix::process::{Pid, Signal, kill_process_group};
        if let Some(group) = self.group.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, if kill { Signal::KILL } else { Signal::TERM });
        }
    }

    #[cfg(not(unix))]
    fn signal(&self, _kill: bool) {}
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(true);
    }
}
