//! Signals, exit codes and child processes, on the real example server. Each step waits for an event, never for a time.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use lastorders_mcp::wire::{Message, code};
use lastorders_mcp::{ClientError, Era, Event, Server, Timing, Tool, ToolResult};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::kit::*;

/// Only so that a hang fails.
const PATIENCE: Duration = Duration::from_secs(120);

/// A plain `cargo test` has built the example; one with a filter has not.
static EXAMPLE: LazyLock<PathBuf> = LazyLock::new(|| {
    let profile = std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    let example = profile.join("examples/server");
    let modified = |path: &Path| {
        path.metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    };
    let listed = std::fs::read_to_string(example.with_extension("d")).unwrap_or_default();
    let mut sources = listed.split_whitespace().skip(1).peekable();
    if sources.peek().is_none()
        || sources.any(|source| modified(source.as_ref()) > modified(&example))
    {
        let mut build = std::process::Command::new(env!("CARGO"));
        build.args([
            "build",
            "--quiet",
            "--features",
            "http",
            "--example",
            "server",
        ]);
        assert!(
            build
                .args(profile.ends_with("release").then_some("--release"))
                .status()
                .unwrap()
                .success()
        );
    }
    example
});

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

fn exists(id: u32) -> bool {
    test_kill_process(pid(id)).is_ok()
}

fn spawned(result: &Value) -> u32 {
    text(result).rsplit(' ').next().unwrap().parse().unwrap()
}

struct Example {
    child: Child,
    input: Option<ChildStdin>,
    output: Option<BufReader<ChildStdout>>,
    log: BufReader<ChildStderr>,
    scratch: TempDir,
}

impl Example {
    fn start(arguments: &[&str]) -> Self {
        let scratch = TempDir::new().unwrap();
        let mut command = Command::new(&*EXAMPLE);
        command
            .args(arguments)
            .arg("--cleanup-file")
            .arg(scratch.path().join("cleanup"));
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped.kill_on_drop(true).spawn().unwrap();
        Self {
            input: child.stdin.take(),
            output: child.stdout.take().map(BufReader::new),
            log: BufReader::new(child.stderr.take().unwrap()),
            child,
            scratch,
        }
    }

    async fn send(&mut self, message: Message) {
        self.input
            .as_mut()
            .unwrap()
            .write_all(&message.to_line())
            .await
            .unwrap();
    }

    async fn next(&mut self) -> Message {
        let mut line = String::new();
        self.output
            .as_mut()
            .unwrap()
            .read_line(&mut line)
            .await
            .unwrap();
        Message::parse(line.as_bytes()).unwrap()
    }

    fn signal(&self, signal: Signal) {
        kill_process(pid(self.child.id().unwrap()), signal).unwrap();
    }

    async fn exits_cleanly(&mut self) {
        let status = tokio::time::timeout(PATIENCE, self.child.wait())
            .await
            .expect("an exit")
            .unwrap();
        assert_eq!(status.code(), Some(0));
        // The server's children share its stderr, so the end of that shows that they are gone too.
        tokio::time::timeout(PATIENCE, self.log.read_to_end(&mut Vec::new()))
            .await
            .expect("no orphan")
            .unwrap();
        assert_eq!(
            std::fs::read_to_string(self.scratch.path().join("cleanup")).unwrap(),
            "cleaned up\n"
        );
    }
}

/// Stops a server that has a timer, a child and a call in flight.
async fn stops_on(end: fn(&mut Example)) {
    let mut example = Example::start(&[]);
    example.send(call(Era::Modern, 1, "timer", 0)).await;
    result(example.next().await);
    example.send(call(Era::Modern, 2, "spawn", 0)).await;
    let child = spawned(&result(example.next().await));
    example.send(call(Era::Modern, 3, "slow", 0)).await;
    assert_eq!(
        example.next().await.method(),
        Some("notifications/progress")
    );
    assert!(exists(child));

    end(&mut example);
    example.exits_cleanly().await;

    if let Some(mut output) = example.output {
        let mut rest = String::new();
        output.read_to_string(&mut rest).await.unwrap();
        let replies = rest
            .lines()
            .filter(|line| Message::parse(line.as_bytes()).unwrap().id() == Some(&3.into()));
        assert_eq!(replies.count(), 1);
    }
}

#[tokio::test]
async fn eof_stops_it() {
    stops_on(|example| example.input = None).await;
}

#[tokio::test]
async fn a_closed_stdout_stops_it() {
    stops_on(|example| example.output = None).await;
}

#[tokio::test]
async fn sigterm_stops_it_with_stdin_open() {
    stops_on(|example| example.signal(Signal::TERM)).await;
}

#[tokio::test]
async fn sigint_stops_it_with_stdin_open() {
    stops_on(|example| example.signal(Signal::INT)).await;
}

