use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lastorders_lifetime::Scope;
use serde_json::{Map, Value, json};

use super::cancel::{CancelReason, CancelRequested, Trigger};
use super::changes::Notifier;
use super::job::{Job, Output};
use super::limits::{Limits, Timing};
use super::request::Request;
use super::rounds::Rounds;
use super::route;
use super::tasks::{Fields, Tasks};
use super::tool::ToolResult;
use crate::wire::{Era, Id, RpcError};

/// What all the handlers of one running server share.
pub(super) struct Services {
    pub(super) root: Scope,
    pub(super) limits: Limits,
    pub(super) timing: Timing,
    pub(super) notifier: Notifier,
    pub(super) tasks: Arc<Tasks>,
    pub(super) rounds: Rounds,
}

/// A handler's view of its request. Cloning is cheap.
#[derive(Clone)]
pub struct Context {
    pub(super) services: Arc<Services>,
    pub(super) scope: Scope,
    pub(super) request: Arc<Request>,
    pub(super) job: Arc<Job>,
}

impl Context {
    /// The id of the request; in a multi round-trip request, of the first round.
    pub fn id(&self) -> &Id {
        &self.request.id
    }

    /// The request's method.
    pub fn method(&self) -> &str {
        &self.request.method
    }

    /// The request's parameters, or `Null`. They are parsed when they are first asked for.
    pub fn params(&self) -> &Value {
        self.request.params()
    }

    /// A tool's arguments: an object, or `Null`.
    ///
    /// In a [typed tool](crate::Server::typed_tool) they are `Null`, here and in `params`, if they are too large to hold as a `Value`.
    pub fn arguments(&self) -> &Value {
        &self.params()["arguments"]
    }

    /// The era in which the request was made.
    pub fn era(&self) -> Era {
        self.request.terms.era
    }

    /// The capabilities that the client declared.
    pub fn client_capabilities(&self) -> &Value {
        self.request.capabilities()
    }

    /// Fires when the handler should stop. It then has [`Timing::grace`] to clean up, and what it returns is discarded.
    pub fn cancel_requested(&self) -> CancelRequested {
        self.job.trigger.requested()
    }

    /// Reports progress, if the client asked for it and `progress` has risen. It never waits: a slow reader misses some.
    pub fn progress(&self, progress: f64, total: Option<f64>, message: Option<&str>) {
        self.job.progress(progress, total, message);
    }

    /// The place for runners that outlive the request: the HTTP session's lifetime if there is one, else the server's.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The server's lifetime. Closing it stops the server.
    pub fn server_scope(&self) -> &Scope {
        &self.services.root
    }

    /// Tells clients that a list has changed.
    pub fn notifier(&self) -> &Notifier {
        &self.services.notifier
    }

    /// Whether [`start_task`](Self::start_task) is open to this handler: the request is a tool call that declared the extension.
    pub fn supports_tasks(&self) -> bool {
        self.request.terms.has_tasks() && self.method() == "tools/call" && self.job.task().is_none()
    }

