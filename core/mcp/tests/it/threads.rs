//! The promises on a runtime with several threads, where the stop lands in the middle of other work.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lastorders_mcp::{Era, Server, Tool, ToolResult};
use serde_json::Value;
use tokio::task::JoinSet;

use crate::kit::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_call_that_ran_is_answered_and_no_runner_outlives_the_stop() {
    for stop_at in 0..40 {
        let (ran, held) = (Arc::new(AtomicUsize::new(0)), Arc::new(()));
        let (counter, weak) = (ran.clone(), Arc::downgrade(&held));
        let server = Server::new("s", "1").tool(Tool::new("t", ""), move |context| {
            if counter.fetch_add(1, SeqCst) == stop_at {
                context.server_scope().close("enough");
            }
            let held = weak.upgrade();
            let _ = context
                .scope()
                .spawn(|stop| async move { (stop.await, drop(held)) });
            async { Ok(ToolResult::text("ran")) }
        });
        let (running, port) = Port::open(server);
        let mut callers = JoinSet::new();
        for era in [Era::Legacy, Era::Modern].repeat(2) {
            let port = port.clone();
            callers.spawn(async move {
                let Ok(client) = port.client(builder().era(era)).await else {
                    return 0;
                };
                let mut answered = 0;
                while client.call_tool("t", Value::Null).await.is_ok() {
                    answered += 1;
                }
                let _ = client.close().await;
                answered
            });
        }
        running.task.await.unwrap();
        assert_eq!(Arc::strong_count(&held), 1);
        assert_eq!(
            callers.join_all().await.into_iter().sum::<usize>(),
            ran.load(SeqCst)
        );
    }
}
