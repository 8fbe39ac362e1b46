//! Carries out what `route` decides, for any transport.

use std::sync::Arc;

use futures_util::Stream;
use lastorders_lifetime::{Lifetime, Periods, Scope};
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::builder::{Handler, Registered, Server};
use super::call::{Call, Exchange, Peer};
use super::cancel::Trigger;
use super::changes::{Changes, List};
use super::context::{Context, Services};
use super::job::{Job, Output};
use super::limits::Timing;
use super::outgoing::{Allowance, Outgoing};
use super::request::{Reading, Request};
use super::route::{self, Action, Description, Terms};
use super::tasks::{Fields, Tasks};
use crate::budget::Budget;
use crate::wire::{Message, RpcError, excerpt};

pub(super) enum Answer {
    Now(Outgoing),
    Later(Exchange),
}

pub(super) struct Engine {
    pub(super) description: Arc<Description>,
    pub(super) services: Arc<Services>,
    tools: Vec<Registered>,
    fallback: Option<Handler>,
    calls: Arc<Semaphore>,
    pub(super) budget: Budget,
}

impl Engine {
    pub(super) fn start(server: Server, default_timing: Timing) -> (Self, Lifetime) {
        let Server {
            description,
            tools,
            fallback,
            hooks,
            notifier,
            limits,
            timing,
        } = server;
        let timing = timing.unwrap_or(default_timing);
        let share = timing.cleanup / u32::try_from(hooks.len().max(1)).unwrap_or(u32::MAX);
        let lifetime = Lifetime::with_periods(
            Periods::new()
                .drain(timing.drain)
                .grace(timing.grace)
                .cleanup(share),
        );
        for hook in hooks {
            lifetime.on_dispose(hook).expect("a new lifetime is open");
        }
        let root = lifetime.scope();
        let budget = limits.server_budget();
        let services = Services {
            root,
            limits,
            timing,
            notifier,
            tasks: Tasks::new(&budget),
            rounds: Default::default(),
        };
        let calls = Arc::new(Semaphore::new(limits.calls.min(Semaphore::MAX_PERMITS)));
        (
            Self {
                description: Arc::new(description),
                services: Arc::new(services),
                tools,
                fallback,
                calls,
                budget,
            },
            lifetime,
        )
    }

    /// The allowance of a new connection.
    pub(super) fn allowance(&self) -> Arc<Allowance> {
        Allowance::new(self.services.limits.connection_budget(&self.budget))
    }

    /// Frees what has expired. Call it before taking on more, since no timer does.
    pub(super) fn make_room(&self) {
        self.services.tasks.forget_expired();
    }

    pub(super) fn answer(&self, peer: &Peer, request: Request) -> Answer {
        let (id, allowance) = (request.id.clone(), request.allowance.clone());
        self.try_answer(peer, request)
            .unwrap_or_else(|error| Answer::Now(allowance.reply(Message::reply(id, Err(error)))))
    }

    fn try_answer(&self, peer: &Peer, request: Request) -> Result<Answer, RpcError> {
        if peer.scope.is_closed() {
            return Err(self.refusal());
        }
        peer.check_free(&request.id)?;
        let Request {
            method,
            outline: params,
            terms,
            ..
        } = &request;
        let task = || self.services.tasks.get(route::text(params, "taskId")?);
        let result = match route::action(terms, method, params)? {
            Action::Ping => json!({}),
            Action::Discover => self.description.discover(),
            Action::Initialize => {
                let (version, result) = self.description.initialize(params)?;
                peer.handshake
                    .set(request.settle(version)?)
                    .map_err(|_| RpcError::invalid_request("initialize was sent twice"))?;
                result
            }
            Action::GetTask => task()?.fetch(),
            Action::UpdateTask => {
                let (task, (responses, held)) = (task()?, request.responses()?);
                task.update(responses, held);
                json!({})
            }
            Action::CancelTask => {
                task()?.cancel();
                json!({})
            }
            Action::Listen => return self.listen(peer, request).map(Answer::Later),
            Action::Resume => {
                return self
                    .services
                    .rounds
                    .resume(peer, request, self.description.clone())
                    .map(Answer::Later);
            }
            Action::ListTools if !self.tools.is_empty() || self.fallback.is_none() => {
                json!({ "tools": self.tools.iter().map(|it| &it.tool.listing).collect::<Vec<_>>() })
            }
            action => {
                let handler = self.handler(&action, method, params)?.clone();
                return self.spawn(peer, request, handler).map(Answer::Later);
            }
        };
        let outcome = self.description.stamp(terms.era, method, result);
        Ok(Answer::Now(
            request.allowance.reply(Message::reply(request.id, outcome)),
        ))
    }

    fn tool(&self, name: &str) -> Option<&Registered> {
        self.tools.iter().find(|it| it.tool.name == name)
    }

    pub(super) fn reading(&self, terms: &Terms, method: &str, params: &Value) -> Reading {
        let tool = params["name"].as_str().and_then(|name| self.tool(name));
        match route::action(terms, method, params) {
            Ok(Action::Resume) => Reading::Never,
            Ok(Action::CallTool) if tool.is_some_and(|it| it.is_typed) => Reading::AsType,
            _ => Reading::AsValue,
        }
    }

