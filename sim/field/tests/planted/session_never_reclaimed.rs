//! A handler is dropped between adding its session and arming the guard that removes it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use lastorders::Sim;

type Sessions = Arc<Mutex<HashSet<u32>>>;

struct Reclaim(Sessions, u32);

impl Drop for Reclaim {
    fn drop(&mut self) {
        self.0.lock().unwrap().remove(&self.1);
    }
}

async fn handle(sessions: Sessions, id: u32, is_repaired: bool) {
    sessions.lock().unwrap().insert(id);
    let early = is_repaired.then(|| Reclaim(sessions.clone(), id));
    let settings = tokio::sync::RwLock::new(field_kit::secs(1));
    let lease = *settings.read().await;
    let _reclaim = early.unwrap_or_else(|| Reclaim(sessions, id));
    tokio::time::sleep(lease).await;
}

pub async fn scenario(sim: Sim, is_repaired: bool) {
    let sessions = Sessions::default();
    let handler = handle(sessions.clone(), 1, is_repaired);
    sim.at_end(move || assert!(sessions.lock().unwrap().is_empty(), "a session is left"));
    sim.clone().server("server", |_| async move {
        sim.interrupt("the handler", handler).await;
    });
}
