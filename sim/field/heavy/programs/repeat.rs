//! Demands that a search is clean, and that a second process makes the very same runs, though the
//! first rewinds its workers and the second forks one for each run.

use std::hash::{BuildHasher, RandomState};
use std::{env, process, thread};

use field_kit::{Fallible, ms};
use lastorders::__private::always_forking;
use lastorders::{Finish, Lab, Sim, Stop};

/// Set in each of the two processes, to `rewind` or `fork`.
const METHOD: &str = "FIELD_METHOD";
const SERVED: &str = "the client is served";

/// Besides every step, the digest takes in how the client ended, and a random number that depends on
/// every draw before it.
fn search<S, C>(lab: Lab, forks: bool, server: fn(Stop) -> S, client: fn() -> C)
where
    S: Future<Output: Finish> + Send + 'static,
    C: Future<Output = Fallible> + Send + 'static,
{
    let lab = if forks { always_forking(lab) } else { lab };
    let outcome = lab.must_reach(SERVED).explore(move |sim: Sim| {
        let own = sim.clone();
        sim.server("server", server);
        sim.client("client", async move {
            tokio::time::sleep(ms(1)).await;
            let result = client().await.map(|()| own.reached(SERVED));
            own.reached(format!("{result:?} {}", RandomState::new().hash_one(0)));
        });
        async {}
    });
    assert!(
        outcome.is_complete() && outcome.findings().is_empty(),
        "{outcome}"
    );
    let summary = outcome.summary();
    assert_eq!(summary.rewound_runs, if forks { 0 } else { outcome.runs() });
    println!("digest {}", summary.digest);
}

pub fn clean_twice<S, C>(lab: Lab, server: fn(Stop) -> S, client: fn() -> C)
where
    S: Future<Output: Finish> + Send + 'static,
    C: Future<Output = Fallible> + Send + 'static,
{
    if let Some(method) = env::var_os(METHOD) {
        return search(lab, method == "fork", server, client);
    }
    let test = thread::current().name().unwrap().to_owned();
    let [rewound, forked] = [("rewind", "1"), ("fork", "2")].map(|(method, jobs)| {
        let mut again = process::Command::new(env::current_exe().unwrap());
        again.args(["--exact", &test, "--nocapture"]);
        again.env(METHOD, method).env("LASTORDERS_JOBS", jobs);
        let output = again.stderr(process::Stdio::inherit()).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{printed}");
        let digest = printed.lines().find(|line| line.starts_with("digest "));
        digest.unwrap().to_owned()
    });
    assert_eq!(rewound, forked);
}
