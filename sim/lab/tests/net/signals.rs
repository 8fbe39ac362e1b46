//! The stop as a signal. These runs are forked, so only `reached` can say what they saw.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lastorders::{Kind, Sim};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::ctrl_c;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn lab() -> lastorders::Lab {
    crate::support::lab().runs(40)
}

async fn terminated() -> io::Result<()> {
    signal(SignalKind::terminate())?.recv().await;
    Ok(())
}

#[test]
fn either_signal_is_the_stop_and_never_comes_before_it() {
    for is_ctrl_c in [true, false] {
        always_finishes(lab(), move |sim| async move {
            if is_ctrl_c {
                ctrl_c().await?
            } else {
                terminated().await?
            }
            assert!(sim.stop().is_set());
            Ok(())
        });
    }
}

#[test]
fn a_server_that_listens_for_both_gets_one_of_either() {
    let Finished(outcome) = always_finishes(lab(), |sim| async move {
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let mut next = async || {
            tokio::select! {
                _ = interrupt.recv() => "SIGINT",
                _ = terminate.recv() => "SIGTERM",
            }
        };
        sim.reached(next().await);
        assert!(timeout(secs(5), next()).await.is_err());
        Ok(())
    });
    assert!(outcome.reached("SIGINT") > 0 && outcome.reached("SIGTERM") > 0);
}

#[test]
fn an_early_signal_kills_a_server_and_breaks_its_promises() {
    let search = |listens_first: bool| {
        explore_server(lab(), move |sim| async move {
            let early = listens_first.then(|| signal(SignalKind::terminate()));
            let flush = sim.promise("the flush");
            sleep(secs(1)).await;
            early
                .unwrap_or_else(|| signal(SignalKind::terminate()))?
                .recv()
                .await;
            flush.keep();
            io::Result::Ok(())
        })
    };
    assert_says(
        assert_only(&search(false), Kind::BrokenPromise),
        "KILLED by SIGTERM",
    );
    assert_clean(&search(true));
}

#[test]
fn the_signal_is_held_until_the_server_listens() {
    always_finishes(lab(), |_| async {
        sleep(secs(5)).await;
        ctrl_c().await
    });
}

#[test]
fn a_signal_between_two_listeners_is_lost() {
    let search = |listens_once: bool| {
        explore_server(lab().runs(100), move |_| async move {
            let mut kept = Box::pin(ctrl_c());
            while timeout(secs(1), &mut kept).await.is_err() {
                if !listens_once {
                    kept = Box::pin(ctrl_c());
                }
                sleep(secs(1)).await;
            }
        })
    };
    assert_only(&search(false), Kind::Hang);
    assert_clean(&search(true));
}

#[test]
fn a_server_that_listens_for_neither_hangs() {
    let outcome = explore_server(lab().runs(5), |_| async {
        signal(SignalKind::hangup()).unwrap().recv().await;
    });
    assert_only(&outcome, Kind::Hang);
}

#[test]
fn signal_hook_on_a_thread() {
    always_finishes(lab(), |_| async {
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        let waiter = tokio::task::spawn_blocking(move || signals.forever().next());
        assert!(matches!(waiter.await?, Some(SIGINT | SIGTERM)));
        Ok(())
    });
}

#[test]
fn signal_hook_with_a_flag() {
    always_finishes(lab(), |_| async {
        let flag = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(SIGINT, flag.clone())?;
        while !flag.load(SeqCst) {
            sleep(secs(1)).await;
        }
        Ok(())
    });
}

#[test]
fn two_servers_both_hear() {
    // The second may listen late, and the first does not return before it does.
    for (is_same_signal, delay) in [(true, 0), (false, 0), (true, 5), (false, 5)] {
        let outcome = lab().explore(move |sim: Sim| async move {
            let ((gone, is_gone), own) = (tokio::sync::oneshot::channel::<()>(), sim.clone());
            sim.server("first", |_| async move {
                ctrl_c().await?;
                is_gone.await.unwrap_err();
                own.reached("both");
                io::Result::Ok(())
            });
            sim.server("second", |_| async move {
                let _gone = gone;
                sleep(secs(delay)).await;
                if is_same_signal {
                    ctrl_c().await
                } else {
                    terminated().await
                }
            });
        });
        assert_always(&outcome, "both");
    }
}

