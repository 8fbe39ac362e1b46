//! Datagrams are lost, repeated and reordered, by the seed.

use std::io;

use lastorders::{Kind, Outcome};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::support::*;

async fn pair() -> io::Result<(UdpSocket, UdpSocket)> {
    let (near, far) = (
        UdpSocket::bind(ANY_PORT).await?,
        UdpSocket::bind(ANY_PORT).await?,
    );
    near.connect(far.local_addr()?).await?;
    Ok((near, far))
}

const FATES: [&str; 4] = ["intact", "lost", "repeated", "reordered"];

fn fates(seed: u64) -> [u64; 4] {
    let Finished(outcome) = always_finishes(lab().seed(seed).runs(300), |sim| async move {
        let (near, far) = pair().await?;
        for number in 0..4 {
            near.send(&[number; 3]).await?;
        }
        let (mut heard, mut message) = (Vec::new(), [0; 8]);
        while let Ok(size) = timeout(secs(5), far.recv(&mut message)).await {
            assert_eq!(message[..size?], [message[0]; 3]);
            heard.push(message[0]);
        }
        let copies = |number| heard.iter().filter(|&&it| it == number).count();
        let befell = [
            heard == [0, 1, 2, 3],
            (0..4).any(|it| copies(it) == 0),
            (0..4).any(|it| copies(it) > 1),
            !heard.is_sorted(),
        ];
        FATES
            .iter()
            .zip(befell)
            .filter(|(_, befell)| *befell)
            .for_each(|(fate, _)| sim.reached(fate));
        Ok(())
    });
    FATES.map(|fate| outcome.reached(fate))
}

#[test]
fn every_fate_comes_and_the_seed_decides() {
    let first = fates(1);
    assert!(!first.contains(&0), "{FATES:?}: {first:?}");
    assert_eq!(first, fates(1));
    assert_ne!(first, fates(2));
}

fn goodbye(is_repeated: bool) -> Outcome {
    explore_server(lab().runs(300), move |_| async move {
        let (near, far) = pair().await?;
        near.send(b"bye").await?;
        while timeout(secs(1), far.recv(&mut [0; 3])).await.is_err() {
            if is_repeated {
                near.send(b"bye").await?;
            }
        }
        io::Result::Ok(())
    })
}

#[test]
fn a_goodbye_that_is_sent_once() {
    assert_only(&goodbye(false), Kind::Hang);
    assert_clean(&goodbye(true));
}
