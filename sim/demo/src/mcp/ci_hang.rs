//! A test that hangs only on a slow machine.
//!
//! It starts a tool that runs until it is cancelled, expects a task, and cancels that. If discovery takes over 5 s, a hasty client
//! falls back to the legacy era without a word. That era has no tasks, so the tool runs inline and the test never gets its id.

use std::error::Error;
use std::future::pending;
use std::time::Duration;

use lastorders::{Lab, Pipe, Profile, Sim};
use lastorders_mcp::wire::{Identity, Message};
use lastorders_mcp::{ClientBuilder, Era, Server, Tool, ToolResult};
use lastorders_sim_mcp::peer::Peer;
use serde_json::{Value, json};
use tokio::time::timeout;

const HASTY_TIMER: Duration = Duration::from_secs(5);
const SLOW_DISCOVERY: &str = "discovery takes over 5 s";

type Failure = Box<dyn Error + Send + Sync>;

/// How the test finds the server's era.
#[derive(Clone, Copy, Debug)]
pub enum Probe {
    /// It takes 5 s of silence to mean legacy.
    Hasty,
    /// It uses the client of `lastorders-mcp`.
    Ours,
}

/// The test has the 7 minutes of a CI watchdog.
pub fn settings(lab: Lab, profile: Profile) -> Lab {
    let lab = lab
        .profile(profile)
        .stop_within(Duration::from_secs(7 * 60));
    if profile == Profile::Ci {
        lab.must_reach(SLOW_DISCOVERY)
    } else {
        lab
    }
}

/// Both nodes must return, and neither heeds the stop: the test ends the server by closing its input.
pub async fn scenario(sim: Sim, probe: Probe) {
    let (near, far) = sim.pipe(4096);
    let own = sim.clone();
    sim.server("test", |_| async move {
        match probe {
            Probe::Hasty => hasty_test(own, near).await,
            Probe::Ours => patient_test(own, near).await,
        }
    });
    let server =
        Server::new("ours", "1").tool(Tool::new("wait", "Runs until it is cancelled"), |context| {
            context.task_or_inline(|context| async move {
                Ok(ToolResult::text(
                    context.cancel_requested().await.to_string(),
                ))
            })
        });
    sim.server("server", |_| async {
        server.serve(far, pending()).await;
    });
}

async fn hasty_test(sim: Sim, pipe: Pipe) -> Result<(), Failure> {
    // The peer's own tasks are not what is being judged.
    let (made, peer) = tokio::sync::oneshot::channel();
    sim.client("transport", async {
        made.send(Peer::over(pipe, Era::Modern)).map_err(drop)
    });
    let mut peer = peer.await?;
    if timeout(HASTY_TIMER, peer.open()).await.is_err() {
        sim.reached(SLOW_DISCOVERY);
        sim.note("gives up on server/discover, and falls back");
        peer = peer.speaking(Era::Legacy);
        peer.open().await.map_err(|entry| entry.to_string())?;
    }
    let me = Identity::new("test", "1").with_tasks();
    let ask = async |method, params| -> Result<Value, Failure> {
        let request: Message = me.request(peer.era(), peer.next_id(), method, params);
        let (outcome, _) = peer.send(request).settled().await.reply.ok_or("no reply")?;
        Ok(outcome?)
    };
    let task = ask("tools/call", json!({ "name": "wait" })).await?;
    ask("tasks/cancel", json!({ "taskId": task["taskId"] })).await?;
    Ok(())
}

async fn patient_test(sim: Sim, pipe: Pipe) -> Result<(), Failure> {
    let began = sim.elapsed();
    let client = ClientBuilder::new("test", "1")
        .with_tasks()
        .connect(pipe)
        .await?;
    if sim.elapsed() - began > HASTY_TIMER {
        sim.reached(SLOW_DISCOVERY);
    }
    let task = client
        .request("tools/call", json!({ "name": "wait" }))
        .await?;
    client
        .request("tasks/cancel", json!({ "taskId": task["taskId"] }))
        .await?;
    Ok(client.close().await?)
}
