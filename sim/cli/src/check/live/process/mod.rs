//! Starting a command, watching all of its processes, and ending them.

mod clock;
mod tree;
mod warden;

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
pub(super) use self::tree::{OpenFile, Process};
use self::warden::News;
pub(super) use self::warden::run as be_warden;
use crate::check::error::Error;

const LOG_BYTES: usize = 4096;
/// A server that forks without end must not fill the checker's memory.
const KEPT_STATUSES: usize = 10_000;

/// What the warden has reported.
#[derive(Default)]
struct Facts {
    command: Option<Result<i32, i32>>,
    statuses: HashMap<i32, ExitStatus>,
    empty: bool,
}

impl Facts {
    fn learn(&mut self, news: News) {
        match news {
            News::Started { pid } => self.command = Some(Ok(pid)),
            News::NotStarted { errno } => self.command = Some(Err(errno)),
            News::Reaped { pid, status }
                if self.statuses.len() < KEPT_STATUSES || self.command == Some(Ok(pid)) =>
            {
                self.statuses
                    .entry(pid)
                    .or_insert(ExitStatus::from_raw(status));
            }
            News::Reaped { .. } => {}
            News::Empty => self.empty = true,
        }
    }
}

/// The checker's ends of the command's stdin and stdout.
pub(super) struct Pipes {
    pub(super) stdin: pipe::Sender,
    pub(super) stdout: pipe::Receiver,
}

/// A command and all its descendants. Dropping it ends them.
pub(super) struct Family {
    warden: Process,
    /// The id of the command's own process.
    pub(super) command: i32,
    facts: watch::Receiver<Facts>,
    log: Arc<Mutex<Vec<u8>>>,
    farewell: Option<oneshot::Sender<BoxFuture<'static, ()>>>,
}

impl Family {
    /// `place` is held until the last process has gone.
    pub(super) async fn start(
        command: &[OsString],
        place: OwnedSemaphorePermit,
    ) -> Result<(Self, Pipes), Error> {
        let (control, wardens_end) = std::os::unix::net::UnixStream::pair()?;
        let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
        warden::send_stdio(&control, [stdin.0.into(), stdout.1.into(), stderr.1.into()])?;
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
            .args(["check", "--warden", "--"])
            .args(command)
            .stdin(std::os::fd::OwnedFd::from(wardens_end))
            .stdout(Stdio::null())
            .spawn()?;
        let warden = child
            .id()
            .and_then(|pid| Process::find(pid.try_into().ok()?));
        let (learned, mut facts) = watch::channel(Facts::default());
        let (farewell, parting) = oneshot::channel();
        tokio::spawn(supervise(child, control, learned, parting, place));

        let lost = || io::Error::other("the process that watches them did not start");
        let started = facts
            .wait_for(|facts| facts.command.is_some())
            .await
            .ok()
            .and_then(|facts| facts.command);
        let pid = started
            .ok_or_else(lost)?
            .map_err(|errno| cannot_start(&command[0], errno))?;
        let family = Self {
            warden: warden.ok_or_else(lost)?,
            command: pid,
            facts,
            log: Arc::default(),
            farewell: Some(farewell),
        };
        family.keep_log_of(stderr);
        Ok((family, pipes))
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
    pub(super) fn members(&self) -> Vec<Process> {
        self.warden.descendants()
    }

    pub(super) fn stopwatch(&self) -> Stopwatch {
        Stopwatch::start(self.warden)
    }

    /// How a process ended. It is known for the command, and for any process that outlived its parent.
    pub(super) fn status_of(&self, pid: i32) -> Option<ExitStatus> {
        self.facts.borrow().statuses.get(&pid).copied()
    }

    pub(super) async fn command_exited(&self) {
        self.until(|facts| facts.statuses.contains_key(&self.command))
            .await;
    }

    pub(super) async fn emptied(&self) {
        self.until(|facts| facts.empty).await;
    }

    /// Fails if someone has killed the warden, after which nothing that it said is complete.
    pub(super) fn still_watched(&self) -> io::Result<()> {
        match self.facts.has_changed() {
            Err(_) if !self.facts.borrow().empty => Err(io::Error::other(
                "the process that watched them was killed, so some may be left",
            )),
            _ => Ok(()),
        }
    }

    async fn until(&self, holds: impl Fn(&Facts) -> bool) {
        let _ = self.facts.clone().wait_for(holds).await;
    }

    /// Ends every process, once `farewell` has run.
    pub(super) fn end_after(&mut self, farewell: BoxFuture<'static, ()>) {
        if let Some(sender) = self.farewell.take() {
            let _ = sender.send(farewell);
        }
    }
}

async fn supervise(
    mut warden: Child,
    control: UnixStream,
    facts: watch::Sender<Facts>,
    parting: oneshot::Receiver<BoxFuture<'static, ()>>,
    _place: OwnedSemaphorePermit,
) {
    let (news, mut orders) = control.into_split();
    let listen = async {
        let mut lines = BufReader::new(news).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            if let Some(news) = News::parse(&line) {
                facts.send_modify(|facts| facts.learn(news));
            }
        }
    };
    let dismiss = async {
        if let Ok(farewell) = parting.await {
            farewell.await;
        }
        let _ = orders.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        () = listen => {}
        () = dismiss => {}
    }
    let _ = warden.wait().await;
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
