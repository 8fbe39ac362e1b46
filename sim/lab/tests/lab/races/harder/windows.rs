//! Races with a narrow window, or that need luck in a crowd.

use tokio::task::yield_now;

use super::{Boxed, Shared, cancel, join, nap, noise, ticker};

/// Cancel-unsafe await: one frame of a minute's worth comes in two parts, 1 ms apart.
pub(super) async fn torn_frame(stop: Boxed<()>, repaired: bool) -> bool {
    let halves = Shared::<u32>::default();
    let reader = halves.spawn(|halves| async move {
        for frame in 0..80 {
            nap(751).await;
            if frame == 58 && !repaired {
                halves.with(|halves| *halves += 1);
                nap(1).await;
                halves.with(|halves| *halves += 1);
            } else {
                halves.with(|halves| *halves += 2);
            }
        }
    });
    let ticker = ticker();
    stop.await;
    cancel([reader, ticker]).await;
    halves.with(|halves| *halves % 2 == 1)
}

/// Accepted work cut off: the drain looks while a job is between two queues, and the journal that
/// would have told of it is being rotated.
pub(super) async fn job_in_transit(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Jobs {
        is_in_transit: bool,
        is_rotating: bool,
    }
    let (jobs, crowd) = (Shared::<Jobs>::default(), noise(100));
    let mover = jobs.spawn(|jobs| async move {
        nap(14).await;
        jobs.with(|jobs| jobs.is_in_transit = !repaired);
        nap(3).await;
        jobs.with(|jobs| jobs.is_in_transit = false);
    });
    let journal = jobs.spawn(|jobs| async move {
        nap(61).await;
        jobs.with(|jobs| jobs.is_rotating = true);
        nap(1).await;
        jobs.with(|jobs| jobs.is_rotating = false);
    });
    stop.await;
    let is_lost = jobs.with(|jobs| jobs.is_in_transit && jobs.is_rotating);
    join([mover, journal]).await;
    cancel(crowd).await;
    is_lost
}

/// Lost wake-up: both consumers find the queue empty, and park only after the push has looked for one.
pub(super) async fn lost_wake_up(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Queue {
        has_item: bool,
        parked: u32,
    }
    let (queue, crowd) = (Shared::<Queue>::default(), noise(50));
    let consumers = [6, 19].map(|after| {
        queue.spawn(|queue| async move {
            nap(after).await;
            if !queue.with(|queue| std::mem::take(&mut queue.has_item)) {
                yield_now().await;
                queue.with(|queue| {
                    queue.has_item &= !repaired;
                    queue.parked += 1;
                });
            }
        })
    });
    let producer = queue.spawn(|queue| async move {
        nap(40).await;
        queue.with(|queue| queue.has_item = queue.parked == 0);
    });
    stop.await;
    join(consumers.into_iter().chain([producer])).await;
    cancel(crowd).await;
    queue.with(|queue| queue.has_item)
}

/// Act after close: a probe that meets a request redials after a backoff, and the stop comes between
/// its look at the pool and its insertion.
pub(super) async fn redial_after_close(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Pool {
        is_busy: bool,
        is_closed: bool,
        connections: u32,
    }
    let pool = Shared::<Pool>::default();
    let request = pool.spawn(|pool| async move {
        nap(25).await;
        pool.with(|pool| pool.is_busy = true);
        nap(2).await;
        pool.with(|pool| pool.is_busy = false);
    });
    let probe = pool.spawn(|pool| async move {
        nap(90).await;
        if pool.with(|pool| pool.is_busy) {
            nap(5_000).await;
            if pool.with(|pool| !pool.is_closed) {
                nap(1).await;
                pool.with(|pool| pool.connections += u32::from(!(repaired && pool.is_closed)));
            }
        }
    });
    stop.await;
    pool.with(|pool| (pool.is_closed, pool.connections) = (true, 0));
    join([request, probe]).await;
    pool.with(|pool| pool.connections > 0)
}

/// Double completion: between a cancellation's look-up and its act, the slot is freed, cleaned and
/// given to another call.
pub(super) async fn reused_slot(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Slot {
        phase: u32,
        has_wrong_victim: bool,
    }
    async fn advance(slot: Shared<Slot>, after: u64, from: u32) {
        nap(after).await;
        slot.with(|slot| slot.phase += u32::from(slot.phase == from));
    }
    let slot = Shared::<Slot>::default();
    let canceller = slot.spawn(|slot| async move {
        nap(4).await;
        if slot.with(|slot| slot.phase == 0) {
            yield_now().await;
            slot.with(|slot| slot.has_wrong_victim = slot.phase == 3 && !repaired);
        }
    });
    let newcomer = slot.spawn(|slot| advance(slot, 12, 2));
    let cleaner = slot.spawn(|slot| advance(slot, 35, 1));
    let owner = slot.spawn(|slot| advance(slot, 58, 0));
    stop.await;
    join([canceller, newcomer, cleaner, owner]).await;
    slot.with(|slot| slot.has_wrong_victim)
}

/// Silent peer pins close: half a minute in, a peer that arrives while the table is being compacted
/// goes unlisted for the 2 ms of its handshake.
pub(super) async fn unlisted_peer(stop: Boxed<()>, repaired: bool) -> bool {
    #[derive(Default)]
    struct Peers {
        is_compacting: bool,
        has_unlisted: bool,
    }
    let peers = Shared::<Peers>::default();
    let compactor = peers.spawn(|peers| async move {
        for _ in 0..5 {
            nap(10_010).await;
            peers.with(|peers| peers.is_compacting = true);
            nap(3).await;
            peers.with(|peers| peers.is_compacting = false);
        }
    });
    let acceptor = peers.spawn(|peers| async move {
        nap(30_075).await;
        peers.with(|peers| peers.has_unlisted = peers.is_compacting && !repaired);
        nap(2).await;
        peers.with(|peers| peers.has_unlisted = false);
    });
    let ticker = ticker();
    stop.await;
    let is_pinned = peers.with(|peers| peers.has_unlisted);
    cancel([compactor, acceptor, ticker]).await;
    is_pinned
}
