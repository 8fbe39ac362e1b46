//! A server with awkward tools, and peers that speak to it by hand.

mod port;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lastorders_mcp::wire::{Identity, LineDecoder, Message};
use lastorders_mcp::{ClientBuilder, Context, Era, RpcError, Server, Stopped, Tool, ToolResult};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use port::*;

pub(crate) const ERAS: [Era; 2] = [Era::Legacy, Era::Modern];
pub(crate) const PIPE_BYTES: usize = 4096;

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn me() -> Identity {
    Identity::new("test", "1")
        .capability("elicitation", json!({}))
        .with_tasks()
}

pub(crate) fn builder() -> ClientBuilder {
    ClientBuilder::new("test", "1")
}

pub(crate) fn call(era: Era, id: i64, tool: &str, millis: u64) -> Message {
    me().call_tool(era, id, tool, json!({ "ms": millis }))
}

pub(crate) fn result(message: Message) -> Value {
    match message {
        Message::Reply {
            outcome: Ok(result),
            ..
        } => result,
        other => panic!("not a result: {other}"),
    }
}

pub(crate) fn error_code(message: Message) -> i64 {
    error(message).code
}

pub(crate) fn error(message: Message) -> RpcError {
    match message {
        Message::Reply {
            outcome: Err(error),
            ..
        } => error,
        other => panic!("not an error: {other}"),
    }
}

pub(crate) fn text(result: &Value) -> &str {
    result["content"][0]["text"]
        .as_str()
        .expect("a block of text")
}

pub(crate) fn alive_tasks() -> usize {
    tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks()
}

/// What the handlers saw.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn note(&self, entry: impl std::fmt::Display) {
        self.0.lock().unwrap().push(entry.to_string());
    }

    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn pause(context: &Context) -> Duration {
    ms(context.arguments()["ms"].as_u64().unwrap_or(0))
}

/// Waits, or logs the reason for its cancellation after 100 ms of cleanup.
async fn wait(context: Context, log: Log) -> Result<ToolResult, RpcError> {
    tokio::select! {
        () = sleep(pause(&context)) => {}
        reason = context.cancel_requested() => {
            assert_eq!(context.cancel_requested().reason(), Some(reason));
            context.progress(f64::MAX, None, None);
            sleep(ms(100)).await;
            log.note(format!("{reason:?}"));
        }
    }
    Ok(ToolResult::text("done"))
}

async fn ask(context: Context, log: Log) -> Result<ToolResult, RpcError> {
    let mut answers = Vec::new();
    for _ in 0..2 {
        let answer = context
            .elicit("word", "A word?", json!({ "type": "object" }))
            .await;
        answers.push(answer.inspect_err(|_| log.note(format!("{:?}", context.cancel_requested().reason())))?["content"]["word"].clone());
    }
    Ok(ToolResult::text(Value::from(answers).to_string()))
}

async fn runner(context: Context, log: Log) -> Result<ToolResult, RpcError> {
    sleep(pause(&context)).await;
    context.scope().spawn(|stop| async move {
        stop.await;
        log.note("runner stopped");
    })?;
    Ok(ToolResult::text("started"))
}

pub(crate) fn server(log: &Log) -> Server {
    fn logging<F>(log: &Log, tool: fn(Context, Log) -> F) -> impl Fn(Context) -> F + use<F> {
        let log = log.clone();
        move |context| tool(context, log.clone())
    }
    let tool = |name| Tool::new(name, "for tests");
    Server::new("kit", "1")
        .tool(tool("wait"), logging(log, wait))
        .tool(tool("ask"), logging(log, ask))
        .tool(tool("runner"), logging(log, runner))
        .tool(
            tool("task"),
            logging(log, |context, log| {
                context.task_or_inline(|context| wait(context, log))
            }),
        )
        .tool(
            tool("asking task"),
            logging(log, |context, log| {
                context.task_or_inline(|context| ask(context, log))
            }),
        )
        .tool(tool("late task"), |context| async move {
            sleep(pause(&context)).await;
            context.start_task(|_| std::future::pending())
        })
        .tool(tool("deaf"), |_| std::future::pending())
        .tool(tool("large"), |_| async {
            Ok(ToolResult::text("x".repeat(100 * PIPE_BYTES)))
        })
        .tool(tool("panic"), |_| -> std::future::Ready<_> {
            panic!("on purpose")
        })
        .tool(tool("count"), |context| async move {
            [1.0, 1.0, 0.5, f64::NAN, 2.0]
                .into_iter()
                .for_each(|step| context.progress(step, Some(2.0), None));
            Ok(ToolResult::text("counted"))
        })
}

pub(crate) struct Running {
    pub(crate) stop: CancellationToken,
    pub(crate) task: JoinHandle<Stopped>,
}

impl Running {
    fn start<F: Future<Output = Stopped> + Send + 'static>(
        serve: impl FnOnce(CancellationToken) -> F,
    ) -> Self {
        let stop = CancellationToken::new();
        Self {
            task: tokio::spawn(serve(stop.clone())),
            stop,
        }
    }

    pub(crate) async fn stop(self) -> Stopped {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}

pub(crate) fn serve(server: Server) -> (Running, DuplexStream) {
    let (near, far) = duplex(PIPE_BYTES);
    (
        Running::start(|stop| server.serve(far, stop.cancelled_owned())),
        near,
    )
}

/// One end of a stdio connection.
pub(crate) struct Lines {
    pub(crate) stream: DuplexStream,
    decoder: LineDecoder,
}

impl Lines {
    pub(crate) fn new(stream: DuplexStream) -> Self {
        Self {
            stream,
            decoder: LineDecoder::default(),
        }
    }

    pub(crate) async fn open(server: Server, era: Era) -> (Running, Self) {
        let (running, stream) = serve(server);
        let mut peer = Self::new(stream);
        if era == Era::Legacy {
            result(peer.ask(me().initialize(0)).await);
            peer.send(Message::initialized()).await;
        }
        (running, peer)
    }

    pub(crate) async fn send(&mut self, message: Message) {
        self.stream.write_all(&message.to_line()).await.unwrap();
    }

    pub(crate) async fn next(&mut self) -> Option<Message> {
        loop {
            if let Some(message) = self.decoder.next_message() {
                return Some(message.unwrap());
            }
            let mut chunk = Vec::new();
            if self.stream.read_buf(&mut chunk).await.unwrap() == 0 {
                assert!(!self.decoder.is_mid_line(), "a torn line");
                return None;
            }
            self.decoder.push(&chunk);
        }
    }

    pub(crate) async fn ask(&mut self, request: Message) -> Message {
        self.send(request).await;
        self.next().await.expect("a reply")
    }

    /// Half-closes, and gives all that is left to read.
    pub(crate) async fn finish(&mut self) -> Vec<Message> {
        self.stream.shutdown().await.unwrap();
        let mut rest = Vec::new();
        while let Some(message) = self.next().await {
            rest.push(message);
        }
        rest
    }
}
