//! The records of the tasks extension. Their runners belong to the server's lifetime.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::cancel::{CancelReason, Trigger};
use super::limits::Limits;
use super::secret::unguessable_id;
use crate::budget::{Budget, Held};
use crate::state::sync::{Mutex, lock};
use crate::wire::{RpcError, code, weight_of};

const POLL_INTERVAL_MS: u64 = 500;

pub(super) type Fields = Map<String, Value>;

pub(super) struct Task {
    id: String,
    born: Instant,
    created_at: SystemTime,
    ttl: Duration,
    trigger: Arc<Trigger>,
    budget: Budget,
    state: Mutex<State>,
}

struct State {
    status: Status,
    updated: Instant,
    rounds: u64,
    /// Stands for the answers so far, and in the end for the outcome.
    held: Vec<Held>,
}

enum Status {
    Working,
    InputRequired {
        /// The handler's own key and its request, by the key that the client sees.
        open: BTreeMap<String, (String, Value)>,
        answers: Fields,
        answered: oneshot::Sender<Fields>,
    },
    Ended(Result<Value, RpcError>),
    Cancelled,
}

impl State {
    /// A terminal status sticks.
    fn set(&mut self, status: Status) -> Option<Status> {
        if matches!(self.status, Status::Ended(_) | Status::Cancelled) {
            return None;
        }
        self.updated = Instant::now();
        Some(mem::replace(&mut self.status, status))
    }
}

impl Task {
    pub(super) fn describe(&self) -> Value {
        let state = lock(&self.state);
        let timestamp = |time| humantime::format_rfc3339_millis(time).to_string();
        let mut task = json!({
            "taskId": self.id,
            "createdAt": timestamp(self.created_at),
            "lastUpdatedAt": timestamp(self.created_at + (state.updated - self.born)),
            "ttlMs": u64::try_from(self.ttl.as_millis()).ok(),
            "pollIntervalMs": POLL_INTERVAL_MS,
        });
        let (status, detail) = match &state.status {
            Status::Working => ("working", None),
            Status::InputRequired { open, .. } => {
                let requests = open
                    .iter()
                    .map(|(key, (_, request))| (key.clone(), request.clone()));
                (
                    "input_required",
                    Some(("inputRequests", requests.collect())),
                )
            }
            Status::Ended(Ok(result)) => ("completed", Some(("result", result.clone()))),
            Status::Ended(Err(error)) => ("failed", Some(("error", error.to_value()))),
            Status::Cancelled => ("cancelled", None),
        };
        task["status"] = json!(status);
        if let Some((key, detail)) = detail {
            task[key] = detail;
        }
        task
    }

    pub(super) fn finish(&self, mut outcome: Result<Value, RpcError>) {
        if let Ok(Value::Object(result)) = &mut outcome {
            result.entry("resultType").or_insert("complete".into());
        }
        let weight = match &outcome {
            Ok(result) => weight_of(result),
            Err(error) => error.message.len() + error.data.as_ref().map_or(0, weight_of),
        };
        let mut state = lock(&self.state);
        state.held.clear();
        let held = self.budget.keep(weight);
        if let Err(shortage) = held {
            outcome = Err(RpcError::new(
                code::CUT_OFF,
                format!("the result was dropped: {shortage}"),
            ));
        }
        if state.set(Status::Ended(outcome)).is_some() {
            state.held.extend(held);
        }
    }

    pub(super) fn cancel(&self) {
        lock(&self.state).set(Status::Cancelled);
        self.trigger.fire(CancelReason::Client);
    }

    pub(super) fn ask(&self, requests: Fields) -> oneshot::Receiver<Fields> {
        let (answered, answers) = oneshot::channel();
        let mut state = lock(&self.state);
        state.rounds += 1;
        // The protocol forbids using a key twice in one task.
        let unique = |key: &str| {
            if state.rounds == 1 {
                key.to_owned()
            } else {
                format!("{key}#{}", state.rounds)
            }
        };
        let open = requests
            .into_iter()
            .map(|(key, request)| (unique(&key), (key, request)))
            .collect();
        state.set(Status::InputRequired {
            open,
            answers: Fields::new(),
            answered,
        });
        answers
    }

    /// Takes some or all of the answers. Stale keys are ignored.
    pub(super) fn update(&self, responses: Fields, held: Held) {
        let state = &mut *lock(&self.state);
        let Status::InputRequired { open, answers, .. } = &mut state.status else {
            return;
        };
        if responses.keys().any(|key| open.contains_key(key)) {
            state.held.push(held);
        }
        answers.extend(
            responses
                .into_iter()
                .filter_map(|(key, answer)| Some((open.remove(&key)?.0, answer))),
        );
        if open.is_empty()
            && let Some(Status::InputRequired {
                answers, answered, ..
            }) = state.set(Status::Working)
        {
            let _ = answered.send(answers);
        }
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    by_id: BTreeMap<String, Arc<Task>>,
    /// All have one time to live, so this is also the order of expiry.
    by_age: VecDeque<Arc<Task>>,
}

impl Table {
    fn forget_expired(&mut self) {
        while let Some(task) = self
            .by_age
            .front()
            .filter(|task| task.born.elapsed() >= task.ttl)
        {
            self.by_id.remove(&task.id);
            self.by_age.pop_front();
        }
    }
}

impl Tasks {
    pub(super) fn create(
        &self,
        limits: &Limits,
        trigger: Arc<Trigger>,
        budget: &Budget,
    ) -> Result<Arc<Task>, RpcError> {
        let id = unguessable_id()?;
        let mut table = lock(&self.table);
        table.forget_expired();
        if table.by_id.len() >= limits.tasks {
            return Err(RpcError::busy(limits.tasks, "tasks"));
        }
        let born = Instant::now();
        let state = Mutex::new(State {
            status: Status::Working,
            updated: born,
            rounds: 0,
            held: Vec::new(),
        });
        let created_at = SystemTime::now().max(SystemTime::UNIX_EPOCH);
        let task = Arc::new(Task {
            id: id.clone(),
            born,
            created_at,
            ttl: limits.task_ttl,
            trigger,
            budget: budget.clone(),
            state,
        });
        table.by_id.insert(id, task.clone());
        table.by_age.push_back(task.clone());
        Ok(task)
    }

    pub(super) fn forget_expired(&self) {
        lock(&self.table).forget_expired();
    }

    pub(super) fn get(&self, id: &str) -> Result<Arc<Task>, RpcError> {
        let mut table = lock(&self.table);
        table.forget_expired();
        table
            .by_id
            .get(id)
            .cloned()
            .ok_or_else(|| RpcError::invalid_params("the task is unknown, or has expired"))
    }
}
