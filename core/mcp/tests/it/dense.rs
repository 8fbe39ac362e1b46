//! Arguments that are far larger as a `Value` than as text.

use std::collections::BTreeMap;

use lastorders_mcp::wire::{MAX_MESSAGE_BYTES, Message, code, header};
use lastorders_mcp::{Context, Era, Limits, RpcError, Server, Tool, ToolResult};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::kit::*;

const POINT: &str = r#"{"x":1,"y":2}"#;
const ROOM: usize = 1 << 20;
/// As a `Value`, this many points take over 2 MB.
const MANY: usize = 3000;

#[derive(Deserialize)]
struct Point {
    x: u64,
    y: u64,
}

#[derive(Deserialize)]
struct Plot<P> {
    points: Vec<P>,
}

async fn sum(_: Context, plot: Plot<Point>) -> Result<ToolResult, RpcError> {
    let sum: u64 = plot.points.iter().map(|point| point.x + point.y).sum();
    Ok(ToolResult::text(sum.to_string()))
}

/// A server with `ROOM`, whose tool `plot` keeps points of type `P` for a second.
fn keeping<P: DeserializeOwned + Send + 'static>() -> Server {
    let keep = |_, plot: Plot<P>| async move {
        sleep(ms(1000)).await;
        Ok(ToolResult::text(plot.points.len().to_string()))
    };
    cramped().typed_tool(Tool::new("plot", ""), keep)
}

fn cramped() -> Server {
    let mut limits = Limits::default();
    limits.server_bytes = ROOM;
    server(&Log::default()).limits(limits)
}

fn plot(era: Era, tool: &str, point: Value, count: usize) -> Message {
    me().call_tool(era, 1, tool, json!({ "points": vec![point; count] }))
}

fn point() -> Value {
    POINT.parse().unwrap()
}

