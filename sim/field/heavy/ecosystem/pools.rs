//! Two users share a pool of one connection, until the stop.

use std::sync::Arc;

use field_kit::{Fallible, caught, lab, lenient_lab};
use lastorders::{Kind, Sim};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::parts::{DELAY, Database};

#[test]
fn deadpool_is_closed() {
    caught(
        lab(),
        &[(Kind::Panic, "a connection is still open")],
        |sim: Sim| async move {
            sim.server("app", |stop| async move {
                let (open, database) = Database::new();
                let pool = deadpool::managed::Pool::<Database>::builder(database)
                    .max_size(1)
                    .build()?;
                let users = JoinSet::from_iter([pool.clone(), pool.clone()].map(async |pool| {
                    let _connection = pool.get().await;
                    sleep(DELAY).await;
                }));
                stop.await;
                pool.close();
                users.join_all().await;
                assert_eq!(Arc::strong_count(&open), 1, "a connection is still open");
                Fallible::Ok(())
            });
        },
    );
}

#[test]
fn mobc_has_its_users_aborted() {
    // That is one thread for the whole process.
    let lab = lenient_lab().allow_at(Kind::Leak, "futures-timer");
    caught(
        lab,
        &[(Kind::Panic, "a waiter that has gone")],
        |sim: Sim| async move {
            sim.server("app", |stop| async move {
                let pool = mobc::Pool::builder().max_open(1).build(Database::default());
                let mut users =
                    JoinSet::from_iter([pool.clone(), pool.clone()].map(async |pool| {
                        let _connection = pool.get().await;
                        sleep(DELAY).await;
                    }));
                stop.await;
                users.shutdown().await;
                assert_eq!(
                    pool.state().await.wait_count,
                    0,
                    "it counts a waiter that has gone"
                );
            });
        },
    );
}

#[test]
fn r2d2_is_dropped() {
    caught(
        lab(),
        &[(Kind::Outlived, "scheduled-thread-pool")],
        |sim: Sim| async move {
            sim.server("app", |stop| async move {
                let pool = r2d2::Pool::builder()
                    .max_size(1)
                    .build_unchecked(Database::default());
                let users = [pool.clone(), pool].map(|pool| {
                    tokio::task::spawn_blocking(move || {
                        pool.get().map(|_connection| std::thread::sleep(DELAY))
                    })
                });
                stop.await;
                for user in users {
                    user.await??;
                }
                Fallible::Ok(())
            });
        },
    );
}
