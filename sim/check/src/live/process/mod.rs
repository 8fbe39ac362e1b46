//! Starting a command, watching all of its processes, and ending them.

mod clock;
mod inspect;
mod subreaper;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

pub(super) use self::clock::Stopwatch;
pub(super) use self::inspect::{OpenFile, Process};
use self::subreaper::Event;
pub(super) use self::subreaper::run as run_subreaper;
use crate::error::Error;

const LOG_BYTES: usize = 4096;
/// A server that forks without end must not fill the checker's memory.
const KEPT_STATUSES: usize = 10_000;

/// What the subreaper has reported.
#[derive(Default)]
struct TreeState {
    command: Option<Result<i32, i32>>,
    statuses: HashMap<i32, ExitStatus>,
    empty: bool,
}

impl TreeState {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Started { pid } => self.command = Some(Ok(pid)),
            Event::NotStarted { errno } => self.command = Some(Err(errno)),
            Event::Reaped { pid, status }
                if self.statuses.len() < KEPT_STATUSES || self.command == Some(Ok(pid)) =>
            {
                self.statuses
                    .entry(pid)
                    .or_insert(ExitStatus::from_raw(status));
            }
            Event::Reaped { .. } => {}
            Event::Empty => self.empty = true,
        }
    }
}

/// The checker's ends of the command's stdin and stdout.
pub(super) struct Pipes {
    pub(super) stdin: pipe::Sender,
    pub(super) stdout: pipe::Receiver,
}

/// A command and all its descendants. Dropping it ends them.
pub(super) struct ProcessTree {
    subreaper: Process,
    /// The id of the command's own process.
    pub(super) command: i32,
    state: watch::Receiver<TreeState>,
    log: Arc<Mutex<Vec<u8>>>,
    last_step: Option<oneshot::Sender<BoxFuture<'static, ()>>>,
}

impl ProcessTree {
    /// `slot` is held until the last process has gone.
    pub(super) async fn start(
        command: &[OsString],
        slot: OwnedSemaphorePermit,
    ) -> Result<(Self, Pipes), Error> {
        let (control, subreapers_end) = std::os::unix::net::UnixStream::pair()?;
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        subreaper::send_stdio(&control, [stdin.0.into(), stdout.1.into(), stderr.1.into()])?;
        let pipes = Pipes {
            stdin: pipe::Sender::from_owned_fd(stdin.1.into())?,
            stdout: pipe::Receiver::from_owned_fd(stdout.0.into())?,
        };
        let stderr = pipe::Receiver::from_owned_fd(stderr.0.into())?;
        control.set_nonblocking(true)?;
        let control = UnixStream::from_std(control)?;

        // This path is still good if the program has been rebuilt meanwhile.
        let child = Command::new("/proc/self/exe")
            .arg0("lastorders")
            .args(["check", "--subreaper", "--"])
            .args(command)
            .stdin(std::os::fd::OwnedFd::from(subreapers_end))
            .stdout(Stdio::null())
            .spawn()?;
        let subreaper = child
            .id()
            .and_then(|pid| Process::find(pid.try_into().ok()?));
        let (state_sender, mut state) = watch::channel(TreeState::default());
        let (last_step, last_step_receiver) = oneshot::channel();
        tokio::spawn(supervise(
            child,
            control,
            state_sender,
            last_step_receiver,
            slot,
        ));

        let lost = || io::Error::other("the process that watches them did not start");
        let started = state
            .wait_for(|state| state.command.is_some())
            .await
            .ok()
            .and_then(|state| state.command);
        let pid = started
            .ok_or_else(lost)?
            .map_err(|errno| cannot_start(&command[0], errno))?;
        let tree = Self {
            subreaper: subreaper.ok_or_else(lost)?,
            command: pid,
            state,
            log: Arc::default(),
            last_step: Some(last_step),
        };
        tree.keep_log_of(stderr);
        Ok((tree, pipes))
    }

    /// Reads `stream` for as long as it lasts, since a full pipe would stall the server, and keeps the end of it.
    pub(super) fn keep_log_of(&self, mut stream: pipe::Receiver) {
        let log = self.log.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = stream.read(&mut buffer).await {
                {
                    let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
                    log.extend_from_slice(&buffer[count.saturating_sub(LOG_BYTES)..count]);
                    let excess = log.len().saturating_sub(LOG_BYTES);
                    log.drain(..excess);
                }
                tokio::task::yield_now().await;
            }
        });
    }

    /// The last lines of the log.
    pub(super) fn log(&self) -> Vec<String> {
        let log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&log)
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// Every living process, parents first.
    pub(super) fn processes(&self) -> Vec<Process> {
        self.subreaper.descendants()
    }

    pub(super) fn stopwatch(&self) -> Stopwatch {
        Stopwatch::start(self.subreaper)
    }

    /// How a process ended. It is known for the command, and for any process that outlived its parent.
    pub(super) fn status_of(&self, pid: i32) -> Option<ExitStatus> {
        self.state.borrow().statuses.get(&pid).copied()
    }

    pub(super) async fn command_exited(&self) {
        self.until(|state| state.statuses.contains_key(&self.command))
            .await;
    }

    pub(super) async fn emptied(&self) {
        self.until(|state| state.empty).await;
    }

    /// Fails if someone has killed the subreaper, after which nothing that it said is complete.
    pub(super) fn still_watched(&self) -> io::Result<()> {
        match self.state.has_changed() {
            Err(_) if !self.state.borrow().empty => Err(io::Error::other(
                "the process that watched them was killed, so some may be left",
            )),
            _ => Ok(()),
        }
    }

    async fn until(&self, holds: impl Fn(&TreeState) -> bool) {
        let _ = self.state.clone().wait_for(holds).await;
    }

    /// Ends every process, once `last_step` has run.
    pub(super) fn end_after(&mut self, last_step: BoxFuture<'static, ()>) {
        if let Some(sender) = self.last_step.take() {
            let _ = sender.send(last_step);
        }
    }
}

async fn supervise(
    mut subreaper: Child,
    control: UnixStream,
    state: watch::Sender<TreeState>,
    last_step_receiver: oneshot::Receiver<BoxFuture<'static, ()>>,
    _slot: OwnedSemaphorePermit,
) {
    let (events, mut control) = control.into_split();
    let listen = async {
        let mut lines = BufReader::new(events).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if let Some(event) = Event::parse(&line) {
                state.send_modify(|state| state.apply(event));
            }
        }
    };
    let close = async {
        if let Ok(last_step) = last_step_receiver.await {
            last_step.await;
        }
        let _ = control.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = listen => {}
        () = close => {}
    }
    let _ = subreaper.wait().await;
}

fn cannot_start(program: &OsString, errno: i32) -> Error {
    let (error, name) = (
        io::Error::from_raw_os_error(errno),
        program.to_string_lossy(),
    );
    let cause = match error.kind() {
        io::ErrorKind::NotFound if name.contains('/') && std::path::Path::new(program).exists() => {
            "the interpreter on its #! line was not found".to_owned()
        }
        io::ErrorKind::NotFound if name.contains(' ') => {
            "command not found; give the command and its arguments as separate words".to_owned()
        }
        io::ErrorKind::NotFound => "command not found".to_owned(),
        _ => error.to_string(),
    };
    Error::CannotStart {
        program: format!("{name:?}"),
        cause,
    }
}
