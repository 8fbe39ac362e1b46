//! Threads are actors: they take turns with tasks, on virtual time, and are judged like them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::{Context, Wake};
use std::thread;
use std::time::{Instant, SystemTime};

use lastorders::{Kind, Lab, Profile, Sim};
use tokio::runtime::{Builder, Handle};
use tokio::task::{block_in_place, spawn_blocking, yield_now};
use tokio::time::sleep;

use crate::support::{Seen, assert_clean, assert_only, assert_says, ms, secs, server};

fn lab() -> Lab {
    crate::support::lab().runs(40)
}

#[test]
fn a_wake_of_one_leaves_the_other_waiting() {
    let scenario = |wakes_all: bool| {
        server(move |_, stop| async move {
            let gate = Arc::new((Mutex::new(false), Condvar::new()));
            let workers = [gate.clone(), gate.clone()].map(|gate| {
                spawn_blocking(move || {
                    drop(gate.1.wait_while(gate.0.lock().unwrap(), |open| !*open))
                })
            });
            stop.await;
            *gate.0.lock().unwrap() = true;
            if wakes_all {
                gate.1.notify_all()
            } else {
                gate.1.notify_one()
            }
            for worker in workers {
                worker.await.unwrap();
            }
        })
    };
    let report = assert_only(&lab().runs(20).explore(scenario(false)), Kind::Hang);
    assert_says(&report, "on a Condvar");
    assert_says(
        &report,
        "\"server\" wakes only task 2 at sim/lab/tests/lab/threads.rs:35",
    );
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn the_search_chooses_which_waiter_wakes() {
    let outcome = lab().explore(|sim: Sim| async move {
        let gate = Arc::new((Mutex::new(0), Condvar::new()));
        let (send, receive) = mpsc::channel();
        for name in ["older", "newer"] {
            let (gate, send) = (gate.clone(), send.clone());
            thread::spawn(move || (drop(gate.1.wait(gate.0.lock().unwrap())), send.send(name)));
            sleep(secs(2)).await;
        }
        gate.1.notify_one();
        sim.reached(receive.recv().unwrap());
        gate.1.notify_one();
    });
    assert!(
        outcome.reached("older") > 0 && outcome.reached("newer") > 0,
        "{outcome}"
    );
}

#[test]
fn a_task_can_wait_for_a_lock_that_a_sleeping_closure_holds() {
    assert_clean(&lab().explore(server(|_, _| async {
        let lock = Arc::new(Mutex::new(0));
        let own = lock.clone();
        let closure = spawn_blocking(move || {
            let mut held = own.lock().unwrap();
            thread::sleep(secs(5));
            *held += 1;
        });
        sleep(secs(2)).await;
        assert_eq!(*lock.lock().unwrap(), 1);
        closure.await
    })));
}

#[test]
fn a_deadlock_says_who_waits_for_what() {
    let outcome = lab().runs(4).explore(server(|_, _| async {
        let lock = Arc::new(Mutex::new(()));
        let (own, _held) = (lock.clone(), lock.lock().unwrap());
        thread::spawn(move || drop(own.lock())).join().unwrap();
    }));
    let report = assert_only(&outcome, Kind::Hang);
    for part in [
        "blocked at",
        "on a join, for thread 2",
        "thread 2 spawned at",
        "on a Mutex",
    ] {
        assert_says(&report, part);
    }
}

#[test]
fn a_deadlock_outside_any_server_is_a_hang_too() {
    fn lock_both(locks: &[Mutex<()>; 2], first: usize) {
        let _held = locks[first].lock();
        thread::sleep(ms(5));
        drop(locks[1 - first].lock());
    }
    for (in_a_client, is_repaired) in [(false, false), (true, false), (false, true), (true, true)] {
        let outcome = lab().runs(4).explore(move |sim: Sim| async move {
            let work = async move {
                let locks = Arc::new([Mutex::new(()), Mutex::new(())]);
                let own = locks.clone();
                let closure = spawn_blocking(move || lock_both(&own, usize::from(!is_repaired)));
                let task = tokio::spawn(async move { lock_both(&locks, 0) });
                closure.await.unwrap();
                task.await.unwrap();
            };
            match in_a_client {
                true => drop(sim.client("user", work)),
                false => work.await,
            }
        });
        if is_repaired {
            assert_clean(&outcome);
        } else {
            let report = assert_only(&outcome, Kind::Hang);
            assert_says(&report, "blocks its thread for ever");
            assert_says(&report, "on a Mutex");
        }
    }
}

#[test]
fn a_closure_can_spin_until_a_task_sets_a_flag() {
    assert_clean(&lab().explore(server(|_, _| async {
        let flag = Arc::new(AtomicBool::new(false));
        let own = flag.clone();
        let closure = spawn_blocking(move || {
            while !own.load(SeqCst) {
                thread::yield_now();
            }
        });
        sleep(ms(3)).await;
        flag.store(true, SeqCst);
        closure.await
    })));
}

#[test]
fn polling_takes_time() {
    for nap in [ms(5), secs(30)] {
        assert_clean(
            &lab()
                .runs(10)
                .spin_limit(20_000)
                .explore(server(move |_, _| async move {
                    let sleeper = tokio::spawn(sleep(nap));
                    while !sleeper.is_finished() {
                        yield_now().await;
                    }
                })),
        );
    }
}

#[test]
fn scoped_threads_are_joined() {
    let outcome = lab().explore(server(|_, _| async {
        let sum = spawn_blocking(|| {
            let sum = Mutex::new(0);
            thread::scope(|scope| {
                for number in 1..=3 {
                    let sum = &sum;
                    scope
                        .spawn(move || (thread::sleep(ms(number)), *sum.lock().unwrap() += number));
                }
            });
            sum.into_inner().unwrap()
        });
        assert_eq!(sum.await.unwrap(), 6);
    }));
    assert_clean(&outcome);
    assert_eq!(outcome.notes(), [""; 0]);
}

#[test]
fn a_timers_waker_can_spawn() {
    struct Spawner(Sim);
    impl Wake for Spawner {
        fn wake(self: Arc<Self>) {
            tokio::spawn(async move { self.0.reached("spawned") });
        }
    }
    let outcome = lab().explore(|sim: Sim| async move {
        let mut timer = Box::pin(sleep(ms(5)));
        let _ = timer
            .as_mut()
            .poll(&mut Context::from_waker(&Arc::new(Spawner(sim)).into()));
        sleep(secs(1)).await;
    });
    assert_clean(&outcome);
    assert_eq!(outcome.reached("spawned"), 40);
}

const SPAWN_LINE: u32 = line!() + 4;

fn worker(joins: bool) -> impl Fn(Sim) -> std::future::Ready<()> + Clone + Send + Sync {
    server(move |_, stop| async move {
        let (send, receive) = mpsc::channel::<()>();
        let worker = thread::spawn(move || receive.recv());
        stop.await;
        match joins {
            true => drop((drop(send), worker.join())),
            false => std::mem::forget(send),
        }
    })
}

#[test]
fn a_thread_that_is_never_joined_leaks() {
    let site = format!("sim/lab/tests/lab/threads.rs:{}", SPAWN_LINE + 1);
    let report = assert_only(&lab().explore(worker(false)), Kind::Leak);
    assert_says(&report, &format!("spawned at  {site}"));
    assert_says(&report, &format!("waiting at  {site} on a channel"));
    assert_clean(&lab().allow_at(Kind::Leak, site).explore(worker(false)));
    assert_clean(&lab().explore(worker(true)));
}

#[test]
fn a_logger_needs_its_guard() {
    let scenario = |has_guard: bool| {
        server(move |sim, stop| async move {
            let (send, receive) = mpsc::channel::<lastorders::Promise>();
            let logger = thread::spawn(move || receive.iter().for_each(lastorders::Promise::keep));
            stop.await;
            send.send(sim.promise("the last line is written")).unwrap();
            drop(send);
            has_guard.then(|| logger.join());
        })
    };
    assert_clean(&lab().explore(scenario(true)));
    assert_says(
        assert_only(&lab().explore(scenario(false)), Kind::Outlived),
        "a thread outlives",
    );
}

#[test]
fn a_threads_panic_counts_unless_it_is_caught() {
    let scenario = |catches: bool| {
        server(move |_, _| async move {
            let fail = || panic!("on a thread");
            let _ = thread::spawn(move || {
                if catches {
                    drop(std::panic::catch_unwind(fail))
                } else {
                    fail()
                }
            })
            .join();
        })
    };
    assert_says(
        assert_only(&lab().explore(scenario(false)), Kind::Panic),
        "on a thread",
    );
    assert_clean(&lab().explore(scenario(true)));
}

#[test]
fn block_in_place_lets_others_run() {
    assert_clean(&lab().explore(server(|_, _| async {
        let (send, receive) = mpsc::channel();
        let child = tokio::spawn(async move {
            block_in_place(|| {
                Handle::current().block_on(async { (yield_now().await, sleep(ms(5)).await) });
                receive.recv()
            })
        });
        sleep(ms(50)).await;
        send.send(()).unwrap();
        child.await.unwrap()
    })));
}

#[test]
fn a_runtime_of_the_codes_own_is_under_control() {
    let scenario = |builder: fn() -> Builder, is_dropped: bool| {
        server(move |_, _| {
            spawn_blocking(move || {
                let (runtime, began) = (builder().enable_all().build().unwrap(), Instant::now());
                runtime
                    .block_on(async { tokio::spawn(sleep(secs(20))).await })
                    .unwrap();
                assert!(began.elapsed() >= secs(20));
                runtime.spawn(std::future::pending::<()>());
                (!is_dropped).then(|| std::mem::forget(runtime));
            })
        })
    };
    for builder in [Builder::new_current_thread, Builder::new_multi_thread] {
        assert_clean(&lab().explore(scenario(builder, true)));
        let outcome = lab().runs(5).explore(scenario(builder, false));
        assert!(
            !outcome.findings().is_empty()
                && outcome
                    .findings()
                    .iter()
                    .all(|found| found.kind() == Kind::Leak),
            "{outcome}"
        );
    }
}

#[test]
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
fn libcs_own_calls_follow_the_run() {
    extern "C" fn leave(_: *mut libc::c_void) -> *mut libc::c_void {
        unsafe {
            libc::usleep(3_000_000);
            libc::pthread_exit(std::ptr::without_provenance_mut(7))
        }
    }
    let entropy = || {
        let (seen, own) = Seen::pair();
        assert_clean(&lab().profile(Profile::Calm).explore(server(move |sim, _| {
            let seen = own.clone();
            spawn_blocking(move || unsafe {
                let (mut time, mut bytes) = (std::mem::zeroed(), [0_u8; 8]);
                libc::gettimeofday(&mut time, std::ptr::null_mut());
                assert_eq!(
                    time.tv_sec as u64,
                    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
                );
                let (mut mutex, mut condition) = (
                    libc::PTHREAD_MUTEX_INITIALIZER,
                    libc::PTHREAD_COND_INITIALIZER,
                );
                let deadline = libc::timespec {
                    tv_sec: libc::time(std::ptr::null_mut()) + 20,
                    tv_nsec: 0,
                };
                libc::pthread_mutex_lock(&mut mutex);
                assert_eq!(
                    libc::pthread_cond_timedwait(&mut condition, &mut mutex, &deadline),
                    libc::ETIMEDOUT
                );
                let (mut thread, mut result) = (0, std::ptr::null_mut());
                libc::pthread_create(&mut thread, std::ptr::null(), leave, std::ptr::null_mut());
                libc::pthread_join(thread, &mut result);
                // The first wait was for a whole second of the wall clock.
                assert!(secs(22) < sim.elapsed() && sim.elapsed() <= secs(23));
                assert_eq!(result.addr(), 7);
                libc::getentropy(bytes.as_mut_ptr().cast(), bytes.len());
                seen.push(bytes);
            })
        })));
        seen.distinct()
    };
    assert!(entropy().len() >= 20);
    assert_eq!(entropy(), entropy());
}

/// The first search ends while its task, which holds one static lock, waits for another.
#[test]
fn a_run_that_waits_for_another_runs_lock_leaves_none_shut() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static IS_HELD: AtomicBool = AtomicBool::new(false);
    static IS_TORN_DOWN: AtomicBool = AtomicBool::new(false);
    struct TornDown;
    impl Drop for TornDown {
        fn drop(&mut self) {
            IS_TORN_DOWN.store(true, SeqCst);
        }
    }
    let lab = || Lab::new().runs(1).isolate(false).watchdog(secs(600));
    let holder = std::thread::spawn(move || {
        lab().explore(|_| async {
            let _held = LOCKS[1].lock();
            IS_HELD.store(true, SeqCst);
            while !IS_TORN_DOWN.load(SeqCst) {
                std::hint::spin_loop();
            }
            (0..1_000_000).for_each(|_| std::hint::spin_loop());
        })
    });
    while !IS_HELD.load(SeqCst) {
        std::thread::yield_now();
    }
    let waiter = lab().allow(Kind::Hang).explore(server(|sim, _| async move {
        sim.client("witness", async {
            (TornDown, std::future::pending::<()>().await).1
        });
        drop([LOCKS[0].lock(), LOCKS[1].lock()]);
    }));
    assert_clean(&waiter);
    assert_clean(&holder.join().unwrap());
    assert!(LOCKS[0].try_lock().is_ok());
}
