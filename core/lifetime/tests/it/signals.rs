use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use lastorders_lifetime::{Cause, Reason, Signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::support::*;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn poll(signal: &mut Signal, wakes: &Arc<Wakes>) -> Poll<Reason> {
    Pin::new(signal).poll(&mut Context::from_waker(&Waker::from(wakes.clone())))
}

/// L4
#[test]
fn a_signal_wakes_its_latest_waker_and_keeps_no_other() {
    let life = lifetime();
    let [stale, latest, gone] = [(); 3].map(|()| Arc::<Wakes>::default());
    let mut signal = life.stopping();
    for wakes in [&stale, &latest, &latest] {
        assert!(poll(&mut signal, wakes).is_pending());
    }
    assert!(poll(&mut signal.clone(), &gone).is_pending());
    assert_eq!([&stale, &gone].map(Arc::strong_count), [1, 1]);
    assert_eq!((signal.is_set(), signal.reason()), (false, None));

    life.close("now");
    assert_eq!(
        [&stale, &latest, &gone].map(|wakes| wakes.0.load(Relaxed)),
        [0, 1, 0]
    );
    for _again in 0..2 {
        assert_eq!(
            poll(&mut signal, &latest).map(|why| why.cause()),
            Poll::Ready("now".into())
        );
    }
}

/// L11
#[tokio::test(start_paused = true)]
async fn tokens_follow_their_signals_and_not_the_reverse() {
    let life = lifetime();
    let guard = life.guard().unwrap();
    life.token().cancel();
    let tokens = [life.token(), guard.signal().token()];
    let cancelled = || tokens.each_ref().map(CancellationToken::is_cancelled);
    assert_eq!((cancelled(), life.is_closed()), ([false, false], false));
    life.close("now");
    assert_eq!(cancelled(), [true, false]);
    assert!(life.token().is_cancelled());
    sleep(DRAIN + SECOND).await;
    assert_eq!(cancelled(), [true, true]);
}

/// L11
#[tokio::test(start_paused = true)]
async fn a_followed_token_disposes() {
    let (life, log, token) = (lifetime(), Log::default(), CancellationToken::new());
    life.follow(token.clone()).unwrap();
    life.on_dispose(log.later("hook")).unwrap();
    assert!(timeout(SECOND, life.disposed()).await.is_err());
    assert!(!life.is_closed());
    token.cancel();
    assert!(
        timeout(SECOND, life.disposed())
            .await
            .unwrap()
            .report()
            .unwrap()
            .is_clean()
    );
    assert_eq!(
        (life.stopping().await.cause(), log.lines()),
        (Cause::Token, vec!["hook"])
    );

    let late = lifetime();
    late.follow(token.clone()).unwrap();
    assert_eq!(
        late.stopping().reason().map(|why| why.cause()),
        Some(Cause::Token)
    );
    assert!(late.follow(token).is_err());
}

/// L3, L11
#[tokio::test(start_paused = true)]
async fn following_a_quiet_token_does_not_hold_up_disposal() {
    let (life, token) = (lifetime(), CancellationToken::new());
    life.follow(token.clone()).unwrap();
    assert!(dispose(&life).await.is_clean());
    assert_eq!(
        (life.stopping().await.cause(), token.is_cancelled()),
        (Cause::Disposed, false)
    );
}
