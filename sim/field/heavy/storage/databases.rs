//! Unmodified databases. One node commits rows until its power fails, and its successor counts them.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use field_kit::{Fallible, clean, lab};
use lastorders::{Kind, Lab, Sim};
use redb::{ReadableTableMetadata, TableDefinition};
use rusqlite::Connection;

const FAILURES: u64 = 10_000;
const ROWS: u64 = 3;
const TABLE: TableDefinition<u64, &[u8]> = TableDefinition::new("rows");

type Counted = Result<u64, Box<dyn Error + Send + Sync>>;

/// `write` calls its argument after each commit.
fn scenario(
    create: impl Fn(&Path) + Copy + Send + Sync + 'static,
    write: impl Fn(&Path, &dyn Fn()) -> Fallible + Copy + Send + Sync + 'static,
    count: impl Fn(&Path) -> Counted + Copy + Send + Sync + 'static,
) -> impl Fn(Sim) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync + 'static {
    move |sim| {
        Box::pin(async move {
            let path = tempfile::tempdir().unwrap().keep().join("database");
            let committed = Arc::new(AtomicU64::new(0));
            create(&path);
            let own = (path.clone(), committed.clone());
            let first = sim.server("app", |_| async move {
                write(&own.0, &|| _ = own.1.fetch_add(1, SeqCst))
            });
            sim.moment("the power fails").await;
            first.lose_power();
            sim.clone().server("app", |_| async move {
                let (found, committed) = (count(&path)?, committed.load(SeqCst));
                assert!(found >= committed, "a committed row is lost");
                sim.reached(format!("{committed} committed"));
                Fallible::Ok(())
            });
        })
    }
}

/// The failures must fall before, between and after the commits.
fn everywhere() -> Lab {
    (0..=ROWS).fold(lab().runs(FAILURES), |lab, rows| {
        lab.must_reach(format!("{rows} committed"))
    })
}

fn sqlite(
    journal: &'static str,
    synchronous: &'static str,
) -> impl Fn(Sim) -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync + 'static {
    let open = move |path: &Path| {
        let database = Connection::open(path)?;
        database.pragma_update(None, "journal_mode", journal)?;
        database.pragma_update(None, "synchronous", synchronous)?;
        Ok::<_, rusqlite::Error>(database)
    };
    scenario(
        move |path| {
            open(path)
                .unwrap()
                .execute_batch("create table rows (bytes)")
                .unwrap()
        },
        move |path, committed| {
            let database = open(path)?;
            for _ in 0..ROWS {
                database.execute("insert into rows values (zeroblob(3000))", ())?;
                committed();
            }
            Ok(())
        },
        move |path| {
            let database = open(path)?;
            let verdict: String =
                database.query_row("pragma integrity_check", (), |row| row.get(0))?;
            assert_eq!(verdict, "ok");
            Ok(database.query_row("select count(*) from rows", (), |row| row.get(0))?)
        },
    )
}

#[test]
fn sqlite_with_a_rollback_journal() {
    clean(everywhere(), sqlite("delete", "full"));
}

#[test]
fn sqlite_with_a_write_ahead_log() {
    clean(everywhere(), sqlite("wal", "full"));
}

/// It can also be left corrupt, which is another finding.
#[test]
fn sqlite_that_does_not_sync() {
    for journal in ["delete", "wal"] {
        let outcome = lab().runs(200).explore(sqlite(journal, "off"));
        let loses_a_row = |finding: &lastorders::Finding| {
            let text = finding.to_string();
            finding.kind() == Kind::Panic
                && text.contains("a committed row is lost")
                && text.contains("a sync of the")
        };
        assert!(outcome.findings().iter().any(loses_a_row), "{outcome}");
    }
}

#[test]
fn redb_with_its_default_durability() {
    let trial = scenario(
        |path| {
            let database = redb::Database::create(path).unwrap();
            let transaction = database.begin_write().unwrap();
            transaction.open_table(TABLE).unwrap();
            transaction.commit().unwrap();
        },
        |path, committed| {
            let database = redb::Database::open(path)?;
            for key in 0..ROWS {
                let transaction = database.begin_write()?;
                transaction
                    .open_table(TABLE)?
                    .insert(key, &[1; 3_000][..])?;
                transaction.commit()?;
                committed();
            }
            Ok(())
        },
        |path| {
            Ok(redb::Database::open(path)?
                .begin_read()?
                .open_table(TABLE)?
                .len()?)
        },
    );
    clean(everywhere(), trial);
}
