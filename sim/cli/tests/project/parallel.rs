//! The instrumented build: `lastorders test --parallel`, and `lastorders env`.
#![cfg(target_arch = "x86_64")]

use crate::scratch::{CONFIG, LASTORDERS, Scratch, run};

/// Each operation at each width, in a program that has only the plain hooks.
const ATOMICS: &str = r#"
/// ```
/// assert_eq!(bare::count(), 40_000);
/// ```
pub fn count() -> usize {
    let total = std::sync::Mutex::new(0);
    let add = || (0..10_000).for_each(|_| *total.lock().unwrap() += 1);
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(add))));
    total.into_inner().unwrap()
}

#[test]
fn operations() {
    use std::sync::atomic::{Ordering::SeqCst, *};
    macro_rules! check {
        ($($atomic:ident)*) => {$(
            let [a, next] = &[$atomic::new(!0), $atomic::new(9)];
            assert_eq!([a.fetch_add(7, SeqCst), a.fetch_sub(1, SeqCst)], [!0, 6]);
            assert_eq!([a.fetch_or(3, SeqCst), a.fetch_and(14, SeqCst)], [5, 7]);
            assert_eq!([a.fetch_xor(3, SeqCst), a.fetch_nand(6, SeqCst)], [6, 5]);
            assert_eq!(a.swap(1, SeqCst), !4);
            assert_eq!(a.compare_exchange(2, 3, SeqCst, SeqCst), Err(1));
            assert_eq!(a.compare_exchange(1, !1, SeqCst, SeqCst), Ok(1));
            assert_eq!(a.load(SeqCst), !1);
            a.store(8, SeqCst);
            fence(SeqCst);
            compiler_fence(SeqCst);
            assert_eq!([a.load(SeqCst), next.load(SeqCst)], [8, 9]);
        )*};
    }
    check!(AtomicU8 AtomicU16 AtomicU32 AtomicU64);
    let mut wide = 1 << 100 | 2;
    for expected in [1 << 100 | 2, 3 << 90 | 4] {
        let swap = std::arch::x86_64::cmpxchg16b;
        assert_eq!(unsafe { swap(&mut wide, 1 << 100 | 2, 3 << 90 | 4, SeqCst, SeqCst) }, expected);
    }
    // It links only in the instrumented build.
    unsafe extern "C" { safe fn __tsan_atomic_signal_fence(order: i32); }
    __tsan_atomic_signal_fence(5);
    assert!(cfg!(own_flag) && std::env::var_os("LASTORDERS_PARALLEL").is_some());
}
"#;

const RACE: &str = r#"
use std::sync::{Arc, atomic::{AtomicU32, Ordering::SeqCst}};

#[lastorders::test(runs = 300, seed = 1)]
async fn lost_update(sim: lastorders::Sim) {
    sim.server("server", |_| async {
        let count = Arc::new(AtomicU32::new(0));
        let add = |count: Arc<AtomicU32>| async move { count.store(count.load(SeqCst) + 1, SeqCst) };
        for task in [tokio::spawn(add(count.clone())), tokio::spawn(add(count.clone()))] {
            task.await.unwrap();
        }
        assert_eq!(count.load(SeqCst), 2);
    });
}
"#;

#[test]
fn programs_without_the_lab_work_in_the_instrumented_build() {
    let project = Scratch::bare(".");
    let program = "fn main() { drop(std::sync::Arc::new(1).clone()) }";
    for file in ["build.rs", "src/main.rs", "examples/one.rs"] {
        project.write(file, program);
    }
    project.write("src/lib.rs", ATOMICS);
    project.write(CONFIG, "build.rustflags = ['--cfg', 'own_flag']");
    let passes = ["test operations ... ok", "count (line 2) ... ok"];
    let ran = project.run("test --parallel").says("no lab test ran");
    ran.says(passes[0]).says(passes[1]);
    assert!(!project.path("target/debug").exists());

    let mut shell = project.program("sh");
    shell.args(["-c", r#"eval "$("$0" env)" && cargo test"#, LASTORDERS]);
    run(&mut shell).exits(0).says(passes[0]).says(passes[1]);
}

#[test]
#[ignore = "builds the scratch project"]
fn a_race_with_no_await_is_found_and_replayed_in_the_instrumented_build() {
    let shop = Scratch::new();
    shop.write("tests/race.rs", RACE);
    let ran = shop.run("test --parallel --test race --json").exits(101);
    let token = ran.search("lost_update")["findings"][0]["token"].clone();
    let replayed = shop.run(&format!("replay --test race {}", token.as_str().unwrap()));
    replayed.exits(1).says("tests/race.rs:8");
}
