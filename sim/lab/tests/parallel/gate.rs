//! A gate: once `close` has returned, nobody is inside and nobody gets in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flaw {
    /// A user looks at the gate before it is counted.
    ChecksFirst,
    /// The closer starts to wait only after it has looked at the count.
    WaitsLate,
}

#[derive(Default)]
struct Gate {
    is_shut: AtomicBool,
    users: AtomicUsize,
    emptied: Notify,
    is_freed: AtomicBool,
}

impl Gate {
    fn visit(&self, flaw: Option<Flaw>) {
        let early = (flaw == Some(Flaw::ChecksFirst)).then(|| self.is_shut.load(SeqCst));
        self.users.fetch_add(1, SeqCst);
        if !early.unwrap_or_else(|| self.is_shut.load(SeqCst)) {
            assert!(
                !self.is_freed.load(SeqCst),
                "a user is inside after the close"
            );
        }
        if self.users.fetch_sub(1, SeqCst) == 1 {
            self.emptied.notify_waiters();
        }
    }

    async fn close(&self, flaw: Option<Flaw>) {
        self.is_shut.store(true, SeqCst);
        loop {
            let early = (flaw != Some(Flaw::WaitsLate)).then(|| self.emptied.notified());
            if self.users.load(SeqCst) == 0 {
                return self.is_freed.store(true, SeqCst);
            }
            early.unwrap_or_else(|| self.emptied.notified()).await;
        }
    }
}

pub(crate) async fn model(flaw: Option<Flaw>, users: usize) {
    let gate = Arc::new(Gate::default());
    let visits = Vec::from_iter((0..users).map(|_| {
        let gate = gate.clone();
        tokio::spawn(async move { gate.visit(flaw) })
    }));
    gate.close(flaw).await;
    for visit in visits {
        visit.await.unwrap();
    }
}