#[tokio::test]
async fn every_cause_at_once_cleans_up_once() {
    stops_on(|example| {
        [Signal::TERM, Signal::INT, Signal::TERM]
            .into_iter()
            .for_each(|signal| example.signal(signal));
        (example.input, example.output) = (None, None);
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_closed_stdout_is_seen_with_nothing_to_write() {
    let mut example = Example::start(&[]);
    example.output = None;
    example.exits_cleanly().await;
}

#[tokio::test]
async fn a_full_stdout_does_not_keep_it_alive() {
    let mut example = Example::start(&[]);
    example
        .send(me().call_tool(
            Era::Modern,
            1,
            "greet",
            json!({ "name": "x".repeat(1 << 20) }),
        ))
        .await;
    example.output.as_mut().unwrap().read_u8().await.unwrap();
    example.signal(Signal::TERM);
    example.exits_cleanly().await;
}

#[tokio::test]
async fn requests_in_the_same_write_as_eof_are_answered() {
    let mut example = Example::start(&[]);
    let burst = [
        me().initialize(1),
        Message::initialized(),
        call(Era::Legacy, 2, "greet", 0),
    ];
    let bytes: Vec<_> = burst.iter().flat_map(Message::to_line).collect();
    example
        .input
        .take()
        .unwrap()
        .write_all(&bytes)
        .await
        .unwrap();
    example.exits_cleanly().await;
    for id in [1, 2] {
        assert_eq!(example.next().await.id(), Some(&id.into()));
    }
}

#[tokio::test]
async fn on_http_sigterm_ends_streams_and_lets_calls_finish() {
    let mut example = Example::start(&["--http", "0"]);
    let mut banner = String::new();
    example.log.read_line(&mut banner).await.unwrap();
    let url = banner.trim().strip_prefix("listening on ").unwrap();
    assert!(url.starts_with("http://127.0.0.1:"));

    let modern = builder().connect_url(url).await.unwrap();
    let legacy = builder().era(Era::Legacy).connect_url(url).await.unwrap();
    assert!(exists(spawned(
        &legacy.call_tool("spawn", Value::Null).await.unwrap()
    )));
    let mut open = vec![modern.listen(json!({})).await.unwrap()];
    for client in [&modern, &legacy] {
        open.push(
            client
                .start("tools/call", json!({ "name": "slow" }))
                .await
                .unwrap(),
        );
    }
    for call in &mut open {
        assert!(matches!(call.next().await, Ok(Event::Notification { .. })));
    }
    example.signal(Signal::TERM);
    for call in open {
        call.result().await.unwrap();
    }
    example.exits_cleanly().await;
}

#[tokio::test]
async fn a_cut_off_handler_has_time_to_end_its_child() {
    let mut timing = Timing::STDIO;
    (timing.drain, timing.grace) = (Duration::ZERO, PATIENCE);
    let log = Log::default();
    let seen = log.clone();
    let server = Server::new("s", "1")
        .timing(timing)
        .tool(Tool::new("cat", ""), move |context| {
            let log = seen.clone();
            async move {
                let mut child = Command::new("cat")
                    .stdin(Stdio::piped())
                    .kill_on_drop(true)
                    .spawn()
                    .unwrap();
                context.progress(1.0, None, None);
                let reason = context.cancel_requested().await;
                // Waiting closes its input, which is how `cat` is asked to finish.
                log.note(format!("{reason:?}, {}", child.wait().await.unwrap()));
                Ok(ToolResult::text("too late"))
            }
        });
    let (running, mut peer) = Lines::open(server, Era::Modern).await;
    peer.ask(call(Era::Modern, 1, "cat", 0)).await;
    assert!(running.stop().await.report.is_clean());
    assert_eq!(log.take(), ["Shutdown, exit status: 0"]);
    assert_eq!(error_code(peer.next().await.unwrap()), code::CUT_OFF);
}

#[tokio::test]
async fn the_client_lets_its_server_clean_up() {
    let scratch = TempDir::new().unwrap();
    let mut command = Command::new(&*EXAMPLE);
    command
        .arg("--cleanup-file")
        .arg(scratch.path().join("cleanup"));
    let client = builder()
        .close_timeout(PATIENCE)
        .connect_command(command)
        .await
        .unwrap();

    client.close().await.unwrap();
    assert!(scratch.path().join("cleanup").exists());
}

#[tokio::test]
async fn the_client_kills_a_server_that_ignores_eof_and_sigterm_and_its_children() {
    let script = r#"trap '' TERM; read -r _
        echo '{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":["2026-07-28"],"pid":'$$'}}'
        sleep 600 & wait"#;
    // Both processes hold this pipe, so its end shows that both are gone.
    let (mut held, holder) = std::io::pipe().unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", script]).stderr(holder);
    let client = builder()
        .close_timeout(ms(80))
        .connect_command(command)
        .await
        .unwrap();
    client.close().await.unwrap();
    assert!(!exists(
        client.description()["pid"]
            .as_u64()
            .unwrap()
            .try_into()
            .unwrap()
    ));
    let began = std::time::Instant::now();
    std::io::copy(&mut held, &mut std::io::sink()).unwrap();
    assert!(began.elapsed() < PATIENCE);
}

#[tokio::test]
async fn a_server_that_cannot_start_or_dies_is_named() {
    let missing = builder()
        .connect_command(Command::new("./no-such-server"))
        .await
        .unwrap_err();
    assert!(matches!(&missing, ClientError::Transport(cause) if cause.contains("no-such-server")));
    let mut dying = Command::new("sh");
    dying.args(["-c", "exit 3"]);
    assert!(matches!(
        builder().connect_command(dying).await,
        Err(ClientError::Undetermined(_))
    ));
}