#[test]
fn a_restarted_server_hears_in_time() {
    let outcome = lab().explore(|sim: Sim| async move {
        let first = sim.client("server", ctrl_c());
        sleep(secs(3)).await;
        first.crash();
        sim.clone().server("server", |_| async move {
            let mut stop = Box::pin(ctrl_c());
            while timeout(secs(1), &mut stop).await.is_err() {}
            sleep(secs(5)).await;
            sim.reached("drained");
        });
    });
    assert_always(&outcome, "drained");
}

#[test]
#[ignore = "run by the next test, since it sets a real handler"]
fn child_with_an_ordinary_listener() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let entered = runtime.enter();
    let (mut ordinary, mut marker) = (
        signal(SignalKind::terminate()).unwrap(),
        signal(SignalKind::user_defined1()).unwrap(),
    );
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, flag.clone()).unwrap();
    drop(entered);
    always_finishes(lab(), |_| terminated());
    // The driver hands out every pending signal at once, so a later one flushes any before it.
    signal_hook::low_level::raise(libc::SIGUSR1).unwrap();
    runtime.block_on(async {
        marker.recv().await;
        assert!(timeout(ms(0), ordinary.recv()).await.is_err() && !flag.load(SeqCst));
        signal_hook::low_level::raise(SIGTERM).unwrap();
        ordinary.recv().await;
    });
}

#[test]
fn an_ordinary_listener_in_the_same_process_sees_nothing() {
    let output = child("signals::child_with_an_ordinary_listener")
        .output()
        .unwrap();
    assert_says(String::from_utf8_lossy(&output.stdout), "1 passed");
}

#[test]
#[ignore = "run by the next test"]
fn child_that_searches_on() {
    let Some(marker) = std::env::var_os("LISTENING") else {
        return;
    };
    always_finishes(lab().runs(u64::MAX).time(secs(120)), move |_| {
        let marker = marker.clone();
        let mark = move |()| lastorders_os::unhosted(|| std::fs::write(marker, ""));
        async move { ctrl_c().await.and_then(mark) }
    });
}

#[test]
fn a_real_ctrl_c_ends_the_tests() {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("listening");
    let mut command = child("signals::child_that_searches_on");
    // SAFETY: `signal` is safe after a fork. A background job inherits SIGINT as ignored.
    unsafe {
        command.pre_exec(|| {
            libc::signal(SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut search = command
        .env("LISTENING", &marker)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    while !marker.exists() {
        assert!(search.try_wait().unwrap().is_none());
        std::thread::sleep(ms(5));
    }
    // SAFETY: the process is this test's own child, and has not been reaped.
    unsafe { libc::kill(search.id() as i32, SIGINT) };
    // Its output ends only when its forked workers have gone too.
    assert_eq!(
        search.wait_with_output().unwrap().status.signal(),
        Some(SIGINT)
    );
}

#[test]
fn a_signal_that_falls_between_two_listeners_is_explained() {
    let outcome = explore_server(lab().horizon(secs(1)), |_| async {
        let listener = tokio::net::TcpListener::bind(ANY_PORT).await?;
        for _ in 0..3 {
            let _ = timeout(ms(5), ctrl_c()).await;
            sleep(ms(5)).await;
        }
        tokio::select! {
            signal = ctrl_c() => signal,
            accepted = listener.accept() => accepted.map(drop),
        }
    });
    let report = assert_only(&outcome, Kind::Hang);
    assert_says(&report, "its signal has come already");
    assert_says(&report, "on a socket");
}
