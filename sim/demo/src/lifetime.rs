//! `Lifetime` beside the recipe that it replaces, and as the repair of rmcp's leak.

use std::error::Error;
use std::time::Duration;

use lastorders::{Kind, Lab, Outcome, Sim, Stop};
use lastorders_lifetime::{Lifetime, Periods, Scope};
use rmcp::model::{CallToolRequestParams, CallToolResponse, CallToolResult};
use rmcp::service::{RequestContext, RoleServer};
use rmcp::task_manager::{TaskExit, TaskManager, TaskOptions};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use tokio::task::JoinError;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::register_after_sweep::{call_a_tool, settings};
use crate::trial::Trial;

const HANDLER_DELAY: Duration = Duration::from_millis(50);

/// The first continues the rows of `register-after-sweep`, with the same settings.
pub(crate) fn trials() -> [Trial; 3] {
    let name = "spawn-after-wait";
    [
        Trial::new("register-after-sweep", "rmcp with Lifetime", None, |lab| {
            settings(lab).explore(rmcp_with_lifetime)
        }),
        Trial::new(
            name,
            "token with tracker",
            Some(Kind::Outlived),
            alone(token_with_tracker),
        ),
        Trial::new(name, "Lifetime", None, alone(lifetime)),
    ]
}

fn alone<F>(server: fn(Stop) -> F) -> impl Fn(Lab) -> Outcome
where
    F: Future<Output = Result<(), JoinError>> + Send + 'static,
{
    move |lab| lab.explore(move |sim| async move { _ = sim.server("server", server) })
}

async fn flush_after(stop: impl Future) {
    stop.await;
    sleep(Duration::from_millis(10)).await;
}

/// The closed tracker admits the handler's task, though its wait has already returned.
async fn token_with_tracker(stop: Stop) -> Result<(), JoinError> {
    let (token, tracker) = (CancellationToken::new(), TaskTracker::new());
    let (child_token, tasks) = (token.child_token(), tracker.clone());
    let handler = tokio::spawn(async move {
        sleep(HANDLER_DELAY).await;
        tasks.spawn(flush_after(child_token.cancelled_owned()));
    });
    stop.await;
    token.cancel();
    tracker.close();
    tracker.wait().await;
    handler.await
}

/// The same server. The handler's task is either awaited or refused.
async fn lifetime(stop: Stop) -> Result<(), JoinError> {
    let lifetime = Lifetime::new();
    let scope = lifetime.scope();
    let handler = tokio::spawn(async move {
        sleep(HANDLER_DELAY).await;
        let _admitted_or_refused = scope.spawn(flush_after);
    });
    stop.await;
    lifetime.dispose().await;
    handler.await
}

struct Tools {
    tasks: TaskManager,
    scope: Scope,
}

impl ServerHandler for Tools {
    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        sleep(HANDLER_DELAY).await;
        // rmcp spawns the task itself, so a guard stands for it.
        let guard = self
            .scope
            .guard()
            .map_err(|refused| ErrorData::internal_error(refused.to_string(), None))?;
        self.tasks.spawn(TaskOptions::new(), |task| {
            Box::pin(async move {
                tokio::select! {
                    () = task.cancelled() => {}
                    _ = guard.signal() => {}
                }
                Err(TaskExit::Cancelled)
            })
        });
        Ok(CallToolResult::success(Vec::new()).into())
    }
}

async fn rmcp_with_lifetime(sim: Sim) {
    let (near, far) = sim.pipe(4096);
    sim.server("server", |stop| async move {
        let lifetime = Lifetime::with_periods(Periods::new().drain(Duration::ZERO));
        let tools = Tools {
            tasks: TaskManager::new(),
            scope: lifetime.scope(),
        };
        let mut service = tokio::select! {
            started = tools.serve(near) => started?,
            () = stop.clone() => return Ok(()),
        };
        stop.await;
        lifetime.dispose().await;
        service.close().await?;
        Ok::<_, Box<dyn Error>>(())
    });
    sim.client("client", call_a_tool(far));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recipe_is_caught_and_lifetime_is_clean() {
        for trial in trials() {
            let outcome = trial.run(Lab::new().runs(200).seed(1));
            assert!(
                trial.is_as_expected(&outcome),
                "{}: {outcome}",
                trial.subject
            );
        }
    }
}
