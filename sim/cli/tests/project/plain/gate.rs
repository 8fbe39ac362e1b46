//! Tests whose faults are turned on and off by variables, so that one build serves for all.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok()?.parse().ok()
}

fn answers_within(millis: Option<u64>) {
    let (send, receive) = mpsc::channel();
    let worker = thread::spawn(move || send.send(()));
    let limit = Duration::from_millis(millis.unwrap_or(60_000));
    receive.recv_timeout(limit).expect("no answer");
    worker.join().unwrap().unwrap();
}

fn counts(is_racy: bool) {
    let count = AtomicU32::new(0);
    let add = || match is_racy {
        true => count.store(count.load(SeqCst) + 1, SeqCst),
        false => _ = count.fetch_add(1, SeqCst),
    };
    thread::scope(|scope| (scope.spawn(add), add()).1);
    assert_eq!(count.into_inner(), 2);
}

#[test]
fn a_waits() {
    answers_within(setting("A_LIMIT"));
    // Rare, and it needs no stall.
    let is_unlucky = RandomState::new().hash_one(0) % 64 == 0;
    assert!(!is_unlucky || setting("A_GAMBLES").is_none());
}

#[test]
fn b_waits() {
    answers_within(setting("B_LIMIT"));
}

#[test]
fn c_counts() {
    counts(setting("C_RACES").is_some());
}
