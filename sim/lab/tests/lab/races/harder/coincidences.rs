//! Races that need several things to coincide.

use tokio::task::yield_now;

use super::{Boxed, Shared, cancel, join, nap, noise, ticker};

/// Stop not delivered: for 1 ms of its minute, a worker is not subscribed to the stop.
pub(super) async fn deaf_reload(stop: Boxed<()>, repaired: bool) -> bool {
    let is_deaf = Shared::<bool>::default();
    let worker = is_deaf.spawn(|is_deaf| async move {
        for second in 0..60 {
            nap(1_003).await;
            if second == 37 {
                is_deaf.with(|is_deaf| *is_deaf = !repaired);
                nap(1).await;
                is_deaf.with(|is_deaf| *is_deaf = false);
            }
        }
    });
    let ticker = ticker();
    stop.await;
    let is_lost = is_deaf.with(|is_deaf| *is_deaf);
    cancel([worker, ticker]).await;
    is_lost
}

/// Close returns early: each of three stages is uncounted while it hands a job over.
pub(super) async fn three_hand_overs(stop: Boxed<()>, repaired: bool) -> bool {
    async fn stage(uncounted: Shared<u32>, starts_in: u64, repaired: bool) {
        nap(starts_in).await;
        uncounted.with(|count| *count += u32::from(!repaired));
        nap(2).await;
        uncounted.with(|count| *count -= u32::from(!repaired));
        nap(30).await;
    }
    let uncounted = Shared::default();
    let reader = uncounted.spawn(|count| stage(count, 5, repaired));
    let parser = uncounted.spawn(|count| stage(count, 33, repaired));
    let writer = uncounted.spawn(|count| stage(count, 71, repaired));
    stop.await;
    let looks_idle = uncounted.with(|count| *count == 3);
    join([reader, parser, writer]).await;
    looks_idle
}

/// Register after sweep: an upgrade must both start and end within a sweep that has two passes.
pub(super) async fn late_upgrade(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Table {
        passes: u32,
        upgraded: u32,
    }
    let (table, crowd) = (Shared::<Table>::default(), noise(100));
    let handler = table.spawn(|table| async move {
        nap(17).await;
        if table.with(|table| table.passes == 0) {
            yield_now().await;
            table.with(|table| table.upgraded += u32::from(!repaired || table.passes == 0));
        }
    });
    stop.await;
    for _ in 0..2 {
        table.with(|table| (table.passes, table.upgraded) = (table.passes + 1, 0));
        nap(20).await;
    }
    join([handler]).await;
    cancel(crowd).await;
    table.with(|table| table.upgraded > 0)
}

/// Double completion: a call and its cancellation each check twice, and take turns at every step.
pub(super) async fn double_reply(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Call {
        is_claimed: bool,
        replies: u32,
    }
    async fn answer(call: Shared<Call>, after: u64, repaired: bool) {
        nap(after).await;
        if call.with(|call| call.is_claimed) {
            return;
        }
        yield_now().await;
        if call.with(|call| std::mem::replace(&mut call.is_claimed, true)) && repaired {
            return;
        }
        nap(3).await;
        if call.with(|call| call.replies == 0) {
            yield_now().await;
            call.with(|call| call.replies += 1);
        }
    }
    let call = Shared::default();
    let result = call.spawn(|call| answer(call, 10, repaired));
    let timeout = call.spawn(|call| answer(call, 45, repaired));
    stop.await;
    join([result, timeout]).await;
    call.with(|call| call.replies > 1)
}

/// Orphaned waiter: a follower sees a fetch in flight, and joins it after the stop has failed it.
pub(super) async fn orphaned_follower(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Fetch {
        is_in_flight: bool,
        is_closed: bool,
        waiters: u32,
    }
    let (fetch, crowd) = (Shared::<Fetch>::default(), noise(30));
    let leader = fetch.spawn(|fetch| async move {
        nap(8).await;
        fetch.with(|fetch| fetch.is_in_flight = true);
        nap(2).await;
        fetch.with(|fetch| {
            fetch.is_in_flight = false;
            fetch.waiters *= u32::from(fetch.is_closed && !repaired);
        });
    });
    let follower = fetch.spawn(|fetch| async move {
        nap(52).await;
        if fetch.with(|fetch| fetch.is_in_flight && !fetch.is_closed) {
            nap(1).await;
            fetch.with(|fetch| fetch.waiters += u32::from(fetch.is_in_flight));
        }
    });
    stop.await;
    fetch.with(|fetch| (fetch.is_closed, fetch.waiters) = (true, 0));
    join([leader, follower]).await;
    cancel(crowd).await;
    fetch.with(|fetch| fetch.waiters > 0)
}

/// Session never reclaimed: a request revives a session that is being reaped, a second one catches
/// it half restored and copies it, and the stop comes during the copy.
pub(super) async fn revived_session(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Clone, Copy, Default, PartialEq)]
    enum Session {
        #[default]
        Settled,
        Reaping,
        Restoring,
        Copying,
    }
    async fn step(session: Shared<Session>, after: u64, [from, to]: [Session; 2], lasts: u64) {
        nap(after).await;
        let enter = |now: &mut Session| (*now == from).then(|| *now = to);
        if session.with(enter).is_some() {
            nap(lasts).await;
            session.with(|now| (*now == to).then(|| *now = Session::Settled));
        }
    }
    use Session::{Copying, Reaping, Restoring, Settled};
    let session = Shared::default();
    let reaper = session.spawn(|it| step(it, 20, [Settled, Reaping], 2));
    let first = session.spawn(|it| step(it, 47, [Reaping, Restoring], 3));
    let second = session.spawn(|it| step(it, 88, [Restoring, Copying], 1));
    stop.await;
    let is_missed = !repaired && session.with(|now| *now == Copying);
    join([reaper, first, second]).await;
    is_missed
}
