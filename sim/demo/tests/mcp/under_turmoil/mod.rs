//! A second opinion on promises 1, 2, 3 and 6, from a simulator that shares no scheduler, clock or judge with the lab.

mod world;

use std::future::pending;
use std::time::Duration;

use lastorders_mcp::wire::Identity;
use lastorders_mcp::{ClientBuilder, ClientError, Era};
use lastorders_sim_mcp::misbehave::Misbehaviour;
use lastorders_sim_mcp::peer::Uri;
use lastorders_sim_mcp::rules::{self, Verdict};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::world::*;

const NEVER: Duration = Duration::from_secs(3600);
/// A few round trips on a clear link.
const PROMPTLY: Duration = ms(600);

fn era() -> impl Strategy<Value = Era> {
    select(&[Era::Legacy, Era::Modern])
}

fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(ms)
}

#[test]
fn nothing_outlives_the_stop_and_nothing_is_admitted_after_it() {
    let calls = vec((millis(0..400), select(&["runner", "task", "ask"])), 1..6);
    let inputs = (
        network(ms(1500), ms(1500)),
        millis(200..1500),
        vec((era(), calls), HOSTS.len()),
    );
    check(
        inputs,
        Flaw::DetachedRunner,
        "outlive",
        |(network, stop_at, workloads), flaw| {
            let mut sim = network.build();
            let record = add_server(&mut sim, stop_at, None, flaw);
            for (host, (era, calls)) in HOSTS.into_iter().zip(workloads) {
                let record = record.clone();
                sim.client(host, async move {
                    let (peer, mut late) = (peer(era), Vec::new());
                    let _ = timeout(PROMPTLY, peer.open()).await;
                    let me = Identity::new(host, "1")
                        .with_tasks()
                        .capability("elicitation", json!({}));
                    for (pause, tool) in calls {
                        sleep(pause).await;
                        let call = peer.send(me.call_tool(era, peer.next_id(), tool, json!({})));
                        late.extend((now() > stop_at + TICK).then_some(call));
                    }
                    let (_, alive) = stopped(&record).await;
                    ensure(alive == 0, format!("{alive} tasks outlive the server"))?;
                    ensure(
                        !late.iter().any(|call| call.entry().is_accepted()),
                        "a late call was admitted",
                    )
                });
            }
            network.run(sim)
        },
    );
}

#[test]
fn no_fault_makes_a_modern_server_look_legacy() {
    let only = select(&[None, None, Some(Era::Modern), Some(Era::Legacy)]);
    let inputs = (network(ms(80), ms(20_000)), only);
    check(
        inputs,
        Flaw::HastyProbe,
        "Ok(Legacy)",
        |(network, only), flaw| {
            let mut sim = network.build();
            add_server(&mut sim, NEVER, only, flaw);
            for host in HOSTS {
                let (is_lossless, is_clear) = (network.is_lossless(host), network.is_clear(host));
                sim.client(host, async move {
                    sleep(2 * TICK).await;
                    let probe = async {
                        Ok::<_, ClientError>(client(ClientBuilder::new(host, "1")).await?.era())
                    };
                    let found = match flaw {
                        Some(_) => timeout(ms(5000), probe).await.unwrap_or(Ok(Era::Legacy)),
                        None => probe.await,
                    };
                    let is_right = found
                        .as_ref()
                        .map_or(!is_lossless, |era| *era == only.unwrap_or(Era::Modern));
                    ensure(is_right, format!("the probe gave {found:?}"))?;
                    ensure(
                        !is_clear || now() < 2 * PROMPTLY,
                        "a server on a clear link was reached late",
                    )
                });
            }
            network.run(sim)
        },
    );
}