/// Posts a call with `count` points, which are built as text to spare the test their memory.
async fn post_points(port: &Port, count: usize) -> Value {
    let shape = me().call_tool(Era::Modern, 1, "plot", json!({ "points": ["here"] }));
    let body = shape
        .to_string()
        .replace(r#""here""#, &vec![POINT; count].join(","));
    let headers = header::for_post(&shape, None, None);
    result(port.send("POST /mcp", headers, &body).await.reply().await)
}

async fn ask(server: Server, request: Message) -> Message {
    Lines::open(server, Era::Modern).await.1.ask(request).await
}

#[tokio::test(start_paused = true)]
async fn by_default_a_plain_tool_is_given_5_7_mb_of_points() {
    let count = 5_700_000 / (POINT.len() + 1);
    let server = Server::new("s", "1").tool(Tool::new("plot", ""), |context| async move {
        let points = context.arguments()["points"].as_array().unwrap();
        Ok(ToolResult::text(points.len().to_string()))
    });
    let (_running, port) = Port::open(server);
    assert_eq!(text(&post_points(&port, count).await), count.to_string());
}

#[tokio::test(start_paused = true)]
async fn by_default_a_typed_tool_is_given_a_whole_message_of_points() {
    let count = (MAX_MESSAGE_BYTES - 1000) / (POINT.len() + 1);
    let (_running, port) = Port::open(Server::new("s", "1").typed_tool(Tool::new("plot", ""), sum));
    assert_eq!(
        text(&post_points(&port, count).await),
        (3 * count).to_string()
    );
}

#[tokio::test(start_paused = true)]
async fn by_default_the_client_takes_a_reply_with_4_9_mb_of_points() {
    let count = 4_900_000 / (POINT.len() + 1);
    let server = Server::new("s", "1")
        .fallback(move |_| async move { Ok(json!({ "points": vec![point(); count] })) });
    let (_running, port) = Port::open(server);
    let client = port.client(builder()).await.unwrap();
    let reply = client.request("points/get", Value::Null).await.unwrap();
    assert_eq!(reply["points"].as_array().unwrap().len(), count);
}

#[tokio::test(start_paused = true)]
async fn a_typed_tool_goes_without_the_value_only_when_that_could_never_fit() {
    let look = |context: Context, plot: Plot<Point>| async move {
        let seen = json!([
            plot.points.len(),
            context.arguments().is_object(),
            context.params()["name"],
            context.client_capabilities()["elicitation"],
        ]);
        Ok(ToolResult::text(seen.to_string()))
    };
    for era in ERAS {
        let server = cramped().typed_tool(Tool::new("look", ""), look);
        let (_running, mut peer) = Lines::open(server, era).await;
        for (count, has_value) in [(MANY / 3, true), (MANY, false)] {
            let seen = result(peer.ask(plot(era, "look", point(), count)).await);
            assert_eq!(
                text(&seen),
                json!([count, has_value, "look", {}]).to_string()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_as_heavy_as_a_value_is_refused_for_good() {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "only its size matters")]
    enum Wrapped {
        Any(Option<Value>),
    }
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "only its size matters")]
    struct Wide {
        unsent: Option<[u64; 32]>,
        neither: Option<[u64; 32]>,
    }
    for (server, point) in [
        (keeping::<Value>(), point()),
        (keeping::<BTreeMap<String, u64>>(), point()),
        (keeping::<Wrapped>(), json!({ "Any": point() })),
        (keeping::<Box<Wide>>(), point()),
    ] {
        let refusal = error(ask(server, plot(Era::Modern, "plot", point, MANY)).await);
        assert_eq!(refusal.code, code::INVALID_REQUEST);
        assert!(
            refusal.message.contains("limit of 1048576 bytes"),
            "{refusal}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn every_shape_of_type_is_read_while_it_is_counted_and_a_misfit_is_named() {
    #[derive(Debug, Deserialize, PartialEq)]
    enum Shape {
        Dot,
        Named(String),
        Pair(i8, f32),
        Wide {
            of: Option<u128>,
            by: BTreeMap<u8, (bool, char, ())>,
        },
    }
    #[derive(Deserialize)]
    struct Drawing {
        shapes: Vec<Shape>,
    }
    let shapes = json!(["Dot", { "Named": "a\n" }, { "Pair": [-1, 0.5] }, { "Wide": { "of": 7, "by": { "1": [true, "c", null] } } }]);
    let expected: Vec<Shape> = serde_json::from_value(shapes.clone()).unwrap();
    let server = || {
        cramped().typed_tool(Tool::new("draw", ""), |_, drawing: Drawing| async move {
            Ok(ToolResult::text(format!("{:?}", drawing.shapes)))
        })
    };
    let draw = |shapes| {
        let arguments = json!({ "shapes": shapes, "skipped": vec![point(); MANY] });
        me().call_tool(Era::Modern, 1, "draw", arguments)
    };
    let drawn = result(ask(server(), draw(shapes)).await);
    assert_eq!(text(&drawn), format!("{expected:?}"));
    let misfit = result(ask(server(), draw(json!(["Dot", { "Named": 1 }]))).await);
    assert!(
        text(&misfit).starts_with("invalid arguments: shapes[1].Named"),
        "{misfit}"
    );
}

#[tokio::test(start_paused = true)]
async fn typed_arguments_count_until_a_handler_that_dropped_its_context_ends() {
    // The first is counted as a `Value` and the second as its type. Each takes over half of the room.
    for count in [MANY / 4, 4 * MANY] {
        let (_running, port) = Port::open(keeping::<Point>());
        let post = || port.post(None, plot(Era::Modern, "plot", point(), count));
        let first = post().await;
        sleep(ms(1)).await;
        assert_eq!(error_code(post().await.reply().await), code::BUSY);
        result(first.reply().await);
        result(post().await.reply().await);
    }
}

#[tokio::test(start_paused = true)]
async fn typed_arguments_count_until_a_task_that_dropped_its_context_ends() {
    let start = |context: Context, plot: Plot<Point>| {
        context.task_or_inline(|_| async move {
            sleep(ms(1000)).await;
            Ok(ToolResult::text(plot.points.len().to_string()))
        })
    };
    let (_running, port) = Port::open(cramped().typed_tool(Tool::new("plot", ""), start));
    let post = || port.post(None, plot(Era::Modern, "plot", point(), 4 * MANY));
    assert_eq!(result(post().await.reply().await)["resultType"], "task");
    sleep(ms(1)).await;
    assert_eq!(error_code(post().await.reply().await), code::BUSY);
    sleep(ms(1000)).await;
    assert_eq!(result(post().await.reply().await)["resultType"], "task");
}

#[tokio::test(start_paused = true)]
async fn a_retry_needs_no_room_for_the_arguments_that_it_repeats() {
    let (_running, mut peer) = Lines::open(cramped(), Era::Modern).await;
    let request = plot(Era::Modern, "ask", point(), MANY / 3);
    let mut params = request.params().clone();
    let first = result(peer.ask(request).await);
    params["requestState"] = first["requestState"].clone();
    params["inputResponses"] = json!({ "word": { "action": "decline" } });
    let second = result(peer.ask(Message::request(2, "tools/call", params)).await);
    assert_eq!(second["resultType"], "input_required");
}
