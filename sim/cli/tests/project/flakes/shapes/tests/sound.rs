//! Every way to write a tokio test. None of these can fail.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tokio::task::{LocalSet, spawn_local, yield_now};
use tokio::time::{self, Instant};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn result() -> Result<(), Box<dyn std::error::Error>> {
    assert_eq!(tokio::spawn(async { 1 }).await?, 1);
    Ok(())
}

#[tokio::test]
#[should_panic(expected = "as planned")]
async fn panics() {
    panic!("as planned");
}

#[tokio::test(start_paused = true)]
async fn five_minute_backoff() {
    let began = Instant::now();
    time::sleep(5 * MINUTE).await;
    assert_eq!(began.elapsed(), 5 * MINUTE);
}

#[tokio::test]
async fn pause_and_advance() {
    time::pause();
    let began = Instant::now();
    time::advance(MINUTE).await;
    assert_eq!(began.elapsed(), MINUTE);
}

#[tokio::test]
async fn local_set_and_not_send() {
    let shared = Rc::new(7);
    let task = async { spawn_local(async move { *shared }).await };
    assert_eq!(LocalSet::new().run_until(task).await.unwrap(), 7);
}

#[tokio::test]
async fn queue_order() {
    let (send, mut order) = tokio::sync::mpsc::unbounded_channel();
    for number in 0..4 {
        let send = send.clone();
        tokio::spawn(async move { send.send(number) });
    }
    for number in 0..4 {
        assert_eq!(order.recv().await, Some(number));
    }
}

#[tokio::test]
async fn polled_by_hand() {
    let (send, receive) = tokio::sync::oneshot::channel();
    let mut task = tokio_test::task::spawn(receive);
    tokio_test::assert_pending!(task.poll());
    send.send(1).unwrap();
    tokio_test::assert_ready_eq!(task.poll(), Ok(1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn global_subscriber_and_statics() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    tracing_subscriber::fmt().with_test_writer().init();
    tokio::spawn(async { tracing::info!("hello") })
        .await
        .unwrap();
    assert_eq!(CALLS.fetch_add(1, SeqCst), 0);
}

#[tokio::test]
async fn cargos_folder_and_variables() {
    assert!(
        std::fs::read_to_string("src/lib.rs")
            .unwrap()
            .contains("mod tests")
    );
    assert_eq!(std::env::var("CARGO_PKG_NAME").unwrap(), "shapes");
    assert_eq!(std::env::var("BUILT").unwrap(), "yes");
}

#[rstest::rstest]
#[case(1)]
#[case(2)]
#[tokio::test]
async fn under_rstest(#[case] number: u8) {
    assert_eq!(tokio::spawn(async move { number }).await.unwrap(), number);
}

#[test_log::test(tokio::test)]
async fn under_test_log() {
    assert!(tokio::spawn(yield_now()).await.is_ok());
}

mod imported {
    use tokio::test;

    #[test]
    async fn by_its_short_name() {
        assert!(tokio::runtime::Handle::try_current().is_ok());
    }
}

#[tokio::test]
async fn no_span_of_tokios_is_current() {
    #![allow(unused_variables)]
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let _default = tracing::subscriber::set_default(subscriber.finish());
    let task = tokio::spawn(async { tracing::Span::current().is_none() });
    assert!(task.await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn default_workers() {
    let workers = tokio::runtime::Handle::current().metrics().num_workers();
    assert_eq!(workers, std::thread::available_parallelism().unwrap().get());
}

#[tokio::test]
async fn another_tasks_turn_takes_time() {
    let began = std::time::Instant::now();
    tokio::spawn(async {}).await.unwrap();
    assert!(began.elapsed().as_micros() > 0);
}

#[tokio::test]
async fn the_roots_waker_matches_its_clone() {
    let waker = std::future::poll_fn(|cx| cx.waker().clone().into()).await;
    assert!(std::future::poll_fn(|cx| waker.will_wake(cx.waker()).into()).await);
}

#[test]
fn runtime_built_by_hand() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(async { 1 });
    assert_eq!(runtime.block_on(task).unwrap(), 1);
}

#[test]
fn not_async() {
    assert!(tokio::runtime::Handle::try_current().is_err());
}