    /// Runs `work` in the background as a task, and gives the result that announces it, for the handler to return.
    ///
    /// `work` gets a context of its own, cancelled by `tasks/cancel`, by expiry, and as soon as the server begins to stop.
    /// It is never called if the client lacks the extension, the server is stopping, or [`Limits::tasks`] are all running.
    #[track_caller]
    pub fn start_task<F>(
        &self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<ToolResult, RpcError>
    where
        F: Future<Output = Result<ToolResult, RpcError>> + Send + 'static,
    {
        self.request.terms.require_tasks()?;
        if !self.supports_tasks() {
            return Err(RpcError::internal("only a tool call can start a task"));
        }
        // Nobody could learn the task's id, and so nobody could cancel it.
        if let Some(reason) = self.job.trigger.reason() {
            return Err(reason.into());
        }
        let Services {
            root,
            limits,
            timing,
            tasks,
            ..
        } = &*self.services;
        let trigger = Trigger::new(root.stopping());
        let running = tasks.create(limits, trigger.clone(), &self.request.allowance.budget)?;
        let task = running.task();
        let announcement = ToolResult(task.describe()).field("resultType", json!("task"));
        let job = Job::new(trigger.clone(), Output::Task(task));
        let context = Self {
            job: job.clone(),
            ..self.clone()
        };
        let expiry = tokio::time::sleep(limits.task_ttl);
        let handler = async move {
            // `work` may drop its context and keep the arguments, which must go on counting.
            let _counted = context.request.clone();
            let _running = running;
            let mut work = std::pin::pin!(work(context));
            tokio::select! {
                biased;
                outcome = &mut work => outcome,
                () = expiry => {
                    trigger.fire(CancelReason::Expired);
                    work.await
                }
            }
            .map(|result| result.0)
        };
        root.spawn(|_| job.run(timing.grace, None, handler))?;
        Ok(announcement)
    }

    /// Runs `work` as a task if the client supports tasks, and otherwise here, as part of the call.
    pub async fn task_or_inline<F>(
        self,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<ToolResult, RpcError>
    where
        F: Future<Output = Result<ToolResult, RpcError>> + Send + 'static,
    {
        if self.supports_tasks() {
            self.start_task(work)
        } else {
            work(self).await
        }
    }

    /// Asks the user to fill in a form, through [`ask`](Self::ask). The answer has `action`, and `content` if that is `accept`.
    pub async fn elicit(&self, key: &str, message: &str, schema: Value) -> Result<Value, RpcError> {
        let params = json!({ "mode": "form", "message": message, "requestedSchema": schema });
        let request = json!({ "method": "elicitation/create", "params": params });
        let mut answers = self
            .ask(Map::from_iter([(key.to_owned(), request)]))
            .await?;
        Ok(answers.remove(key).unwrap_or_default())
    }

    /// Asks a modern client for input, and waits for an answer to every key. Each request has a `method` and `params`.
    /// One that needs a capability, a mode or a feature that the client did not declare is error -32021.
    ///
    /// In a task, this sets the status `input_required`. In a call, it ends the round and parks the handler until the client
    /// retries, for up to [`Limits::round_timeout`]. A parked handler is cancelled as soon as the server begins to stop.
    pub async fn ask(
        &self,
        mut requests: Map<String, Value>,
    ) -> Result<Map<String, Value>, RpcError> {
        requests
            .values()
            .try_for_each(|request| self.request.terms.require_input(request))?;
        if !route::has_rounds(self.method()) {
            return Err(RpcError::internal(format!(
                "a handler of {:?} cannot ask for input",
                self.method()
            )));
        }
        let mut answers = Map::new();
        while !requests.is_empty() {
            let round = self.round(requests.clone()).await?;
            answers.extend(
                round
                    .into_iter()
                    .filter(|(key, answer)| answer.is_object() && requests.remove(key).is_some()),
            );
        }
        Ok(answers)
    }

    async fn round(&self, requests: Fields) -> Result<Fields, RpcError> {
        let Services {
            root,
            limits,
            rounds,
            ..
        } = &*self.services;
        // No answer could be admitted.
        if root.is_closed() {
            return Err(self.job.trigger.fire(CancelReason::Shutdown).into());
        }
        match self.job.task() {
            Some(task) => self.answers(&mut task.ask(requests), Duration::MAX).await,
            None => {
                self.answers(
                    &mut rounds.park(&self.job, &self.request, requests)?.answers,
                    limits.round_timeout,
                )
                .await
            }
        }
    }

    async fn answers(
        &self,
        answers: &mut tokio::sync::oneshot::Receiver<Fields>,
        patience: Duration,
    ) -> Result<Fields, RpcError> {
        let reason = tokio::select! {
            biased;
            reason = self.cancel_requested() => reason,
            Ok(answers) = answers => return Ok(answers),
            _ = self.services.root.stopping() => CancelReason::Shutdown,
            () = tokio::time::sleep(patience) => CancelReason::Expired,
        };
        Err(self.job.trigger.fire(reason).into())
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Context")
            .field("id", self.id())
            .field("method", &self.method())
            .finish_non_exhaustive()
    }
}