    fn handler(&self, action: &Action, method: &str, params: &Value) -> Result<&Handler, RpcError> {
        if *action != Action::CallTool {
            return self
                .fallback
                .as_ref()
                .ok_or_else(|| RpcError::method_not_found(method));
        }
        let name = route::text(params, "name")?;
        if !params["arguments"].is_object() && !params["arguments"].is_null() {
            return Err(RpcError::invalid_params("\"arguments\" must be an object"));
        }
        self.tool(name)
            .map(|it| &it.handler)
            .or(self.fallback.as_ref().filter(|_| self.tools.is_empty()))
            .ok_or_else(|| RpcError::invalid_params(format!("unknown tool {:?}", excerpt(name))))
    }

    /// Why a peer's scope is closed.
    pub(super) fn refusal(&self) -> RpcError {
        if self.services.root.is_closed() {
            RpcError::stopping()
        } else {
            RpcError::no_session()
        }
    }

    fn permit(&self) -> Result<OwnedSemaphorePermit, RpcError> {
        self.calls
            .clone()
            .try_acquire_owned()
            .map_err(|_| RpcError::busy(self.services.limits.calls, "calls in flight"))
    }

    fn spawn(
        &self,
        peer: &Peer,
        mut request: Request,
        handler: Handler,
    ) -> Result<Exchange, RpcError> {
        let permit = self.permit()?;
        let trigger = Trigger::new(peer.scope.cancelled());
        let call = Call::new(&mut request, self.description.clone(), trigger.clone());
        let exchange = peer.admit(&call)?;
        let job = Job::new(trigger, Output::call(call));
        let context = Context {
            services: self.services.clone(),
            scope: peer.scope.clone(),
            request: Arc::new(request),
            job: job.clone(),
        };
        let work = async move {
            // Otherwise a burst of small requests could leave any amount of replies unread.
            context.request.allowance.caught_up().await;
            if let Some(reason) = context.job.trigger.reason() {
                return Err(reason.into());
            }
            // Called inside the future, so that a panic before the first await is caught too.
            handler(context).await
        };
        let grace = self.services.timing.grace;
        peer.scope
            .spawn_in_flight(|_| job.run(grace, Some(permit), work))
            .map_err(|_| self.refusal())?;
        Ok(exchange)
    }

    fn listen(&self, peer: &Peer, mut request: Request) -> Result<Exchange, RpcError> {
        let filter = route::fields(request.outline["notifications"].clone(), "notifications")?;
        let wanted = |list: &List| filter.get(&list.filter()) == Some(&json!(true));
        let lists: Vec<_> = List::declared(&self.description.capabilities)
            .filter(wanted)
            .collect();
        let granted: Fields = lists
            .iter()
            .map(|list| (list.filter(), json!(true)))
            .collect();
        let mut changes = self.services.notifier.watch(lists);

        let permit = self.permit()?;
        let trigger = Trigger::new(peer.scope.stopping());
        let call = Call::new(&mut request, self.description.clone(), trigger.clone());
        let exchange = peer.admit(&call)?;
        let mut acknowledgement = call.subscription_tag();
        acknowledgement["notifications"] = granted.into();
        call.notify("notifications/subscriptions/acknowledged", acknowledgement);
        let subscription = Subscription {
            call,
            _permit: permit,
        };
        let relay = async move {
            while let Some(list) = until(trigger.requested(), changes.next()).await {
                subscription.tell(list);
            }
        };
        peer.scope.spawn(|_| relay).map_err(|_| self.refusal())?;
        Ok(exchange)
    }

    /// What a legacy session is to be told. Each change goes to only one of the streams that share this.
    pub(super) fn session_changes(&self) -> SharedChanges {
        let lists = List::declared(&self.description.capabilities).collect();
        Arc::new(tokio::sync::Mutex::new(self.services.notifier.watch(lists)))
    }
}

pub(super) type SharedChanges = Arc<tokio::sync::Mutex<Changes>>;

/// A legacy session's unprompted notifications, until its scope begins to close.
pub(super) fn announcements(
    changes: SharedChanges,
    scope: Scope,
) -> impl Stream<Item = Message> + Send {
    futures_util::stream::unfold((changes, scope), |(changes, scope)| async move {
        let list = until(scope.stopping(), async {
            changes.lock().await.next().await
        })
        .await?;
        Some((
            Message::notification(&list.notification(), Value::Null),
            (changes, scope),
        ))
    })
}

async fn until<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = stop => None,
        done = work => Some(done),
    }
}

/// Sends the final result on drop, so that even an aborted subscription ends gracefully.
struct Subscription {
    call: Arc<Call>,
    _permit: OwnedSemaphorePermit,
}

impl Subscription {
    fn tell(&self, list: List) {
        self.call
            .notify(&list.notification(), self.call.subscription_tag());
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.call.reply(Ok(self.call.subscription_tag()));
    }
}