#[test]
fn no_stream_or_peer_holds_the_stop() {
    let role = (era(), prop::option::of(select(Misbehaviour::ALL)));
    let inputs = (
        network(ms(2000), ms(4000)),
        millis(900..2000),
        vec(role, HOSTS.len()),
    );
    check(
        inputs,
        Flaw::PatientWithPeers,
        "the stop took",
        |(network, stop_at, roles), flaw| {
            let mut sim = network.build();
            let record = add_server(&mut sim, stop_at, None, flaw);
            for (host, (era, nuisance)) in HOSTS.into_iter().zip(roles) {
                let (record, is_clear) = (record.clone(), network.is_clear(host));
                sim.client(host, async move {
                    sleep(2 * TICK).await;
                    tokio::spawn(async move {
                        let (nuisance, mut connection) = (nuisance?, connect().await.ok()?);
                        nuisance
                            .on_http(&mut connection, &Uri::from_static(URL), era)
                            .await
                            .ok()?;
                        pending::<Option<()>>().await
                    });
                    let peer = peer(era);
                    let _ = timeout(PROMPTLY, peer.open()).await;
                    let stream = peer.open_stream().expect("HTTP has streams");
                    let call = peer.send(peer.call_tool("task", json!({})));
                    sleep_until(stop_at + PROMPTLY).await;
                    let (stream, connected) = (stream.entry(), timeout(PROMPTLY, connect()).await);
                    let is_graceful =
                        stream.retry.is_some() || matches!(stream.outcome(), Some(Ok(_)));
                    ensure(
                        !is_clear || is_graceful && stream.ended.is_some(),
                        format!("the stream got {stream}"),
                    )?;
                    ensure(
                        !matches!(connected, Ok(Ok(_))),
                        "the listener is still open",
                    )?;
                    let (took, _) = stopped(&record).await;
                    ensure(
                        took <= STOP_WITHIN + 2 * TICK,
                        format!("the stop took {took:?}"),
                    )?;
                    let _ = timeout(PROMPTLY, call.settled()).await;
                    let ruling = rules::reply(&call.entry());
                    ensure(
                        !is_clear || ruling.verdict == Verdict::Pass,
                        ruling.evidence,
                    )
                });
            }
            network.run(sim)
        },
    );
}

#[test]
fn sessions_end_with_their_work_and_a_client_starts_afresh() {
    const HEALED: Duration = ms(3100);
    let inputs = (
        network(ms(1500), ms(1500)),
        vec(millis(0..500), 1..4),
        millis(0..600),
    );
    check(
        inputs,
        Flaw::RunnerOutlivesSession,
        "runner",
        |(network, pauses, delete_after), flaw| {
            let mut sim = network.build();
            let record = add_server(&mut sim, NEVER, None, flaw);
            let has_runner = move |owner: &str| {
                record
                    .lock()
                    .unwrap()
                    .runners
                    .iter()
                    .any(|other| other == owner)
            };
            let [deleter, leaver, survivor] = HOSTS;

            let (is_running, is_clear) = (has_runner.clone(), network.is_clear(deleter));
            sim.client(deleter, async move {
                sleep(2 * TICK).await;
                let peer = peer(Era::Legacy);
                let _ = timeout(PROMPTLY, peer.open()).await;
                let start = || peer.send(peer.call_tool("runner", json!({ "owner": deleter })));
                start();
                sleep(delete_after).await;
                let (racer, deletion) = (start(), peer.delete());
                let deleted = timeout(HEALED, async { Some(deletion?.settled().await) }).await;
                if !matches!(deleted, Ok(Some(deletion)) if deletion.is_accepted()) {
                    return ensure(!is_clear, "DELETE failed on a clear link");
                }
                ensure(!is_running(deleter), "a runner survives DELETE")?;
                sleep_until(HEALED).await;
                let later = peer.send(peer.request("ping", Value::Null)).settled().await;
                let ruling = rules::after_deletion(&later)
                    .and(is_clear.then(|| rules::racing_deletion(&racer.entry())));
                ensure(
                    ruling.verdict == Verdict::Pass && !is_running(deleter),
                    ruling.evidence,
                )
            });

            let is_running = has_runner.clone();
            sim.client(leaver, async move {
                sleep(2 * TICK).await;
                let peer = peer(Era::Legacy);
                let _ = timeout(PROMPTLY, peer.open()).await;
                peer.send(peer.call_tool("runner", json!({ "owner": leaver })));
                sleep_until(HEALED + SESSION_IDLE + 2 * PROMPTLY).await;
                ensure(
                    !is_running(leaver),
                    "an abandoned session's runner survives",
                )
            });

            sim.client(survivor, async move {
                let builder = || {
                    ClientBuilder::new(survivor, "1")
                        .era(Era::Legacy)
                        .request_timeout(PROMPTLY)
                };
                let client = loop {
                    sleep(2 * TICK).await;
                    if let Ok(client) = client(builder()).await {
                        break client;
                    }
                };
                for pause in pauses {
                    sleep(pause).await;
                    let _ = client.request("ping", Value::Null).await;
                }
                sleep_until(HEALED).await;
                // A restart or the idle limit may have ended the session, which costs one call at most.
                let start = || client.call_tool("runner", json!({ "owner": survivor }));
                match start().await {
                    Err(ClientError::SessionLost) => start().await?,
                    other => other?,
                };
                ensure(has_runner(survivor), "the tool did not run")?;
                client.close().await?;
                ensure(
                    !has_runner(survivor),
                    "a runner survives the client's close",
                )
            });
            network.run(sim)
        },
    );
}
