use std::sync::Arc;

use tokio::sync::Notify;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn flaky() {
    let ready = Arc::new(Notify::new());
    let theirs = ready.clone();
    tokio::spawn(async move {
        //narrowed+ tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        theirs.notify_waiters(); // cause
        //fixed= theirs.notify_one();
    });
    ready.notified().await; // cause
}
