//! The opening of a connection: the probe, and the handshake if the server is legacy.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::call::Call;
use super::error::ClientError;
use super::link::Link;
use crate::awake::sleep_awake;
use crate::probe::{Probe, ProbeOptions, Question, Verdict};
use crate::wire::{Era, Identity, LEGACY_VERSIONS, MODERN_VERSION, Message, RpcError, code};

/// Revisions that the server here does not offer, but whose tools a client uses in the same way.
const OLDER_VERSIONS: &[&str] = &["2025-03-26", "2024-11-05"];

type Outcome = Result<Value, ClientError>;

pub(super) struct Greeter {
    pub(super) link: Arc<Link>,
    pub(super) identity: Identity,
    pub(super) timeout: Duration,
}

impl Greeter {
    /// Gives the verdict, and the result of `server/discover` or `initialize`.
    pub(super) async fn greet(
        &self,
        era: Option<Era>,
        options: ProbeOptions,
    ) -> Result<(Verdict, Value), ClientError> {
        let (verdict, discovery) = match era {
            None => self.probe(options).await?,
            Some(Era::Legacy) => (Verdict::Legacy, None),
            Some(Era::Modern) => {
                let discover = Call::send(&self.link, |id| self.identity.discover(id));
                (
                    Verdict::Modern,
                    Some(discover.timeout(Some(options.hard_deadline)).result().await),
                )
            }
        };
        let (Verdict::Modern, Some(discovery)) = (verdict, discovery) else {
            return Ok((verdict, self.initialize().await?));
        };
        let offered = match &discovery {
            Ok(result) => &result["supportedVersions"],
            Err(error) => match error.rpc() {
                Some(RpcError {
                    code: code::UNSUPPORTED_VERSION,
                    data: Some(data),
                    ..
                }) => &data["supported"],
                _ => return Err(error.clone()),
            },
        };
        let offered: Vec<_> = offered
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect();
        if offered.iter().any(|version| version == MODERN_VERSION) {
            self.link.set_version(MODERN_VERSION);
            return Ok((Verdict::Modern, discovery?));
        }
        // Not a fallback: the server has itself named a legacy revision as one that it serves.
        if era.is_none() && offered.iter().any(|version| is_legacy(version)) {
            return Ok((Verdict::Legacy, self.initialize().await?));
        }
        Err(ClientError::NoSharedVersion(offered))
    }

    async fn probe(
        &self,
        options: ProbeOptions,
    ) -> Result<(Verdict, Option<Outcome>), ClientError> {
        let began = Instant::now();
        let mut probe = Probe::new(options);
        let (mut discover, mut ping, mut discovery) = (None, None, None);
        loop {
            if let Some(verdict) = probe.verdict() {
                return Ok((verdict?, discovery));
            }
            while let Some(question) = probe.poll_question() {
                let call = Some(Call::send(&self.link, |id| {
                    question.to_message(&self.identity, id)
                }));
                *(if question == Question::Discover {
                    &mut discover
                } else {
                    &mut ping
                }) = call;
            }
            tokio::select! {
                biased;
                outcome = outcome_of(&mut discover) => weigh(&mut probe, Question::Discover, discovery.insert(outcome)),
                outcome = outcome_of(&mut ping) => weigh(&mut probe, Question::Ping, &outcome),
                () = tokio::time::sleep_until(began + probe.poll_timeout()) => {
                    let mut later = probe.clone();
                    later.handle_timeout(began.elapsed());
                    match later.verdict().and_then(|_| discover.as_mut()?.expire()) {
                        Some(outcome) => weigh(&mut probe, Question::Discover, discovery.insert(outcome)),
                        None => probe = later,
                    }
                }
            }
        }
    }

    pub(super) async fn initialize(&self) -> Outcome {
        let call = Call::send(&self.link, |id| self.identity.initialize(id));
        let result = call.timeout(Some(self.timeout)).result().await?;
        let version = result["protocolVersion"].as_str().unwrap_or_default();
        if !is_legacy(version) {
            return Err(ClientError::NoSharedVersion(vec![version.to_owned()]));
        }
        self.link.set_version(version);
        tokio::select! {
            biased;
            sent = self.link.post(Message::initialized()) => sent.map(|()| result),
            () = sleep_awake(self.timeout) => Err(self.link.timed_out(self.timeout)),
        }
    }
}

fn is_legacy(version: &str) -> bool {
    LEGACY_VERSIONS.contains(&version) || OLDER_VERSIONS.contains(&version)
}

/// Gives a call's outcome once, and then never completes.
async fn outcome_of(call: &mut Option<Call>) -> Outcome {
    let Some(open) = call else {
        return std::future::pending().await;
    };
    let outcome = open.next_result().await;
    *call = None;
    outcome
}

fn weigh(probe: &mut Probe, question: Question, outcome: &Outcome) {
    match outcome {
        Ok(result) => probe.handle_outcome(question, Ok(result)),
        Err(ClientError::Rpc(error)) => probe.handle_outcome(question, Err(error)),
        Err(ClientError::Http { status, error }) => {
            probe.handle_refusal(question, *status, error.as_ref())
        }
        Err(other) if question == Question::Discover => probe.handle_closed(other.to_string()),
        // Over HTTP the ping has a connection of its own, whose loss says nothing of the other.
        Err(_) => {}
    }
}
