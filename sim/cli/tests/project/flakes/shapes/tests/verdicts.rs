//! A test for each verdict and option that the planted ones leave out.

use std::time::Duration;

use tokio::time::{sleep, timeout};

#[tokio::test]
async fn always_fails() {
    assert_eq!(1 + 1, 3, "<b>\u{1b}[2J");
}

#[tokio::test]
async fn real_device() {
    let _ = std::fs::File::open("/dev/ptmx");
}

#[tokio::test]
async fn real_service() {
    let address = std::env::var("SERVICE").unwrap();
    tokio::net::TcpStream::connect(address).await.unwrap();
}

#[tokio::test]
async fn leaves_a_helper() {
    let helper = tokio::spawn(std::future::pending::<()>());
    tokio::task::yield_now().await;
    assert!(!helper.is_finished());
}

#[tokio::test]
async fn aborts_its_helper() {
    let helper = tokio::spawn(std::future::pending::<()>());
    tokio::task::yield_now().await;
    helper.abort();
}

#[tokio::test]
async fn generous_timeout() {
    let two_steps = async {
        sleep(Duration::from_millis(1)).await;
        sleep(Duration::from_millis(1)).await;
    };
    timeout(Duration::from_secs(3), two_steps).await.unwrap();
}

#[cfg(feature = "extra")]
#[tokio::test]
#[ignore = "only when asked for"]
async fn coin_toss() {
    tokio::select! {
        () = async {} => {}
        () = async {} => panic!("tails"),
    }
}
