//! `eof-burst`: the handshake, a request and EOF, all before the server has read a byte.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, future, stream};
use lastorders_sim_mcp::peer::Exchange;
use lastorders_sim_mcp::rules::{self, Ruling, Verdict};
use lastorders_sim_mcp::wire::{Era, Message};
use serde_json::Value;

use crate::error::Error;
use crate::live::attempt::{Attempt, Observation, confirmed};
use crate::live::context::Context;
use crate::live::exit::{self, Stop};
use crate::live::server::Server;
use crate::live::survey::EraProfile;
use crate::live::tool::Tool;

/// Shared between the eras. A loss that comes one time in five is missed by about one check in 1,300.
const ROUNDS: usize = 32;
/// Also shared between the eras.
const AT_ONCE: usize = 8;
/// A tool that takes longer gets only the first `SLOW_ROUNDS`.
const SLOW: Duration = Duration::from_millis(300);
const SLOW_ROUNDS: usize = 4;
/// How long a round that has its replies waits to see a crash.
const AFTERMATH: Duration = Duration::from_millis(500);

pub(super) async fn run(
    context: &Context<'_>,
    profile: &EraProfile,
    eras: usize,
) -> Result<Ruling, Error> {
    let rulings = RefCell::new(Vec::<Ruling>::new());
    let round = async |number: usize| {
        // Only the first round waits out a hang. It calls no tool, as what a tool leaves running is for `eof-after-call`.
        let tool = profile.tool.as_ref().filter(|tool| {
            number > 0 && tool.finishes && (tool.takes < SLOW || number <= SLOW_ROUNDS)
        });
        let judgement = confirmed(context, async |attempt| {
            burst(attempt, profile, tool, number == 0).await
        })
        .await?;
        rulings.borrow_mut().push(judgement.ruling);
        Ok::<_, Error>(())
    };
    let all_clean = |_: &usize| {
        future::ready(
            rulings
                .borrow()
                .iter()
                .all(|ruling| ruling.verdict <= Verdict::Pass),
        )
    };
    let rounds = stream::iter(1..ROUNDS / eras)
        .take_while(all_clean)
        .map(&round)
        .buffer_unordered(AT_ONCE / eras);
    tokio::try_join!(round(0), rounds.try_collect::<()>())?;

    let rulings = rulings.into_inner();
    let worst = rulings
        .iter()
        .max_by_key(|ruling| ruling.verdict)
        .expect("the first round always runs");
    let count = rulings
        .iter()
        .filter(|ruling| ruling.verdict == worst.verdict)
        .count();
    Ok(worst.verdict.because(match worst.verdict {
        Verdict::Pass => format!("every request was answered in {count} runs"),
        _ => format!("in {count} of {} runs, {}", rulings.len(), worst.evidence),
    }))
}

async fn burst(
    attempt: &Attempt<'_>,
    profile: &EraProfile,
    tool: Option<&Tool>,
    to_the_end: bool,
) -> Result<Observation, Error> {
    let server = attempt.start(profile.era).await?;
    let mut messages = vec![server.peer.greeting(profile.era)];
    messages.extend((profile.era == Era::Legacy).then(Message::initialized));
    messages.push(tool.map_or_else(
        || server.peer.request(profile.harmless, Value::Null),
        |tool| tool.message(&server),
    ));
    let mut requests = server.peer.send_together(&messages);
    requests.retain(|exchange| exchange.entry().id.is_some());
    server.peer.close_input();

    // The clock starts at the first reply, however slow the start.
    server.wait(requests[0].settled()).await?;
    let work = tool.map_or(Duration::ZERO, |tool| tool.takes);
    let settled = future::join_all(requests.iter().map(Exchange::settled));
    let exit = if to_the_end {
        Some(
            Stop::Eof
                .apply(&server, attempt, work)
                .await?
                .judge(&server),
        )
    } else {
        server
            .wait_at_most(work + server.context.options.exit_timeout, settled)
            .await?;
        server.pause(AFTERMATH).await?;
        let crashed = server.status().filter(|status| !status.success());
        crashed.map(|status| exit::crash(&server, status, "after EOF"))
    };
    let replies = judge_replies(&server, &requests);
    Ok(match exit {
        Some(exit) if exit.ruling.verdict > Verdict::Pass => exit::with_replies(exit, replies),
        _ => replies.into(),
    })
}

fn judge_replies(server: &Server, requests: &[Exchange]) -> Ruling {
    let rulings = requests
        .iter()
        .map(|request| rules::reply(&request.entry()));
    let worst = rulings
        .max_by_key(|ruling| ruling.verdict)
        .expect("a burst has requests");
    let worst = if worst.verdict == Verdict::Warn {
        Verdict::Warn.because(format!("a reply was lost: {}", worst.evidence))
    } else {
        worst
    };
    worst.and(rules::whole_replies(&server.peer.ledger()))
}
