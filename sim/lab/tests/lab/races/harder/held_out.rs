//! Races modelled on faults of the field trials. These judge the search, which was not tuned on them.

use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;

use super::{Boxed, Shared, cancel, join, nap, noise, ticker};

/// rmcp's token: cancelling it frees the drain, and ends a response whose reply is on its way.
pub(super) async fn cure_cuts_a_call(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Call {
        is_answered: bool,
        is_written: bool,
        is_cancelled: bool,
    }
    let (call, crowd) = (Shared::<Call>::default(), noise(10));
    let (reply, replied) = oneshot::channel();
    let tool = call.spawn(|call| async move {
        nap(35).await;
        if call.with(|call| !call.is_cancelled) {
            call.with(|call| call.is_answered = true);
            let _ = reply.send(());
        }
    });
    let response = call.spawn(|call| async move {
        if replied.await.is_ok() {
            yield_now().await;
            call.with(|call| call.is_written = repaired || !call.is_cancelled);
        }
    });
    stop.await;
    nap(1).await;
    call.with(|call| call.is_cancelled = true);
    join([tool, response]).await;
    cancel(crowd).await;
    call.with(|call| call.is_answered && !call.is_written)
}

/// rmcp's stateless POST: its work is handed over, the stop refuses it, and it runs all the same.
pub(super) async fn refused_and_run(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Post {
        is_stopped: bool,
        is_refused: bool,
        has_run: bool,
    }
    let post = Shared::<Post>::default();
    let (work, mut queue) = mpsc::unbounded_channel();
    let front = post.spawn(|post| async move {
        nap(2_500).await;
        if post.with(|post| !post.is_stopped) {
            let _ = work.send(());
            nap(1).await;
            post.with(|post| post.is_refused = post.is_stopped && !post.has_run && !repaired);
        }
    });
    let worker = post.spawn(|post| async move {
        while queue.recv().await.is_some() {
            post.with(|post| post.has_run = true);
        }
    });
    let ticker = ticker();
    stop.await;
    post.with(|post| post.is_stopped = true);
    join([front, worker]).await;
    cancel([ticker]).await;
    post.with(|post| post.is_refused && post.has_run)
}

/// rmcp's `Auto` client: its probe times out, and the server takes the late probe and the old
/// handshake in the wrong order.
pub(super) async fn silent_downgrade(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Link {
        is_probed: bool,
        is_legacy: bool,
    }
    let (link, crowd) = (Shared::<Link>::default(), noise(15));
    let (probe, probed) = oneshot::channel();
    let server = link.spawn(|link| async move {
        let _ = probed.await;
        nap(2).await;
        link.with(|link| link.is_probed = true);
    });
    let client = link.spawn(|link| async move {
        nap(5).await;
        let _ = probe.send(());
        nap(60).await;
        if link.with(|link| !link.is_probed) {
            nap(3).await;
            link.with(|link| link.is_legacy = !link.is_probed && !repaired);
        }
    });
    stop.await;
    join([server, client]).await;
    cancel(crowd).await;
    link.with(|link| link.is_legacy)
}

/// rmcp's session table: a first POST is rejected after the sweep has passed its half-made session.
pub(super) async fn session_left_behind(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Table {
        pending: u32,
        listed: u32,
        is_swept: bool,
    }
    let table = Shared::<Table>::default();
    let posts = [(4, true), (18, false), (33, true)].map(|(after, is_valid)| {
        table.spawn(|table| async move {
            nap(after).await;
            if table.with(|table| table.is_swept) {
                return;
            }
            table.with(|table| table.pending += 1);
            yield_now().await;
            table.with(|table| {
                table.pending -= 1;
                let is_removed = table.is_swept && (is_valid || repaired);
                table.listed += u32::from(!is_removed);
            });
        })
    });
    stop.await;
    for _ in 0..2 {
        yield_now().await;
    }
    table.with(|table| {
        table.is_swept = true;
        table.listed = 0;
    });
    join(posts).await;
    table.with(|table| table.listed > 0)
}

/// tonic's drain: the accept loop has ended and the port is still open, so a newcomer waits.
pub(super) async fn newcomer_in_the_backlog(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Port {
        is_draining: bool,
        calls: u32,
        backlog: u32,
    }
    let (port, crowd) = (Shared::<Port>::default(), noise(25));
    let call = port.spawn(|port| async move {
        nap(15).await;
        if port.with(|port| !port.is_draining) {
            port.with(|port| port.calls += 1);
            nap(6).await;
            port.with(|port| port.calls -= 1);
        }
    });
    let newcomer = port.spawn(|port| async move {
        nap(48).await;
        port.with(|port| {
            port.backlog += u32::from(port.is_draining && port.calls > 0 && !repaired)
        });
    });
    stop.await;
    port.with(|port| port.is_draining = true);
    join([call, newcomer]).await;
    cancel(crowd).await;
    port.with(|port| port.backlog > 0)
}

/// h2's last handle: it is dropped after the connection has counted its handles, and before it parks.
pub(super) async fn last_handle_dropped(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Connection {
        dropped: u32,
        is_parked: bool,
    }
    const HANDLES: u32 = 3;
    let connection = Shared::<Connection>::default();
    let handles = [6, 14, 41].map(|after| {
        connection.spawn(|connection| async move {
            nap(after).await;
            connection.with(|connection| {
                connection.dropped += 1;
                connection.is_parked &= connection.dropped < HANDLES;
            });
        })
    });
    let driver = connection.spawn(|connection| async move {
        nap(20).await;
        if connection.with(|connection| connection.dropped < HANDLES) {
            yield_now().await;
            connection.with(|it| it.is_parked = !(repaired && it.dropped == HANDLES));
        }
    });
    let ticker = ticker();
    stop.await;
    join(handles.into_iter().chain([driver])).await;
    cancel([ticker]).await;
    connection.with(|connection| connection.is_parked)
}
