//! The example server of `lastorders-mcp` as a real executable, with its child process.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use field_kit::{Fallible, caught, clean, lab, ms, secs};
use lastorders::{Kind, Lab, Sim};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe::{Receiver, Sender};

const SERVER: &str = env!("CARGO_BIN_EXE_mcp-example");
const ALL_ANSWERED: &str = "every call was answered";
const EXITED: &str = "the server exited";

fn requests() -> [Value; 4] {
    let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "field", "version": "1" } });
    let call = |id: u64, name: &str| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": name, "_meta": { "progressToken": id } } });
    [
        json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }),
        call(1, "timer"),
        call(2, "spawn"),
        call(3, "slow"),
    ]
}

/// The flag that this returns says that the server has answered. Before that, a signal may kill it.
fn expect_one_cleanup(sim: &Sim, command: &mut Command) -> Arc<AtomicBool> {
    command.args(["--cleanup-file", "cleanups"]);
    let has_answered = Arc::new(AtomicBool::new(false));
    let is_due = has_answered.clone();
    sim.at_end(move || {
        let cleanups = std::fs::read_to_string("cleanups").unwrap_or_default();
        let allowed = usize::from(is_due.load(SeqCst))..=1;
        assert!(allowed.contains(&cleanups.lines().count()), "{cleanups:?}");
    });
    has_answered
}

async fn over_stdio(sim: Sim, mut command: Command, ends_with_eof: bool) -> Fallible {
    let has_answered = expect_one_cleanup(&sim, &mut command);
    let ((its_input, input), (output, its_output)) = (std::io::pipe()?, std::io::pipe()?);
    command.stdin(its_input).stdout(its_output);
    sim.program("server", command);
    let mut input = Sender::from_owned_fd(input.into())?;
    let mut lines = BufReader::new(Receiver::from_owned_fd(output.into())?).lines();
    // A call is owed a reply once it has shown progress, or if only the end of the input follows it.
    let (mut owed, mut answered) = (BTreeSet::new(), BTreeSet::new());
    let mut sent = BTreeSet::new();
    let write = async {
        let calls = async {
            for (id, request) in (0..).zip(requests()) {
                let line = format!("{request}\n");
                if input.write_all(line.as_bytes()).await.is_ok() && ends_with_eof {
                    sent.insert(id);
                }
                tokio::time::sleep(ms(20)).await;
            }
            std::future::pending::<()>().await;
        };
        if ends_with_eof {
            sim.interrupt("EOF", calls).await;
        } else {
            calls.await;
        }
        drop(input);
        tokio::time::sleep(secs(60)).await;
    };
    let read = async {
        while let Some(line) = lines.next_line().await? {
            let message: Value = serde_json::from_str(&line)?;
            has_answered.store(true, SeqCst);
            owed.extend(message["params"]["progressToken"].as_u64());
            if let Some(id) = message["id"].as_u64() {
                assert!(answered.insert(id), "a second reply: {line}");
            }
        }
        Fallible::Ok(())
    };
    tokio::select! {
        () = write => panic!("the server ignores EOF"),
        result = read => result?,
    }
    sim.reached(EXITED);
    assert!((&owed | &sent).is_subset(&answered), "a reply is lost");
    if answered.len() == requests().len() {
        sim.reached(ALL_ANSWERED);
    }
    Ok(())
}

async fn over_http(sim: Sim) {
    let mut command = Command::new(SERVER);
    let has_answered = expect_one_cleanup(&sim, command.args(["--http", "8080"]));
    sim.program("server", command);
    sim.clone().client("client", async move {
        tokio::time::sleep(ms(20)).await;
        let (http, mut session) = (reqwest::Client::new(), None);
        for request in requests() {
            let mut post = http
                .post("http://127.0.0.1:8080/mcp")
                .header("accept", "application/json, text/event-stream")
                .header("content-type", "application/json")
                .body(request.to_string());
            if let Some(session) = &session {
                post = post.header::<_, &http::HeaderValue>("mcp-session-id", session);
            }
            let response = post.send().await?.error_for_status()?;
            has_answered.store(true, SeqCst);
            session = session.or(response.headers().get("mcp-session-id").cloned());
            let reply = sim.promise("the reply to an accepted call");
            let text = response.text().await?;
            if text.contains(&format!("\"id\":{}", request["id"])) {
                reply.keep();
            }
        }
        sim.reached(ALL_ANSWERED);
        Fallible::Ok(())
    });
}

fn searching() -> Lab {
    lab().runs(2_000).must_reach(ALL_ANSWERED)
}

fn twin(fault: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mcp-twin"));
    command.arg(fault);
    command
}

#[test]
fn eof_at_every_step() {
    clean(searching().stop_after(EXITED), |sim| {
        over_stdio(sim, Command::new(SERVER), true)
    });
}

#[test]
fn a_signal_at_every_step_over_stdio() {
    clean(searching(), |sim| {
        over_stdio(sim, Command::new(SERVER), false)
    });
}

#[test]
fn a_signal_at_every_step_over_http() {
    clean(searching(), over_http);
}

#[test]
fn a_twin_that_ignores_eof() {
    caught(
        lab().runs(50).stop_after(EXITED),
        &[(Kind::Panic, "the server ignores EOF")],
        |sim| over_stdio(sim, twin("ignores-eof"), true),
    );
}

#[test]
fn a_twin_that_orphans_a_child() {
    caught(lab().runs(50), &[(Kind::Leak, "sleep 1000")], |sim| {
        over_stdio(sim, twin("orphans-a-child"), false)
    });
}
