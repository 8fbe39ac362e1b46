//! A worker that takes jobs from a real Redis. If the stop can cut a pop short, the job is lost.

use field_kit::{Fallible, caught, clean, lab};
use lastorders::{Kind, Sim};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

struct Redis(BufReader<TcpStream>);

impl Redis {
    async fn connect() -> std::io::Result<Self> {
        Ok(Self(BufReader::new(
            TcpStream::connect(crate::service("REDIS_ADDRESS")).await?,
        )))
    }

    /// For commands whose reply is a number.
    async fn ask(&mut self, command: &str) -> std::io::Result<u32> {
        let mut reply = String::new();
        self.0
            .write_all(format!("{command}\r\n").as_bytes())
            .await?;
        self.0.read_line(&mut reply).await?;
        reply
            .trim_matches([':', '\r', '\n'])
            .parse()
            .map_err(std::io::Error::other)
    }
}

async fn scenario(sim: Sim, finishes_its_pop: bool) -> Fallible {
    let mut redis = Redis::connect().await?;
    redis.ask("DEL jobs").await?;
    redis.ask("RPUSH jobs one").await?;
    let (done, counted) = tokio::sync::oneshot::channel();
    sim.server("worker", |stop| async move {
        let mut redis = Redis::connect().await?;
        let taken = tokio::select! {
            biased;
            taken = redis.ask("LREM jobs 1 one") => taken?,
            () = stop, if !finishes_its_pop => 0,
        };
        let _ = done.send(taken);
        Fallible::Ok(())
    });
    let done = counted.await?;
    tokio::time::sleep(field_kit::secs(2)).await;
    assert_eq!(done + redis.ask("LLEN jobs").await?, 1, "the job is lost");
    Ok(())
}

#[test]
fn a_pop_that_the_stop_cuts_short() {
    let lab = lab()
        .runs(100)
        .allow_service(crate::service("REDIS_ADDRESS"));
    caught(lab.clone(), &[(Kind::Panic, "the job is lost")], |sim| {
        scenario(sim, false)
    });
    clean(lab, |sim| scenario(sim, true));
}
