//! Races modelled on faults of the field trials. The search was tuned on these.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;

use super::{Boxed, Shared, cancel, join, nap, noise, ticker};

/// rmcp's task manager: a call passes the check for a shutdown, and starts its task after the sweep.
pub(super) async fn task_after_shutdown(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Manager {
        is_shut: bool,
        tasks: u32,
    }
    let (manager, crowd) = (Shared::<Manager>::default(), noise(12));
    let (calls, mut queue) = mpsc::unbounded_channel();
    let client = tokio::spawn(async move {
        for is_long in [false, false, true, false] {
            nap(7).await;
            let _ = calls.send(is_long);
        }
    });
    let service = manager.spawn(|manager| async move {
        while let Some(is_long) = queue.recv().await {
            if is_long && manager.with(|manager| !manager.is_shut) {
                yield_now().await;
                manager.with(|manager| manager.tasks += u32::from(!(repaired && manager.is_shut)));
            }
        }
    });
    stop.await;
    nap(2).await;
    manager.with(|manager| {
        *manager = Manager {
            is_shut: true,
            tasks: 0,
        }
    });
    join([client, service]).await;
    cancel(crowd).await;
    manager.with(|manager| manager.tasks > 0)
}

/// rmcp's `close`: it waits for a tool only so long, and then reports that all is done.
pub(super) async fn close_gives_up(stop: Boxed<()>, repaired: bool) -> bool {
    let running = Shared::<u32>::default();
    let tool = running.spawn(|running| async move {
        nap(20).await;
        running.with(|running| *running += 1);
        for _ in 0..3 {
            nap(4).await;
        }
        running.with(|running| *running -= 1);
    });
    stop.await;
    let was_running = running.with(|running| *running > 0);
    for _ in 0..4 {
        nap(10).await;
    }
    let is_cut_off = was_running && !repaired && running.with(|running| *running > 0);
    join([tool]).await;
    is_cut_off
}

/// rmcp's HTTP sessions: a POST finds its session, and a DELETE closes it before the reply.
pub(super) async fn delete_races_post(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Session {
        is_listed: bool,
        has_worker: bool,
        errors: u32,
    }
    let (session, crowd) = (Shared::<Session>::default(), noise(8));
    session.with(|session| {
        session.is_listed = true;
        session.has_worker = true;
    });
    let post = session.spawn(|session| async move {
        nap(12).await;
        if session.with(|session| session.is_listed) {
            yield_now().await;
            session.with(|session| session.errors += u32::from(!session.has_worker && !repaired));
        }
    });
    let delete = session.spawn(|session| async move {
        nap(30).await;
        session.with(|session| session.is_listed = false);
        nap(1).await;
        session.with(|session| session.has_worker = false);
    });
    stop.await;
    join([post, delete]).await;
    cancel(crowd).await;
    session.with(|session| session.errors > 0)
}

/// rmcp's stdio loop: at EOF it leaves, though a handler's reply has yet to reach its queue.
pub(super) async fn reply_lost_at_eof(stop: Boxed<()>, repaired: bool) -> bool {
    let (replies, mut queue) = mpsc::unbounded_channel();
    let accepted = Shared::<u32>::default();
    let handlers = [3, 9, 21].map(|after| {
        let replies = replies.clone();
        accepted.spawn(|accepted| async move {
            nap(after).await;
            accepted.with(|accepted| *accepted += 1);
            yield_now().await;
            let _ = replies.send(());
        })
    });
    drop(replies);
    let ticker = ticker();
    stop.await;
    let owed = accepted.with(|accepted| *accepted);
    nap(5).await;
    let mut written = 0;
    while queue.try_recv().is_ok() {
        written += 1;
    }
    join(handlers).await;
    while repaired && queue.try_recv().is_ok() {
        written += 1;
    }
    cancel([ticker]).await;
    written < owed
}

/// axum-server's idle connection: it subscribes to the shutdown after the one notice has gone out.
pub(super) async fn idle_connection_untold(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Server {
        is_closing: bool,
        untold: u32,
    }
    let (server, crowd) = (Shared::<Server>::default(), noise(20));
    let (accepted, taken) = oneshot::channel();
    let acceptor = server.spawn(|server| async move {
        tokio::time::sleep(Duration::from_secs(8)).await;
        let _ = accepted.send(server.with(|server| !server.is_closing));
    });
    let connection = server.spawn(|server| async move {
        if taken.await == Ok(true) {
            server.with(|server| server.untold += u32::from(server.is_closing && !repaired));
        }
    });
    let ticker = ticker();
    stop.await;
    yield_now().await;
    server.with(|server| server.is_closing = true);
    join([acceptor, connection]).await;
    cancel(crowd.into_iter().chain([ticker])).await;
    server.with(|server| server.untold > 0)
}

/// bb8's pool: a connection comes back between a getter's look at the pool and its joining the queue.
pub(super) async fn returned_between_locks(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Pool {
        idle: u32,
        waiters: u32,
    }
    let pool = Shared::<Pool>::default();
    let holders = [25, 26].map(|after| {
        pool.spawn(|pool| async move {
            nap(after).await;
            pool.with(|pool| match pool.waiters {
                0 => pool.idle += 1,
                _ => pool.waiters -= 1,
            });
        })
    });
    let getter = pool.spawn(|pool| async move {
        nap(10).await;
        if pool.with(|pool| pool.idle == 0) {
            yield_now().await;
            pool.with(|pool| pool.waiters += u32::from(!repaired || pool.idle == 0));
        }
    });
    stop.await;
    join(holders.into_iter().chain([getter])).await;
    pool.with(|pool| pool.waiters > 0)
}
