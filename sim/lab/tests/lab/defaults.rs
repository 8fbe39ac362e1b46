//! What holds with no setting: fresh statics, threads in parallel, and busy waits that give way.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use lastorders::{Kind, Lab, Sim};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::support::{assert_clean, assert_only, assert_says, lab, ms, secs, server};

#[test]
fn a_flag_in_a_static_hides_no_race() {
    static IS_STOPPING: AtomicBool = AtomicBool::new(false);
    let scenario = |joins_it: bool| {
        server(move |_, stop| async move {
            let job = tokio::spawn(async move {
                let was_stopping = IS_STOPPING.load(SeqCst);
                sleep(ms(5)).await;
                (IS_STOPPING.load(SeqCst) && !was_stopping).then(|| tokio::spawn(sleep(secs(500))))
            });
            stop.await;
            IS_STOPPING.store(true, SeqCst);
            if let Some(clean_up) = job.await.unwrap().filter(|_| joins_it) {
                clean_up.abort();
                let _ = clean_up.await;
            }
        })
    };
    for lab in [lab(), lab().exhaustive(1)] {
        assert_only(&lab.explore(scenario(false)), Kind::Leak);
        assert_clean(&lab.explore(scenario(true)));
    }
}

#[test]
fn a_closure_counts_in_what_it_captured() {
    let counted = |lab: Lab| {
        let count = Arc::new(AtomicU64::new(0));
        let own = count.clone();
        assert_clean(&lab.explore(move |_| {
            own.fetch_add(1, SeqCst);
            async {}
        }));
        count.load(SeqCst)
    };
    assert_eq!([counted(lab()), counted(lab().isolate(true))], [200, 0]);
}

#[test]
fn an_exit_at_one_moment_of_the_stop_is_a_finding() {
    let outcome = lab().explore(server(|_, stop| async {
        tokio::select! {
            () = stop => std::process::exit(0),
            () = sleep(ms(10)) => {}
        }
    }));
    assert_says(assert_only(&outcome, Kind::Panic), "exit(0)");
    assert!(outcome.findings()[0].token().is_some());
}

#[test]
fn a_main_may_end_with_exit_once_a_signal_has_stopped_it() {
    let main = |status: i32, keeps_its_word: bool| {
        server(move |sim, _| async move {
            tokio::spawn(std::future::pending::<()>());
            let mut signal = signal(SignalKind::terminate()).unwrap();
            let flush = sim.promise("flush");
            signal.recv().await;
            if keeps_its_word {
                flush.keep();
            }
            std::process::exit(status)
        })
    };
    assert_clean(&lab().explore(main(0, true)));
    assert_only(&lab().explore(main(0, false)), Kind::BrokenPromise);
    assert_says(
        assert_only(&lab().explore(main(1, true)), Kind::Panic),
        "exit(1)",
    );
}

#[test]
fn a_thread_runs_between_two_statements_of_a_task() {
    let scenario = |marks_first: bool| {
        server(move |_, stop| async move {
            let ((queue, jobs), is_orderly) =
                (mpsc::channel::<()>(), Arc::new(AtomicBool::new(false)));
            let seen = is_orderly.clone();
            let writer = std::thread::spawn(move || jobs.recv().is_err() && seen.load(SeqCst));
            stop.await;
            is_orderly.store(marks_first, SeqCst);
            drop(queue);
            is_orderly.store(true, SeqCst);
            assert!(writer.join().unwrap());
        })
    };
    assert_only(&lab().explore(scenario(false)), Kind::Panic);
    assert_clean(&lab().explore(scenario(true)));
}

/// A thread waits for another by calling `is_set` in a loop.
fn wait_busily<T: Send + Sync + 'static>(
    new: fn() -> T,
    set: fn(&T),
    is_set: fn(&T) -> bool,
) -> impl Fn(bool) -> lastorders::Outcome {
    move |is_ever_set| {
        lab()
            .runs(4)
            .isolate(true)
            .explore(server(move |_, _| async move {
                let shared = Arc::new(new());
                let own = shared.clone();
                let setter = std::thread::spawn(move || {
                    std::thread::sleep(ms(3));
                    is_ever_set.then(|| set(&own))
                });
                while !is_set(&shared) {}
                setter.join().unwrap();
            }))
    }
}

