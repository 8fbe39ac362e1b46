use std::io::ErrorKind;

use lastorders::{Profile, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::support::{Seen, assert_clean, lab, ms, secs};

#[lastorders::test(runs = 200)]
async fn bytes_arrive_whole_and_in_order_through_a_half_close(sim: Sim) -> std::io::Result<()> {
    let (mut near, mut far) = sim.pipe(7);
    let sent: Vec<u8> = (0..100).collect();
    let (expected, done) = (sent.clone(), sim.promise("the echo"));
    sim.client("echo", async move {
        let mut all = Vec::new();
        far.read_to_end(&mut all).await?;
        far.write_all(&all).await
    });
    near.write_all(&sent).await?;
    near.shutdown().await?;
    assert_eq!(
        near.write(b"x").await.unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
    let mut echoed = Vec::new();
    near.read_to_end(&mut echoed).await?;
    assert_eq!(echoed, expected);
    done.keep();
    Ok(())
}

#[lastorders::test(runs = 50)]
async fn a_full_pipe_blocks_until_its_reader_is_dropped(sim: Sim) {
    let (mut near, far) = sim.pipe(4);
    near.write_all(b"full").await.unwrap();
    assert!(timeout(secs(5), near.write(b"x")).await.is_err());
    let failed = sim.promise("the write fails");
    tokio::spawn(async move { drop(far) });
    assert_eq!(
        near.write(b"x").await.unwrap_err().kind(),
        ErrorKind::BrokenPipe
    );
    failed.keep();
}

#[test]
fn only_a_profile_with_delay_has_latency_but_all_have_short_transfers() {
    for profile in [Profile::Calm, Profile::Jitter] {
        let (seen, own) = Seen::pair();
        assert_clean(&lab().profile(profile).explore(move |sim: Sim| {
            let seen = own.clone();
            async move {
                let (mut near, mut far) = sim.pipe(64);
                near.write_all(b"hello").await.unwrap();
                let is_late = timeout(ms(0), far.read(&mut [0; 1])).await.is_err();
                let size = far.read(&mut [0; 64]).await.unwrap();
                seen.push((is_late && sim.elapsed() > ms(0), size < 4));
            }
        }));
        let seen = seen.distinct();
        assert_eq!(
            seen.iter().any(|(is_late, _)| *is_late),
            profile != Profile::Calm
        );
        assert!(seen.iter().any(|(_, is_short)| *is_short));
    }
}
