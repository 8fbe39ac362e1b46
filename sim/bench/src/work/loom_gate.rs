//! The gate of the lab's own tests, as loom can run it: a `Condvar` stands in for tokio's `Notify`,
//! and the flag shares a word with the count, since loom takes `SeqCst` for `AcqRel`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::sync::atomic::{AtomicBool, AtomicUsize};
use loom::sync::{Condvar, Mutex};

const SHUT: usize = 1 << 16;

#[derive(Default)]
struct Gate {
    users: AtomicUsize,
    emptied: (Mutex<()>, Condvar),
    is_freed: AtomicBool,
}

impl Gate {
    fn visit(&self) {
        if self.users.fetch_add(1, SeqCst) < SHUT {
            assert!(!self.is_freed.load(SeqCst));
        }
        if self.users.fetch_sub(1, SeqCst) % SHUT == 1 {
            drop(self.emptied.0.lock());
            self.emptied.1.notify_all();
        }
    }

    fn close(&self) {
        self.users.fetch_or(SHUT, SeqCst);
        let mut held = self.emptied.0.lock().unwrap();
        while self.users.load(SeqCst) > SHUT {
            held = self.emptied.1.wait(held).unwrap();
        }
        drop(held);
        self.is_freed.store(true, SeqCst);
    }
}

pub fn model(users: usize) {
    let gate = Arc::new(Gate::default());
    let visits = Vec::from_iter((0..users).map(|_| {
        let gate = gate.clone();
        loom::thread::spawn(move || gate.visit())
    }));
    gate.close();
    for visit in visits {
        visit.join().expect("the gate holds");
    }
}
