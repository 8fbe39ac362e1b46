//! Demands that a search is clean, and that a second process makes the very same runs.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process, thread};

use field_kit::{Fallible, clean, ms};
use lastorders::{Finish, Lab, Sim, Stop};

/// Names the file of the search's diary. A run may be forked, so memory would not do.
const DIARY: &str = "FIELD_DIARY";

/// Each run writes one line: when and how its server and client ended, and a random number, which
/// depends on the run's seed and on every draw before it.
fn search<S, C>(lab: Lab, diary: PathBuf, server: fn(Stop) -> S, client: fn() -> C)
where
    S: Future<Output: Finish> + Send + 'static,
    C: Future<Output = Fallible> + Send + 'static,
{
    clean(lab.must_reach("the client is served"), move |sim: Sim| {
        let (own, (log, logged)) = (
            sim.clone(),
            std::sync::mpsc::channel::<(Duration, String)>(),
        );
        let (server_log, diary) = (log.clone(), diary.clone());
        sim.server("server", |stop| async move {
            let result = server(stop).await;
            let _ = server_log.send((own.elapsed(), "the server returns".into()));
            result
        });
        let own = sim.clone();
        sim.client("client", async move {
            tokio::time::sleep(ms(1)).await;
            let result = client().await.map(|()| own.reached("the client is served"));
            let _ = log.send((own.elapsed(), format!("{result:?}")));
        });
        sim.at_end(move || {
            let draw = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
            let line = format!("{draw:x} {:?}\n", logged.try_iter().collect::<Vec<_>>());
            let file = OpenOptions::new().create(true).append(true).open(diary);
            file.and_then(|mut file| file.write_all(line.as_bytes()))
                .unwrap();
        });
        async {}
    });
}

/// The lab makes some runs twice, and workers write in any order.
fn take_lines(diary: &Path) -> std::collections::BTreeSet<String> {
    let lines = fs::read_to_string(diary)
        .unwrap()
        .lines()
        .map(String::from)
        .collect();
    fs::remove_file(diary).unwrap();
    lines
}

pub fn clean_twice<S, C>(lab: Lab, server: fn(Stop) -> S, client: fn() -> C)
where
    S: Future<Output: Finish> + Send + 'static,
    C: Future<Output = Fallible> + Send + 'static,
{
    if let Some(diary) = env::var_os(DIARY) {
        return search(lab, diary.into(), server, client);
    }
    let test = thread::current().name().unwrap().to_owned();
    let [first, second] = ["1", "2"].map(|jobs| {
        let diary =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{}", process::id()));
        let mut again = process::Command::new(env::current_exe().unwrap());
        again
            .args(["--exact", &test])
            .env(DIARY, &diary)
            .env("LASTORDERS_JOBS", jobs);
        let output = again.stderr(process::Stdio::inherit()).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
        take_lines(&diary)
    });
    assert!(first.len() > 1, "every run is the same");
    let differences: Vec<_> = first.symmetric_difference(&second).take(6).collect();
    assert!(
        differences.is_empty(),
        "only one process made these runs: {differences:#?}"
    );
}
