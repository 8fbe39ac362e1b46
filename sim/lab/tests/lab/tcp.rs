use std::io::{ErrorKind, Result};

use lastorders::{Node, Sim, TcpStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::support::{assert_clean, lab, ms, secs};

/// Checks `test` on a connection between two nodes. It must run to its end.
fn connected<F>(runs: u64, test: fn([TcpStream; 2], [Node; 2]) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    assert_clean(&lab().runs(runs).explore(move |sim: Sim| async move {
        let finished = sim.promise("the test's end");
        let ((listening, is_listening), (accepted, near)) =
            (oneshot::channel(), oneshot::channel());
        let (dialed, far) = oneshot::channel();
        let (a, b) = (sim.clone(), sim.clone());
        let acceptor = sim.client("acceptor", async move {
            let listener = a.listen(80).await.unwrap();
            listening.send(()).unwrap();
            accepted.send(listener.accept().await.unwrap()).unwrap();
        });
        let dialer = sim.client("dialer", async move {
            is_listening.await.unwrap();
            dialed
                .send(b.connect("acceptor", 80).await.unwrap())
                .unwrap();
        });
        let ((near, peer), far) = (near.await.unwrap(), far.await.unwrap());
        assert_eq!(
            (peer, near.local_addr()?),
            (far.local_addr()?, far.peer_addr()?)
        );
        test([near, far], [acceptor, dialer]).await?;
        finished.keep();
        Result::Ok(())
    }));
}

#[test]
fn a_half_close_leaves_the_other_way_open() {
    connected(200, |[mut near, mut far], _| async move {
        far.write_all(b"ping").await?;
        far.shutdown().await?;
        let mut heard = String::new();
        near.read_to_string(&mut heard).await?;
        near.write_all(b" pong").await?;
        drop(near);
        far.read_to_string(&mut heard).await?;
        assert_eq!(heard, "ping pong");
        Ok(())
    });
}

#[test]
fn a_slow_reader_does_not_deadlock() {
    connected(20, |[mut near, mut far], _| async move {
        let sent: Vec<u8> = (0..300_000).map(|n| (n % 251) as u8).collect();
        let copy = sent.clone();
        tokio::spawn(async move { far.write_all(&copy).await });
        let (mut heard, mut buffer) = (Vec::new(), [0; 1024]);
        while let size @ 1.. = near.read(&mut buffer).await? {
            heard.extend_from_slice(&buffer[..size]);
            sleep(ms(1)).await;
        }
        assert!(heard == sent);
        Ok(())
    });
}

#[test]
fn a_peer_that_does_not_read_blocks_the_writer_until_it_closes() {
    connected(20, |[mut near, far], _| async move {
        let flood = vec![0; 1 << 20];
        assert!(timeout(secs(10), near.write_all(&flood)).await.is_err());
        drop(far);
        assert!(near.write_all(&flood).await.is_err());
        Ok(())
    });
}

#[test]
fn writes_to_a_closed_peer_fail_and_its_last_words_can_still_be_read() {
    connected(200, |[mut near, mut far], _| async move {
        far.write_all(b"bye").await?;
        drop(far);
        let error = loop {
            match near.write(b"x").await {
                Ok(_) => sleep(ms(5)).await,
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        let mut heard = String::new();
        near.read_to_string(&mut heard).await?;
        assert_eq!(heard, "bye");
        Ok(())
    });
}

#[test]
fn a_drop_with_unread_bytes_resets() {
    connected(100, |[mut near, mut far], _| async move {
        near.write_all(b"two").await?;
        sleep(secs(1)).await;
        far.read_u8().await?;
        drop(far);
        assert_eq!(
            near.read_u8().await.unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
        Ok(())
    });
}

#[test]
fn a_partition_holds_packets_for_any_time_without_a_timeout() {
    connected(50, |[mut near, mut far], [acceptor, dialer]| async move {
        acceptor.partition(&dialer);
        for byte in 0..100 {
            far.write_u8(byte).await?;
        }
        assert!(timeout(secs(60), near.read_u8()).await.is_err());
        dialer.heal(&acceptor);
        for byte in 0..100 {
            assert_eq!(near.read_u8().await?, byte);
        }
        Ok(())
    });
}

#[lastorders::test(runs = 200)]
async fn a_connect_succeeds_even_if_the_peer_has_closed_before_it_is_polled(
    sim: Sim,
) -> Result<()> {
    let listener = sim.listen(0).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move { listener.accept().await?.0.write_all(b"hi").await });
    let mut heard = String::new();
    sim.connect("scenario", port)
        .await?
        .read_to_string(&mut heard)
        .await?;
    assert_eq!(heard, "hi");
    Ok(())
}

#[lastorders::test(runs = 50)]
async fn mistakes_get_the_usual_errors(sim: Sim) -> Result<()> {
    let kind = |result: Result<TcpStream>| result.unwrap_err().kind();
    assert_eq!(kind(sim.connect("nobody", 80).await), ErrorKind::NotFound);
    let listener = sim.listen(80).await?;
    assert_eq!(
        sim.listen(80).await.unwrap_err().kind(),
        ErrorKind::AddrInUse
    );
    let mut unaccepted = sim.connect("scenario", 80).await?;
    drop(listener);
    assert_eq!(
        unaccepted.read_u8().await.unwrap_err().kind(),
        ErrorKind::ConnectionReset
    );
    assert_eq!(
        kind(sim.connect("scenario", 80).await),
        ErrorKind::ConnectionRefused
    );
    sim.listen(80).await.map(drop)
}

#[lastorders::test(runs = 4)]
async fn hundreds_of_nodes_can_join_late(sim: Sim) -> Result<()> {
    let (listener, done) = (sim.listen(80).await?, sim.promise("every node connects"));
    let mut addresses = std::collections::BTreeSet::new();
    for number in 0..300 {
        let own = sim.clone();
        sim.client(format!("client {number}"), async move {
            own.connect("scenario", 80).await.map(drop)
        });
        addresses.insert(listener.accept().await?.1.ip());
    }
    assert_eq!(addresses.len(), 300);
    done.keep();
    Ok(())
}
