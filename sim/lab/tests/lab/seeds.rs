//! Everything that a run can observe follows its seed, and nothing outside a run is touched.

use std::collections::HashSet;
use std::io;
use std::sync::mpsc;
use std::time::{Instant, SystemTime};

use lastorders::{Lab, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::support::{Seen, assert_clean, lab, ms, secs};

/// One line for each run, of all that could differ.
pub(crate) fn observations(lab: Lab) -> Vec<String> {
    let (seen, own) = Seen::pair();
    assert_clean(&lab.explore(move |sim: Sim| {
        let seen = own.clone();
        async move {
            let mut old_random = [0; 8];
            getrandom_old::getrandom(&mut old_random).unwrap();
            let mut tasks = JoinSet::new();
            for number in (0..6).collect::<HashSet<u8>>() {
                let (mut near, mut far) = sim.pipe(8);
                tasks.spawn(async move {
                    near.write_u8(number).await.unwrap();
                    let branch = tokio::select! { () = async {} => 'a', () = async {} => 'b' };
                    (far.read_u8().await.unwrap(), branch, Instant::now())
                });
            }
            let (order, id) = (tasks.join_all().await, uuid::Uuid::new_v4());
            seen.push(format!(
                "{id} {old_random:?} {order:?} {:?}",
                SystemTime::now()
            ));
        }
    }));
    seen.sorted()
}

#[test]
fn one_seed_gives_the_same_runs_on_any_number_of_threads() {
    let runs = observations(lab().jobs(1));
    assert_eq!(runs, observations(lab().jobs(4)));
    let others = observations(lab().seed(2));
    assert!(runs.iter().all(|run| !others.contains(run)));
    // A follow-up keeps the randomness of the run that it varies.
    assert!(HashSet::<_>::from_iter(&runs).len() >= runs.len() / 2);
}

#[test]
fn std_time_and_tokio_time_are_one_clock() {
    assert_clean(&lab().explore(|sim: Sim| async move {
        let before = (Instant::now(), SystemTime::now(), sim.elapsed());
        tokio::time::sleep(secs(100)).await;
        let slept = sim.elapsed() - before.2;
        assert!(slept >= secs(100));
        assert_eq!(
            (before.0.elapsed(), before.1.elapsed().unwrap()),
            (slept, slept)
        );
    }));
}

#[tokio::test]
async fn an_ordinary_test_keeps_real_time_and_randomness_beside_a_run() {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = std::sync::Arc::new(std::sync::Mutex::new(released));
    let search = std::thread::spawn(move || {
        lab().runs(1).watchdog(secs(600)).explore(move |_| {
            entered.send(SystemTime::now()).unwrap();
            let _ = released.lock().unwrap().recv();
            async {}
        })
    });
    let simulated = has_entered.recv().unwrap();
    let began = Instant::now();
    tokio::time::sleep(ms(2)).await;
    assert!(began.elapsed() > ms(2) && SystemTime::now() != simulated);
    assert_ne!(uuid::Uuid::new_v4(), uuid::Uuid::new_v4());
    drop(release);
    assert_clean(&search.join().unwrap());
}

struct Log(Seen<String>);

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.push(String::from_utf8_lossy(line).trim().to_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_users_events_and_spans_reach_their_subscriber() {
    let (seen, own) = Seen::pair();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_writer(move || Log(own.clone()));
    let _scoped = tracing::subscriber::set_default(subscriber.finish());
    assert_clean(&lab().runs(5).explore(|_| {
        tokio::spawn(async {
            tracing::info_span!("request", id = 7).in_scope(|| tracing::info!("served"));
            tracing::debug!("filtered out");
        })
    }));
    assert_eq!(seen.sorted(), ["INFO request{id=7}: lab::seeds: served"; 5]);
}
