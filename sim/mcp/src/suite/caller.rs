//! A well-behaved client, which greets the server and calls its tools.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders_mcp::wire::{Era, Identity, MODERN_VERSION, code};
use proptest::prelude::*;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep};

use super::rig::{Rig, Running, lock};
use crate::ledger::{Entry, Fate};
use crate::peer::{Exchange, Peer, identity};

const STOP_DURING_CALL: &str = "the stop lands during a call";
pub(super) const INSTANT_TOOLS: &str =
    "no tool takes any time, so nothing can happen during a call";

/// One call of a workload.
#[derive(Clone, Debug)]
struct Step {
    tool: usize,
    after_ms: u64,
    /// It declares tasks and elicitation, so that the server may leave work behind.
    capable: bool,
    /// How long it takes to answer a request for input, if it ever does.
    answer_ms: Option<u64>,
}

fn step(tools: usize) -> impl Strategy<Value = Step> {
    let pause = || prop_oneof![Just(0), 0..300_u64];
    (
        0..tools,
        pause(),
        prop::bool::weighted(0.75),
        prop::option::of(pause()),
    )
        .prop_map(|(tool, after_ms, capable, answer_ms)| Step {
            tool,
            after_ms,
            capable,
            answer_ms,
        })
}

/// Greets the server in the peer's own era. False if the server does not speak it, or has gone.
pub(super) async fn is_greeted(peer: &Peer) -> bool {
    let offers_modern = |result: &Value| {
        let versions = result["supportedVersions"].as_array();
        versions.is_some_and(|versions| versions.contains(&json!(MODERN_VERSION)))
    };
    let greeted = peer.open().await;
    greeted.is_ok_and(|result| peer.era() == Era::Legacy || offers_modern(&result))
}

#[derive(Clone)]
pub(super) struct Caller {
    rig: Rig,
    pub(super) peer: Peer,
    calls: Arc<Mutex<Vec<(usize, Exchange)>>>,
}

impl Caller {
    /// Tries `era`, and then the other.
    pub(super) async fn greet(rig: &Rig, server: &Running, era: Era) -> Option<Self> {
        let mut peer = server.peer(era);
        if !is_greeted(&peer).await {
            peer = peer.speaking(if era == Era::Modern {
                Era::Legacy
            } else {
                Era::Modern
            });
            if rig.subject.only.is_some() || !is_greeted(&peer).await {
                return None;
            }
        }
        Some(Self::new(rig, peer))
    }

    /// `peer` has been greeted.
    pub(super) fn new(rig: &Rig, peer: Peer) -> Self {
        let caller = Self {
            rig: rig.clone(),
            peer,
            calls: Arc::default(),
        };
        let judge = caller.clone();
        rig.sim.at_end(move || judge.expect_known_tools());
        caller
    }

    /// A misspelt tool would make every scenario pass.
    fn expect_known_tools(&self) {
        for (tool, call) in lock(&self.calls).iter() {
            let call = call.entry();
            let is_unknown = matches!(call.outcome(), Some(Err(error)) if matches!(error.code, code::INVALID_PARAMS | code::METHOD_NOT_FOUND));
            let name = &self.rig.subject.tools[*tool].0;
            self.rig.expect(
                !is_unknown,
                "the server takes the tool's name and arguments",
                format_args!("{name:?} got {call}"),
            );
        }
    }

    /// Calls one of the tools, as a client with no capabilities.
    #[track_caller]
    pub(super) fn call_any(&self) -> Exchange {
        let tool = self.rig.sim.draw(0..self.rig.subject.tools.len());
        self.call(tool, &identity())
    }

    fn call(&self, tool: usize, identity: &Identity) -> Exchange {
        let (name, arguments) = &self.rig.subject.tools[tool];
        let request = identity.call_tool(
            self.peer.era(),
            self.peer.next_id(),
            name,
            arguments.clone(),
        );
        let call = self.peer.send(request);
        lock(&self.calls).push((tool, call.clone()));
        call
    }

    /// Starts a few calls, which go on in the background.
    pub(super) fn start_workload(&self) {
        let steps = prop::collection::vec(step(self.rig.subject.tools.len()), 1..4);
        for step in self.rig.sim.draw(steps) {
            tokio::spawn(self.clone().take(step));
        }
    }

    async fn take(self, step: Step) -> Option<()> {
        let identity = match step.capable {
            true => identity().with_tasks().capability("elicitation", json!({})),
            false => identity(),
        };
        pause(step.after_ms).await;
        let (asked, _) = self.call(step.tool, &identity).settled().await.reply?;
        let asked = asked
            .ok()
            .filter(|result| result["resultType"] == "input_required")?;
        pause(step.answer_ms?).await;
        let keys = asked["inputRequests"].as_object()?.keys();
        let answers: Map<_, _> = keys
            .map(|key| (key.clone(), json!({ "action": "decline" })))
            .collect();
        let (name, arguments) = &self.rig.subject.tools[step.tool];
        let mut params = json!({ "name": name, "arguments": arguments, "inputResponses": answers });
        if let Some(state) = asked.get("requestState") {
            params["requestState"] = state.clone();
        }
        self.peer
            .send(identity.request(Era::Modern, self.peer.next_id(), "tools/call", params));
        Some(())
    }

    pub(super) fn calls(&self) -> Vec<Entry> {
        lock(&self.calls)
            .iter()
            .map(|(_, call)| call.entry())
            .collect()
    }

    /// Whether a call that was sent at an earlier instant is unanswered.
    pub(super) fn is_mid_call(&self) -> bool {
        let is_running = |call: &Entry| call.fate() == Fate::Pending && call.sent < Instant::now();
        self.calls().iter().any(is_running)
    }

    /// Waits for the stop, and requires that in some run it lands during a call.
    pub(super) async fn await_stop_during_call(&self) {
        self.rig.sim.stop().await;
        let now = Instant::now();
        let earlier: Vec<_> = self
            .calls()
            .into_iter()
            .filter(|call| call.sent < now)
            .collect();
        let end = |call: &Entry| {
            call.reply
                .as_ref()
                .map(|(_, at)| *at)
                .or(call.ended.as_ref().map(|(_, at)| *at))
        };
        if earlier.iter().any(|call| end(call) != Some(call.sent)) {
            let is_inside = earlier
                .iter()
                .any(|call| end(call).is_none_or(|at| at >= now));
            self.rig.window(STOP_DURING_CALL, is_inside);
        } else if !earlier.is_empty() {
            self.rig.cannot_apply(INSTANT_TOOLS);
        }
    }
}

async fn pause(millis: u64) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}
