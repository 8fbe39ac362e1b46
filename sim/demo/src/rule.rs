//! A lifetime rule, checked in every schedule: no session is left after the sweep.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lastorders::{Kind, Lab, Sim};
use tokio::sync::Mutex;

use crate::trial::Trial;

pub(crate) fn trials() -> [Trial; 2] {
    let search = |looks_again| {
        move |lab: Lab| {
            lab.exhaustive(2)
                .explore(move |sim| scenario(sim, looks_again))
        }
    };
    let name = "lifetime-rule";
    [
        Trial::new(name, "check, then lock", Some(Kind::Panic), search(false)).showcase(),
        Trial::new(name, "check under the lock", None, search(true)),
    ]
}

async fn scenario(sim: Sim, looks_again: bool) {
    sim.server("server", |stop| async move {
        let table = Arc::new((AtomicBool::new(false), Mutex::new(Vec::new())));
        let own = table.clone();
        let handler = tokio::spawn(async move {
            let (closed, sessions) = &*own;
            if !closed.load(SeqCst) {
                let mut sessions = sessions.lock().await;
                if !(looks_again && closed.load(SeqCst)) {
                    sessions.push("a session");
                }
            }
        });
        stop.await;
        let (closed, sessions) = &*table;
        closed.store(true, SeqCst);
        sessions.lock().await.clear();
        handler.await?;
        assert!(sessions.lock().await.is_empty(), "a session is left");
        Ok::<_, tokio::task::JoinError>(())
    });
}
