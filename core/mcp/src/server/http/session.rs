//! Legacy sessions, each a child of the server's lifetime.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lastorders_lifetime::Lifetime;

use crate::budget::Budget;
use crate::server::call::Peer;
use crate::server::cancel::SESSION_ENDED;
use crate::server::engine::{Engine, SharedChanges};
use crate::server::secret::unguessable_id;
use crate::spare::{Keeper, Spare};
use crate::state::sessions::Sessions;
use crate::wire::RpcError;

pub(super) struct Session {
    pub(super) peer: Peer,
    pub(super) changes: SharedChanges,
    lifetime: Lifetime,
}

#[derive(Clone)]
pub(super) struct Table(Arc<Sessions<Arc<Session>>>);

/// Keeps a session from being reclaimed.
pub(super) struct Pass {
    table: Table,
    id: String,
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.table.0.leave(&self.id, now());
    }
}

fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Session {
    /// It has no id yet, and leaves nothing behind if it is dropped without one.
    pub(super) fn new(engine: &Engine) -> Result<Arc<Self>, RpcError> {
        let lifetime = engine
            .services
            .root
            .child()
            .map_err(|_| RpcError::stopping())?;
        Ok(Arc::new(Self {
            peer: Peer::new(lifetime.scope()),
            changes: engine.session_changes(),
            lifetime,
        }))
    }
}

impl Keeper for Sessions<Arc<Session>> {
    fn spares(&self, budget: &Budget) -> Vec<Spare> {
        let mut spares = Vec::new();
        self.for_each_idle(|id, session, idle_since| {
            spares.extend(session.peer.handshake.get().map(|handshake| Spare {
                id: id.to_owned(),
                bytes: handshake.held.share_of(budget),
                is_wanted: true,
                idle_since,
            }));
        });
        spares
    }

    fn give_up(&self, id: &str) {
        if let Ok(Some(session)) = self.reclaim(id, Duration::ZERO, now()) {
            session.lifetime.cancel(SESSION_ENDED);
        }
    }
}

impl Table {
    pub(super) fn new(budget: &Budget) -> Self {
        let sessions = Arc::new(Sessions::new());
        budget.add_keeper(Arc::downgrade(&sessions));
        Self(sessions)
    }

    /// Gives the session its id, and a runner that reclaims it once it is abandoned.
    pub(super) fn open(&self, engine: &Engine, session: &Arc<Session>) -> Result<String, RpcError> {
        let limits = engine.services.limits;
        let id = unguessable_id()?;
        while !self.0.insert(&id, session, limits.sessions, now()) {
            let Some(idle) = self.0.longest_idle() else {
                return Err(RpcError::busy(limits.sessions, "sessions"));
            };
            self.0.give_up(&idle);
        }
        let (table, watched) = (self.clone(), id.clone());
        let reclaim = async move {
            let mut wait = limits.session_idle;
            loop {
                tokio::time::sleep(wait.max(Duration::from_millis(1))).await;
                match table.0.reclaim(&watched, limits.session_idle, now()) {
                    Ok(session) => {
                        return session.map(|session| session.lifetime.cancel(SESSION_ENDED));
                    }
                    Err(remaining) => wait = remaining,
                }
            }
        };
        let reaper = session.lifetime.spawn(|stop| async move {
            tokio::select! {
                biased;
                _ = stop => {}
                _ = reclaim => {}
            }
        });
        reaper.map(|_| id).map_err(|_| RpcError::stopping())
    }

    pub(super) fn enter(&self, id: &str) -> Result<(Arc<Session>, Pass), RpcError> {
        let session = self.0.enter(id).ok_or_else(RpcError::no_session)?;
        Ok((
            session,
            Pass {
                table: self.clone(),
                id: id.to_owned(),
            },
        ))
    }

    /// Returns once the session's work is gone. A request that entered just before is refused or cancelled by its lifetime.
    pub(super) async fn delete(&self, id: &str) -> Result<(), RpcError> {
        let session = self.0.remove(id).ok_or_else(RpcError::no_session)?;
        session.lifetime.cancel(SESSION_ENDED);
        // The client has no use for the report, so a runner's failure is left to the server's.
        session.lifetime.ended().await;
        Ok(())
    }
}