fn ends_only_if_set(search: impl Fn(bool) -> lastorders::Outcome) {
    assert_clean(&search(true));
    assert_says(
        assert_only(&search(false), Kind::Hang),
        "spins at    sim/lab/tests/lab/defaults.rs",
    );
}

#[test]
fn a_busy_wait_on_a_flag() {
    ends_only_if_set(wait_busily(
        AtomicBool::default,
        |flag| flag.store(true, SeqCst),
        |flag| flag.load(SeqCst),
    ));
}

#[test]
fn a_busy_wait_on_a_lock() {
    ends_only_if_set(wait_busily(
        Mutex::default,
        |flag| *flag.lock().unwrap() = true,
        |flag| *flag.lock().unwrap(),
    ));
}

#[test]
#[allow(unsafe_code)]
fn a_busy_wait_on_a_lock_of_libcs() {
    fn locked<R>(work: impl FnOnce() -> R) -> R {
        static mut MUTEX: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
        // SAFETY: the mutex is initialised, and this thread holds it in between.
        unsafe {
            libc::pthread_mutex_lock(&raw mut MUTEX);
            let result = work();
            libc::pthread_mutex_unlock(&raw mut MUTEX);
            result
        }
    }
    ends_only_if_set(wait_busily(
        AtomicBool::default,
        |flag| locked(|| flag.store(true, SeqCst)),
        |flag| locked(|| flag.load(SeqCst)),
    ));
}

#[test]
fn a_busy_wait_on_a_file() {
    ends_only_if_set(wait_busily(
        || tempfile::tempdir().unwrap(),
        |folder| std::fs::write(folder.path().join("done"), "").unwrap(),
        |folder| folder.path().join("done").exists(),
    ));
}

#[test]
fn a_busy_wait_that_reads_a_closed_socket() {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    ends_only_if_set(wait_busily(
        || (UnixStream::pair().unwrap().0, AtomicBool::default()),
        |(_, flag)| flag.store(true, SeqCst),
        |(socket, flag)| (&*socket).read(&mut [0]).unwrap() > 0 || flag.load(SeqCst),
    ));
}

#[test]
fn a_busy_wait_does_not_hurry_the_clock_past_those_who_work() {
    assert_clean(&lab().runs(4).explore(|_| async {
        let flag = Arc::new(Mutex::new(false));
        let own = flag.clone();
        let waiter = std::thread::spawn(move || while !*own.lock().unwrap() {});
        sleep(secs(5)).await;
        let began = Instant::now();
        for _ in 0..200 {
            tokio::spawn(async {}).await.unwrap();
        }
        *flag.lock().unwrap() = true;
        waiter.join().unwrap();
        assert!(began.elapsed() < secs(2), "{:?}", began.elapsed());
    }));
}

#[test]
fn a_busy_wait_on_the_clock_ends() {
    for wait in [Duration::from_micros(1), ms(20)] {
        assert_clean(&lab().runs(4).explore(move |_| async move {
            let began = Instant::now();
            while began.elapsed() < wait {}
        }));
    }
}

#[test]
fn a_task_that_blocks_on_its_child_strands_it_on_its_worker() {
    let search = |leaves_its_worker: bool| {
        lab().parallel(true).explore(move |_: Sim| async move {
            let parent = tokio::spawn(async move {
                let (reply, replied) = mpsc::channel();
                tokio::spawn(async move { reply.send(()) });
                let wait = || replied.recv_timeout(secs(3)).unwrap();
                if leaves_its_worker {
                    tokio::task::block_in_place(wait)
                } else {
                    wait()
                }
            });
            let _ = parent.await;
        })
    };
    assert_says(assert_only(&search(false), Kind::Panic), "LIFO slot");
    assert_clean(&search(true));
}
