//! One running copy of the server, and the peer that talks to it.

use std::cell::Cell;
use std::process::ExitStatus;
use std::time::Duration;

use lastorders_sim_mcp::ledger::{Entry, Fate, Fault};
use lastorders_sim_mcp::peer::{Exchange, Peer};
use lastorders_sim_mcp::wire::Era;
use serde_json::{Value, json};

use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};

use super::context::Context;
use super::process::{OpenFile, Process, ProcessTree};
use super::socket::{connect, ensure_free, http_peer};
use crate::error::Error;
use crate::text::{ending, excerpt, seconds};

const POLL: Duration = Duration::from_millis(20);
/// How long a server gets to see its client disconnect, once its trial is over.
const DISCONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// More bytes than an idle wrapper reads.
const PADDING: usize = 512;

pub(super) struct Server<'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) tree: ProcessTree,
    pub(super) peer: Peer,
    /// The processes that serve, as opposed to their wrappers and their children. Empty until [`Server::identify`].
    pub(super) serving: Vec<Process>,
    /// How it ended, where a wrapper might have told otherwise.
    pub(super) true_status: Cell<Option<ExitStatus>>,
    earlier_peers: Vec<Peer>,
    pipes: [OpenFile; 2],
    /// Some HTTP servers also stop on EOF, so their stdin stays open.
    _idle_stdin: Option<pipe::Sender>,
}

impl<'a> Server<'a> {
    /// Starts the command, and on HTTP waits for it to listen. Nothing is sent.
    pub(super) async fn start(
        context: &'a Context<'a>,
        era: Era,
        alone: bool,
    ) -> Result<Self, Error> {
        let slot = context.slot(alone).await;
        let url = context.options.url.as_ref();
        if let Some(url) = url {
            ensure_free(url).await?;
        }
        let (tree, pipes) = ProcessTree::start(&context.options.command, slot).await?;
        let files = [
            OpenFile::of_pipe(&pipes.stdin)?,
            OpenFile::of_pipe(&pipes.stdout)?,
        ];
        let (peer, _idle_stdin) = match url {
            None => (Peer::stdio(pipes.stdout, pipes.stdin, era), None),
            Some(url) => {
                tree.keep_log_of(pipes.stdout);
                (http_peer(url, era), Some(pipes.stdin))
            }
        };
        let server = Self {
            context,
            tree,
            peer,
            serving: Vec::new(),
            true_status: Cell::new(None),
            earlier_peers: Vec::new(),
            pipes: files,
            _idle_stdin,
        };
        if let Some(url) = url {
            let listening = async {
                while connect(url.clone()).await.is_err() {
                    sleep(POLL).await;
                }
            };
            if server.wait(listening).await?.is_none() {
                let hint = "see that the command serves the host and port of --url, or raise --reply-timeout";
                return Err(server
                    .gave_up(format!("listened on port {}", url.port), hint)
                    .await);
            }
        }
        Ok(server)
    }

    /// Opens the connection, and gives the result of the greeting.
    pub(super) async fn open(&self) -> Result<Value, Error> {
        let greeting = if self.peer.era() == Era::Legacy {
            "initialize"
        } else {
            "server/discover"
        };
        match self.wait(self.peer.open()).await? {
            Some(Ok(result)) => Ok(result),
            Some(Err(entry)) if entry.reply.is_some() || entry.status.is_some() => {
                Err(Error::Refused(format!("{greeting} got {entry}")))
            }
            Some(Err(entry)) => Err(self.unanswered(&entry).await),
            None => Err(self.never_answered(greeting).await),
        }
    }

    /// Makes [`Server::peer`] a new HTTP client, which has yet to open its connection.
    pub(super) fn change_client(&mut self) {
        if let Some(url) = &self.context.options.url {
            let fresh = http_peer(url, self.peer.era());
            self.earlier_peers
                .push(std::mem::replace(&mut self.peer, fresh));
        }
    }

