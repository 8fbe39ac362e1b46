//! Tool calls, followed through their rounds and tasks to the end.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::error::ClientError;
use super::handle::Client;
use super::queued::no_room;
use crate::budget::Budget;
use crate::wire::{Era, weight_of};

/// How many pages of tools, or rounds of one call, a server may ask the client to go through.
const MOST_STEPS: usize = 1000;
const DEFAULT_POLL_MS: u64 = 500;
const SHORTEST_POLL_MS: u64 = 10;

impl Client {
    fn budget(&self) -> &Budget {
        &self.inner.greeter.link.budget
    }

    /// Every page of `tools/list`, up to 1,000 pages that together fit the client's budget.
    pub async fn list_tools(&self) -> Result<Vec<Value>, ClientError> {
        let (mut tools, mut params) = (Vec::new(), Value::Null);
        let mut weight = 0;
        for _ in 0..MOST_STEPS {
            let mut page = self.request("tools/list", params).await?;
            weight += weight_of(&page["tools"]);
            self.budget().check_size(weight).map_err(no_room)?;
            let listed = page
                .get_mut("tools")
                .and_then(Value::as_array_mut)
                .ok_or_else(|| broken("the result of tools/list has no \"tools\""))?;
            tools.append(listed);
            let Some(cursor) = page["nextCursor"].as_str() else {
                return Ok(tools);
            };
            params = json!({ "cursor": cursor });
        }
        Err(broken(format!("tools/list has over {MOST_STEPS} pages")))
    }

    /// Calls a tool and gives its final result, answering up to 1,000 rounds of input and polling a task to its end.
    ///
    /// The timeout applies to each request, not to the whole. Dropping the future cancels the request or the task.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<Value, ClientError> {
        let first = json!({ "name": name, "arguments": if arguments.is_null() { json!({}) } else { arguments } });
        let mut params = first.clone();
        for _ in 0..MOST_STEPS {
            let result = self.request("tools/call", params).await?;
            match result
                .get("resultType")
                .filter(|_| self.era() == Era::Modern)
                .map(Value::as_str)
            {
                None | Some(Some("complete")) => return Ok(result),
                Some(Some("task")) => return self.follow_task(result).await,
                Some(Some("input_required")) => {
                    params = first.clone();
                    params["inputResponses"] =
                        self.answer(&result, &mut BTreeSet::new()).await?.into();
                    if let Some(state) = result.get("requestState") {
                        params["requestState"] = state.clone();
                    }
                }
                Some(_) => {
                    return Err(broken(format!(
                        "unknown resultType {}",
                        result["resultType"]
                    )));
                }
            }
        }
        Err(broken(format!("the call took over {MOST_STEPS} rounds")))
    }

    /// Answers the `inputRequests` whose keys are new.
    async fn answer(
        &self,
        asked: &Value,
        answered: &mut BTreeSet<String>,
    ) -> Result<Map<String, Value>, ClientError> {
        let mut answers = Map::new();
        for (key, request) in asked["inputRequests"].as_object().into_iter().flatten() {
            let no_handler = || {
                broken(format!(
                    "the server asked for {}, and the client has no on_input",
                    request["method"]
                ))
            };
            let on_input = self.inner.on_input.as_ref().ok_or_else(no_handler)?;
            if answered.insert(key.clone()) {
                answers.insert(key.clone(), on_input(request.clone()).await?);
            }
        }
        Ok(answers)
    }

    async fn follow_task(&self, mut task: Value) -> Result<Value, ClientError> {
        let id = task["taskId"]
            .as_str()
            .ok_or_else(|| broken("the task has no \"taskId\""))?;
        let named = json!({ "taskId": id });
        let mut guard = CancelOnDrop {
            client: self,
            params: Some(named.clone()),
        };
        let mut answered = BTreeSet::new();
        let (mut remembered, mut held) = (0, self.budget().force(0));
        loop {
            task = self.request("tasks/get", named.clone()).await?;
            let ended = match task["status"].as_str() {
                Some("completed") => Some(Ok(task["result"].take())),
                Some("cancelled") => Some(Err(ClientError::TaskCancelled)),
                Some("failed") => Some(Err(
                    match crate::wire::RpcError::from_value(&task["error"]) {
                        Some(error) => error.into(),
                        None => broken("the task failed without an \"error\""),
                    },
                )),
                Some("working" | "input_required") => None,
                _ => return Err(broken(format!("unknown task status {}", task["status"]))),
            };
            if let Some(outcome) = ended {
                guard.params = None;
                return outcome;
            }
            let answers = self.answer(&task, &mut answered).await?;
            if !answers.is_empty() {
                // A task may ask for ever, and each key is remembered.
                let keys = answers
                    .keys()
                    .map(|key| key.len() + 2 * size_of::<String>());
                remembered += keys.sum::<usize>();
                held.resize(remembered).map_err(no_room)?;
                self.request(
                    "tasks/update",
                    json!({ "taskId": named["taskId"], "inputResponses": answers }),
                )
                .await?;
            }
            let pause = task["pollIntervalMs"]
                .as_u64()
                .unwrap_or(DEFAULT_POLL_MS)
                .max(SHORTEST_POLL_MS);
            self.inner
                .greeter
                .link
                .closing
                .run_until_cancelled(tokio::time::sleep(Duration::from_millis(pause)))
                .await;
        }
    }
}

fn broken(cause: impl Into<String>) -> ClientError {
    ClientError::Protocol(cause.into())
}

struct CancelOnDrop<'a> {
    client: &'a Client,
    params: Option<Value>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(params) = self.params.take() {
            let greeter = &self.client.inner.greeter;
            let cancel = greeter.identity.request(
                Era::Modern,
                greeter.link.next_id(),
                "tasks/cancel",
                params,
            );
            drop(greeter.link.post(cancel));
        }
    }
}
