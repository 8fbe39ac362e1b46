use tokio::sync::{mpsc, oneshot};

async fn serve(mut queue: mpsc::Receiver<u32>, mut stop: oneshot::Receiver<()>) -> Vec<u32> {
    let mut served = Vec::new();
    loop {
        tokio::select! { // cause
            Some(order) = queue.recv() => served.push(order),
            _ = &mut stop => break,
        }
    }
    //fixed+ served.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    served
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn flaky() {
    let (orders, queue) = mpsc::channel(8);
    let (close, closed) = oneshot::channel();
    let worker = tokio::spawn(serve(queue, closed));
    orders.send(7).await.unwrap();
    //narrowed+ tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    close.send(()).unwrap();
    assert_eq!(worker.await.unwrap(), [7]);
}
