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
use crate::spare::{Keeper, Spare};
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
    /// Whether its handler is alive, as a cancelled task's still is while it cleans up.
    is_running: bool,
    /// Whether a client has been given its terminal status.
    is_fetched: bool,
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
    fn is_terminal(&self) -> bool {
        matches!(self.status, Status::Ended(_) | Status::Cancelled)
    }

    /// Whether nothing is left of the task but this record.
    fn is_finished(&self) -> bool {
        self.is_terminal() && !self.is_running
    }

    /// A terminal status sticks.
    fn set(&mut self, status: Status) -> Option<Status> {
        if self.is_terminal() {
            return None;
        }
        self.updated = Instant::now();
        Some(mem::replace(&mut self.status, status))
    }
}

impl Task {
    /// The answer to `tasks/get`.
    pub(super) fn fetch(&self) -> Value {
        let mut state = lock(&self.state);
        state.is_fetched = state.is_terminal();
        self.describe_in(&state)
    }

    pub(super) fn describe(&self) -> Value {
        self.describe_in(&lock(&self.state))
    }

    fn describe_in(&self, state: &State) -> Value {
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
        lock(&self.state).held.clear();
        // Unlocked, since making room looks at every task.
        let held = self.budget.keep(weight);
        if let Err(shortage) = held {
            outcome = Err(RpcError::new(
                code::CUT_OFF,
                format!("the result was dropped: {shortage}"),
            ));
        }
        let mut state = lock(&self.state);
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

/// Held by a task's handler, to keep the task from giving way to another.
pub(super) struct Running(Arc<Task>);

impl Running {
    pub(super) fn task(&self) -> Arc<Task> {
        self.0.clone()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&self.0.state).is_running = false;
    }
}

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

    fn forget(&mut self, id: &str) {
        let Some(task) = self.by_id.remove(id) else {
            return;
        };
        if let Some(at) = self.by_age.iter().position(|it| Arc::ptr_eq(it, &task)) {
            self.by_age.remove(at);
        }
    }

    /// The oldest finished task that has been fetched or, failing that, the oldest finished one.
    fn least_wanted(&self) -> Option<String> {
        let mut unfetched = None;
        for task in &self.by_age {
            let state = lock(&task.state);
            if !state.is_finished() {
                continue;
            }
            if state.is_fetched {
                return Some(task.id.clone());
            }
            unfetched.get_or_insert(task);
        }
        unfetched.map(|task| task.id.clone())
    }
}

impl Keeper for Tasks {
    fn spares(&self, budget: &Budget) -> Vec<Spare> {
        let spare = |task: &Arc<Task>| {
            let state = lock(&task.state);
            state.is_finished().then(|| Spare {
                id: task.id.clone(),
                bytes: state.held.iter().map(|held| held.share_of(budget)).sum(),
                is_wanted: !state.is_fetched,
                idle_since: state.updated.into_std(),
            })
        };
        lock(&self.table).by_age.iter().filter_map(spare).collect()
    }

    fn give_up(&self, id: &str) {
        lock(&self.table).forget(id);
    }
}

impl Tasks {
    pub(super) fn new(budget: &Budget) -> Arc<Self> {
        let tasks = Arc::new(Self {
            table: Mutex::default(),
        });
        budget.add_keeper(Arc::downgrade(&tasks));
        tasks
    }

    pub(super) fn create(
        &self,
        limits: &Limits,
        trigger: Arc<Trigger>,
        budget: &Budget,
    ) -> Result<Running, RpcError> {
        let id = unguessable_id()?;
        let mut table = lock(&self.table);
        table.forget_expired();
        if table.by_id.len() >= limits.tasks {
            let Some(finished) = table.least_wanted() else {
                return Err(RpcError::busy(limits.tasks, "tasks"));
            };
            table.forget(&finished);
        }
        let born = Instant::now();
        let state = Mutex::new(State {
            status: Status::Working,
            updated: born,
            rounds: 0,
            held: Vec::new(),
            is_running: true,
            is_fetched: false,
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
        Ok(Running(task))
    }

    pub(super) fn forget_expired(&self) {
        lock(&self.table).forget_expired();
    }

    pub(super) fn get(&self, id: &str) -> Result<Arc<Task>, RpcError> {
        let mut table = lock(&self.table);
        table.forget_expired();
        table.by_id.get(id).cloned().ok_or_else(|| {
            RpcError::invalid_params(
                "the task is unknown, has expired, or was forgotten to make room",
            )
        })
    }
}