    /// Finds the processes that serve, since a signal to a wrapper such as `npx` or `sh -c` may never reach them.
    ///
    /// They hold the listening socket, or else they read the `harmless` request that this sends. Merely holding stdin proves
    /// nothing, as wrappers and children share it.
    pub(super) async fn identify(&mut self, harmless: &str) -> Result<(), Error> {
        let files = self
            .context
            .options
            .url
            .as_ref()
            .map(|url| OpenFile::listening_on(url.port));
        let files = files.as_deref().unwrap_or(&self.pipes);
        let processes = self.tree.processes();
        let holders: Vec<_> = processes
            .iter()
            .filter(|process| process.holds(files))
            .map(|&process| (process, process.bytes_read()))
            .collect();
        let weigh = holders.len() > 1 && !self.peer.is_http();
        let params = if weigh {
            json!({ "_meta": { "padding": " ".repeat(PADDING) } })
        } else {
            Value::Null
        };
        self.answer(&self.peer.send(self.peer.request(harmless, params)))
            .await?;

        let has_read = |(process, before): &&(Process, Option<u64>)| {
            before.is_some_and(|before| process.bytes_read() >= Some(before + PADDING as u64))
        };
        let readers: Vec<_> = holders
            .iter()
            .filter(|holder| !weigh || has_read(holder))
            .map(|(process, _)| *process)
            .collect();
        let is_topmost =
            |process: &Process| !ancestors(*process).any(|ancestor| readers.contains(&ancestor));
        self.serving = readers.iter().copied().filter(is_topmost).collect();
        if holders.is_empty() {
            // Something else holds the socket, as with a container.
            self.serving.extend(processes.first());
        } else if readers.is_empty() {
            self.serving
                .extend(holders.iter().map(|(process, _)| process));
        }
        self.context
            .may_detach
            .set(self.tree.status_of(self.tree.command).is_some());
        Ok(())
    }

    /// The living processes between the subreaper and those that serve.
    pub(super) fn wrappers(&self) -> Vec<Process> {
        let mut processes = self.tree.processes();
        processes.retain(|candidate| {
            self.serving
                .iter()
                .any(|&process| ancestors(process).any(|ancestor| ancestor == *candidate))
        });
        processes
    }

    pub(super) async fn stopped_serving(&self) {
        while self.serving.iter().any(|process| process.is_alive()) {
            sleep(POLL).await;
        }
    }

    /// Waits until the server and its wrappers have exited. Its stdout says nothing of this, since an orphan may hold it.
    pub(super) async fn exited(&self) {
        self.tree.command_exited().await;
        self.stopped_serving().await;
        if self.serving.is_empty()
            && self.context.may_detach.get()
            && self.status().is_some_and(|status| status.success())
        {
            self.tree.emptied().await;
        }
    }

    /// The exit status of the server, or else that of its wrapper.
    pub(super) fn status(&self) -> Option<ExitStatus> {
        let pids = self
            .serving
            .iter()
            .map(|process| process.pid)
            .chain([self.tree.command]);
        self.true_status
            .get()
            .into_iter()
            .chain(pids.filter_map(|pid| self.tree.status_of(pid)))
            .next()
    }

    pub(super) fn has_exited(&self) -> bool {
        futures_util::FutureExt::now_or_never(tokio::task::unconstrained(self.exited())).is_some()
    }

    /// After an exit, lets the peer read what was written before it.
    pub(super) async fn drain(&self) {
        // In steps, so that a frozen checker gets its turn to read before it gives up.
        for _ in 0..10 {
            if timeout(POLL, self.peer.output_ended()).await.is_ok() {
                return;
            }
        }
    }

    /// Runs `work` for at most `limit` of the server's own time, and no longer than the server lives.
    pub(super) async fn wait_at_most<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<Option<T>, Error> {
        let unless_exited = async {
            tokio::select! {
                biased;
                done = work => Some(done),
                () = async { self.exited().await; self.drain().await } => None,
            }
        };
        let done = self
            .tree
            .stopwatch()
            .until(limit, unless_exited)
            .await
            .flatten();
        self.ensure_under_control()?;
        Ok(done)
    }

    /// The same, for as long as a reply may take.
    pub(super) async fn wait<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>, Error> {
        self.wait_at_most(self.context.options.reply_timeout, work)
            .await
    }

    /// Lets the server run for `time`.
    pub(super) async fn pause(&self, time: Duration) -> Result<(), Error> {
        self.wait_at_most(time, std::future::pending::<()>())
            .await
            .map(drop)
    }

    /// Lets a server that has just answered finish what it was doing, such as installing its signal handlers.
    pub(super) async fn settle(&self) -> Result<(), Error> {
        self.pause(Duration::from_millis(100)).await
    }

