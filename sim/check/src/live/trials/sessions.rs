//! `delete` and `delete-race`: the end of a legacy HTTP session.

use std::time::Duration;

use futures_util::future::join_all;
use lastorders_sim_mcp::ledger::Entry;
use lastorders_sim_mcp::peer::Exchange;
use lastorders_sim_mcp::rules::{self, Verdict};
use serde_json::Value;

use super::deleted;
use crate::basis::Judgement;
use crate::error::Error;
use crate::live::attempt::{Doubt, Observation, confirmed};
use crate::live::context::Context;
use crate::live::exit;
use crate::live::server::Server;
use crate::live::survey::EraProfile;
use crate::live::tool::Tool;

const NO_SESSION: &str = "it gives no session id";
/// Milliseconds by which the POST follows the DELETE, or leads it if negative. Most windows are narrow, so most gaps are none.
const GAPS: [i64; 10] = [0, 0, 1, -1, 0, 3, -3, 0, 10, -10];
const ROUNDS: usize = 100;
/// A server that holds one session in its life needs a process for each round, and gets fewer.
const MOST_RESTARTS: usize = 4;
/// A server that limits its rate gets a rest after each round that it spoils, and fewer rounds.
const REST: Duration = Duration::from_millis(250);
const MOST_SPOILED: usize = 8;

pub(super) async fn delete(
    context: &Context<'_>,
    profile: &EraProfile,
) -> Result<Judgement, Error> {
    confirmed(context, async |attempt| {
        let server = profile.ready(attempt).await?;
        let Some(delete) = server.peer.delete() else {
            return Ok(Verdict::Skip.because(NO_SESSION).into());
        };
        let delete = status_of(&server, &delete).await?;
        let mut judgement = Judgement::from(rules::deletion(&delete));
        if judgement.ruling.verdict == Verdict::Pass {
            let later = post_later(&server, profile, &delete).await?;
            // The success of the DELETE alone shows nothing.
            judgement = if later.ruling.verdict == Verdict::Skip {
                later
            } else {
                judgement.and(later)
            };
            if let Some(again) = server.peer.delete() {
                let again = status_of(&server, &again).await?;
                judgement = judgement.and(deleted::judge_later(&again, &delete));
            }
        }
        conclude(&server, judgement).await
    })
    .await
}

pub(super) async fn delete_race(
    context: &Context<'_>,
    profile: &EraProfile,
) -> Result<Judgement, Error> {
    confirmed(context, async |attempt| {
        let mut server = profile.ready(attempt).await?;
        if server.peer.session().is_none() {
            return Ok(Verdict::Skip.because(NO_SESSION).into());
        }
        let (mut rounds, mut restarts, mut warning) = (0, 0, None);
        let mut spoiled = Vec::new();
        while rounds < ROUNDS && restarts <= MOST_RESTARTS && spoiled.len() < MOST_SPOILED {
            let judgement = match &profile.tool {
                Some(tool) if rounds == 1 && !tool.is_quick() => {
                    delete_during_call(&server, profile, tool).await?
                }
                _ => race(&server, profile, rounds).await?,
            };
            rounds += 1;
            let mut observed = conclude(&server, judgement).await?;
            let verdict = observed.ruling.verdict;
            if verdict > Verdict::Pass {
                observed.ruling =
                    verdict.because(format!("in race {rounds}, {}", observed.ruling.evidence));
            }
            let is_spoiled = verdict == Verdict::Skip && server.peer.ledger().entries().iter().any(Entry::is_throttled);
            if is_spoiled {
                spoiled.push(observed);
                server.pause(REST).await?;
            } else if matches!(verdict, Verdict::Skip | Verdict::Fail) || server.has_exited() {
                return Ok(observed);
            } else {
                warning = warning.or((verdict == Verdict::Warn).then_some(observed));
            }
            server.change_client();
            if !matches!(server.wait(server.peer.open()).await?, Some(Ok(_)))
                || server.peer.session().is_none()
            {
                if let Some(exit) = exit::unprompted(&server, "after a DELETE").await? {
                    return Ok(exit);
                }
                drop(server);
                server = profile.ready(attempt).await?;
                restarts += 1;
            }
        }
        let judged = rounds - spoiled.len();
        if let Some(observed) = warning.or(spoiled.pop().filter(|_| judged == 0)) {
            return Ok(observed);
        }
        let clean = format!("in {judged} races every POST got a reply, 404 or a status that says to try later, and every later one got 404");
        Ok(Verdict::Pass.because(clean).into())
    })
    .await
}

