//! Tests that are sound alone. Each `flaky_*` fails beside another, and each `steady_*` is a repair.

use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, fs};

static RATE: AtomicU32 = AtomicU32::new(0);
static GUARDED_RATE: Mutex<AtomicU32> = Mutex::new(AtomicU32::new(0));

fn keeps(setting: &AtomicU32, rate: u32) {
    setting.store(rate, SeqCst); // the shared line
    std::thread::yield_now();
    assert_eq!(setting.load(SeqCst), rate);
}

#[test]
fn flaky_static_a() {
    keeps(&RATE, 5)
}

#[test]
fn flaky_static_b() {
    keeps(&RATE, 9)
}

#[test]
fn steady_static_a() {
    keeps(&GUARDED_RATE.lock().unwrap(), 5)
}

#[test]
fn steady_static_b() {
    keeps(&GUARDED_RATE.lock().unwrap(), 9)
}

fn holds(port: u16) {
    let _listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::yield_now();
}

#[test]
fn flaky_port_a() {
    holds(28417)
}

#[test]
fn flaky_port_b() {
    holds(28417)
}

#[test]
fn steady_port() {
    holds(0)
}

// It comes first in libtest's order, so it is safe with one test thread.
#[test]
fn flaky_reads_a_variable() {
    assert!(env::var_os("SHOP_MODE").is_none());
}

#[test]
fn steady_sets_a_variable() {
    unsafe { env::set_var("SHOP_MODE", "loud") };
}

static FILE: Mutex<()> = Mutex::new(());

fn takes_its_turn(text: &str) {
    let _turn = FILE.lock();
    for _ in 0..20 {
        fs::write("shared.txt", text).unwrap();
        assert_eq!(fs::read_to_string("shared.txt").unwrap(), text);
    }
}

#[test]
fn steady_file_a() {
    takes_its_turn("a")
}

#[test]
fn steady_file_b() {
    takes_its_turn("b")
}

// No hook sees a plain write, so only a search of the whole binary can find this pair.
static mut IS_LOUD: bool = false;

#[test]
fn steady_unseen_write() {
    unsafe { IS_LOUD = true };
}

#[test]
fn then_flaky_unseen_read() {
    assert!(!unsafe { IS_LOUD });
}