    /// Waits for a reply or an HTTP refusal, without which the trial cannot go on.
    pub(super) async fn answer(&self, exchange: &Exchange) -> Result<Entry, Error> {
        self.wait(exchange.settled()).await?;
        let entry = exchange.entry();
        match entry.fate() {
            Fate::Answered | Fate::Refused(_) => Ok(entry),
            _ => Err(self.unanswered(&entry).await),
        }
    }

    /// Fails if the server floods its output, or has slipped out of control.
    pub(super) fn ensure_under_control(&self) -> Result<(), Error> {
        self.tree.still_watched()?;
        match self.peer.ledger().flood() {
            Some(limit) => Err(Error::Flood {
                stream: if self.peer.is_http() {
                    "responses"
                } else {
                    "stdout"
                },
                limit: limit.to_owned(),
            }),
            None => Ok(()),
        }
    }

    /// The first thing on stdout that was not a message.
    pub(super) fn stray_output(&self) -> Option<String> {
        self.peer
            .ledger()
            .faults()
            .iter()
            .find_map(|fault| match fault {
                Fault::Stray(text) if !self.peer.is_http() => Some(text.clone()),
                _ => None,
            })
    }

    pub(super) async fn unanswered(&self, entry: &Entry) -> Error {
        if entry.ended.is_none() {
            return self.never_answered(&entry.method).await;
        }
        // A closed stream is most often the first sign of an exit.
        let _ = self.pause(Duration::from_secs(1)).await;
        match self.has_exited() {
            true => self.never_answered(&entry.method).await,
            false => Error::Dropped(format!("{} got {entry}{}", entry.method, self.output())),
        }
    }

    async fn never_answered(&self, method: &str) -> Error {
        let hint = match self.peer.is_http() {
            true => "if it is only slow, raise --reply-timeout",
            false => {
                "it must write one JSON-RPC message to a line and flush it; if it serves HTTP give --url, and if it is only slow raise --reply-timeout"
            }
        };
        self.gave_up(format!("answered {method}"), hint).await
    }

    /// The error for a wait that came to nothing.
    pub(super) async fn gave_up(&self, awaited: String, hint: &'static str) -> Error {
        // Its last words may still be in the pipe.
        sleep(POLL).await;
        let output = self.output();
        match self.status().filter(|_| self.has_exited()) {
            Some(status) => Error::Exited {
                ending: ending(status),
                awaited,
                output,
            },
            None => Error::Silent {
                awaited,
                waited: seconds(self.context.options.reply_timeout),
                hint,
                output,
            },
        }
    }

    /// What the server has printed, for an error message.
    fn output(&self) -> String {
        const LINES: usize = 12;
        let mut output = String::new();
        if let Some(text) = self.stray_output() {
            output += &format!(
                "\n  its stdout holds text that is not JSON-RPC, such as a banner: {text:?}"
            );
        }
        let log = self.tree.log();
        if !log.is_empty() {
            output += "\n  its log ends:";
        }
        output.extend(
            log[log.len().saturating_sub(LINES)..]
                .iter()
                .map(|line| format!("\n    {}", excerpt(line))),
        );
        output
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        if let Some(text) = self.stray_output() {
            self.context.note("stray", format!("the server prints to stdout, which is for JSON-RPC alone; send banners and logs to stderr: {text:?}"));
        }
        let mut peers = std::mem::take(&mut self.earlier_peers);
        peers.push(self.peer.clone());
        let running = !self.has_exited();
        self.tree.end_after(Box::pin(async move {
            if running {
                let _ = timeout(
                    DISCONNECT_TIMEOUT,
                    futures_util::future::join_all(peers.iter().map(disconnect)),
                )
                .await;
            }
        }));
    }
}

/// Leaves as a client should: a session may be stored outside the process, and EOF lets a server release its locks.
async fn disconnect(peer: &Peer) {
    if !peer.is_http() {
        peer.close_input();
        return std::future::pending().await;
    }
    if !peer
        .ledger()
        .entries()
        .iter()
        .any(|entry| entry.method == "DELETE" && entry.status.is_some())
        && let Some(delete) = peer.delete()
    {
        delete.ended().await;
    }
}

fn ancestors(process: Process) -> impl Iterator<Item = Process> {
    std::iter::successors(process.parent(), |process| process.parent())
}
