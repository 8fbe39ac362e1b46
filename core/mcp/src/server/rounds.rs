//! Handlers parked between the rounds of a multi round-trip request.
//!
//! The `requestState` that a client holds is only an unguessable, single-use name for one of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::oneshot;

use super::call::{Call, Exchange, Peer};
use super::job::Job;
use super::request::Request;
use super::route::{self, Description};
use super::secret::unguessable_id;
use super::tasks::Fields;
use crate::state::sync::{Mutex, lock};
use crate::wire::{RpcError, header};

#[derive(Default)]
pub(super) struct Rounds {
    parked: Mutex<BTreeMap<String, Parked>>,
}

struct Parked {
    job: Arc<Job>,
    request: Arc<Request>,
    answered: oneshot::Sender<Fields>,
}

/// A handler's place among the parked, given up on drop.
pub(super) struct Place<'a> {
    rounds: &'a Rounds,
    state: String,
    pub(super) answers: oneshot::Receiver<Fields>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let _parked = lock(&self.rounds.parked).remove(&self.state);
    }
}

impl Rounds {
    /// Answers the job's call with `input_required`.
    pub(super) fn park(
        &self,
        job: &Arc<Job>,
        request: &Arc<Request>,
        requests: Fields,
    ) -> Result<Place<'_>, RpcError> {
        let state = unguessable_id()?;
        let call = job.park().ok_or_else(|| {
            RpcError::internal("the handler asked for input with no request to answer")
        })?;
        let (answered, answers) = oneshot::channel();
        lock(&self.parked).insert(
            state.clone(),
            Parked {
                job: job.clone(),
                request: request.clone(),
                answered,
            },
        );
        call.reply(Ok(json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state })));
        Ok(Place {
            rounds: self,
            state,
            answers,
        })
    }

    /// Hands a retry to its handler. A retry that is refused leaves the handler parked.
    pub(super) fn resume(
        &self,
        peer: &Peer,
        mut request: Request,
        description: Arc<Description>,
    ) -> Result<Exchange, RpcError> {
        let state = route::text(&request.outline, "requestState")?.to_owned();
        let (responses, held) = request.responses()?;
        let mut parked = lock(&self.parked);
        let Some(waiting) = parked
            .get(&state)
            .filter(|waiting| subject(&waiting.request) == subject(&request))
        else {
            return Err(RpcError::invalid_params(
                "\"requestState\" is unknown, used, expired or from another request",
            ));
        };
        let call = Call::new(&mut request, description, waiting.job.trigger.clone());
        let exchange = peer.admit(&call)?;
        let Parked { job, answered, .. } = parked
            .remove(&state)
            .expect("it was just found, under this lock");
        drop(parked);
        job.resume(call, held);
        let _ = answered.send(responses);
        Ok(exchange)
    }
}

fn subject(request: &Request) -> (&str, Option<&str>) {
    (
        &request.method,
        header::name_of(&request.method, &request.outline),
    )
}