async fn race(server: &Server<'_>, profile: &EraProfile, round: usize) -> Result<Judgement, Error> {
    let quick_tool = profile
        .tool
        .as_ref()
        .filter(|tool| tool.is_quick() && round % 3 == 1);
    let send = || {
        quick_tool.map_or_else(
            || post(server, profile),
            |tool| server.peer.send(tool.message(server)),
        )
    };
    let gap = GAPS[round % GAPS.len()];
    let wait = async || {
        if gap != 0 {
            tokio::time::sleep(Duration::from_millis(gap.unsigned_abs())).await;
        }
    };
    // With no gap, a POST goes on either side of the DELETE.
    let mut posts = Vec::from_iter((gap <= 0).then(send));
    if gap < 0 {
        wait().await;
    }
    let Some(delete) = server.peer.delete() else {
        return Ok(Verdict::Skip.because(NO_SESSION).into());
    };
    if gap >= 0 {
        wait().await;
        posts.push(send());
    }
    let delete = status_of(server, &delete).await?;
    let deletion = rules::deletion(&delete);
    if deletion.verdict != Verdict::Pass {
        return Ok(deletion.into());
    }
    server
        .wait_at_most(
            server.context.options.exit_timeout,
            join_all(posts.iter().map(Exchange::settled)),
        )
        .await?;
    let later = post_later(server, profile, &delete).await?;
    let judgements = posts
        .iter()
        .map(|post| deleted::judge(&post.entry(), &delete));
    // A race is clean only if the later request shows that the session has ended.
    let faults = judgements.filter(|judgement| judgement.ruling.verdict > Verdict::Pass);
    Ok(faults
        .chain([later])
        .max_by_key(Judgement::severity)
        .expect("there is a later request"))
}

/// The fate of a call that was admitted well before the DELETE is unspecified, but its end must not revive the session.
async fn delete_during_call(
    server: &Server<'_>,
    profile: &EraProfile,
    tool: &Tool,
) -> Result<Judgement, Error> {
    let call = tool.start(server).await?;
    let Some(delete) = server.peer.delete() else {
        return Ok(Verdict::Skip.because(NO_SESSION).into());
    };
    let delete = status_of(server, &delete).await?;
    let deletion = rules::deletion(&delete);
    if deletion.verdict != Verdict::Pass {
        // A server may hold the DELETE until the call ends, which this one never does.
        return Ok(if tool.finishes || deletion.verdict == Verdict::Skip {
            deletion.into()
        } else {
            Verdict::Pass.because("").into()
        });
    }
    if let Some(call) = call.filter(|_| tool.finishes) {
        server
            .wait_at_most(tool.takes * 5 / 4, call.ended())
            .await?;
    }
    post_later(server, profile, &delete).await
}

/// Sends a request for a session whose DELETE has succeeded, and judges what it gets.
async fn post_later(
    server: &Server<'_>,
    profile: &EraProfile,
    delete: &Entry,
) -> Result<Judgement, Error> {
    let request = status_of(server, &post(server, profile)).await?;
    Ok(deleted::judge_later(&request, delete))
}

fn post(server: &Server, profile: &EraProfile) -> Exchange {
    server
        .peer
        .send(server.peer.request(profile.harmless, Value::Null))
}

async fn status_of(server: &Server<'_>, exchange: &Exchange) -> Result<Entry, Error> {
    server.wait(exchange.settled()).await?;
    Ok(exchange.entry())
}

/// An exit explains whatever else went wrong, and a request still open is only a suspected hang.
async fn conclude(server: &Server<'_>, judgement: Judgement) -> Result<Observation, Error> {
    let open = server.peer.ledger().entries().iter().any(|entry| {
        entry.ended.is_none() && entry.reply.is_none() && entry.method != "tools/call"
    });
    Ok(match exit::unprompted(server, "after a DELETE").await? {
        Some(exit) => exit,
        None if open && judgement.ruling.verdict == Verdict::Fail => {
            Observation::doubting(Doubt::Hang, judgement)
        }
        None => judgement.into(),
    })
}
