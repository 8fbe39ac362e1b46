//! A service that accepts orders over HTTP and queues them for a journal. It has a helper process,
//! or asks a real PostgreSQL about each order. Unless it drains its queue, a stop can lose one.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use field_kit::{Fallible, caught, clean, lenient_lab, ms};
use lastorders::{Kind, Lab, Sim};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

const ADDRESS: &str = "127.0.0.1:8080";

#[derive(Clone, Copy)]
struct Options {
    has_a_helper: bool,
    database_port: Option<u16>,
    drains: bool,
}

async fn keep_journal(
    path: PathBuf,
    mut queue: mpsc::Receiver<String>,
    mut stop: oneshot::Receiver<()>,
    drains: bool,
) -> Fallible {
    let mut journal = tokio::fs::File::create(path).await?;
    loop {
        tokio::select! {
            Some(order) = queue.recv() => journal.write_all(order.as_bytes()).await?,
            _ = &mut stop => break,
        }
    }
    while drains && let Ok(order) = queue.try_recv() {
        journal.write_all(order.as_bytes()).await?;
    }
    Ok(journal.flush().await?)
}

async fn serve(journal: PathBuf, options: Options) -> Fallible {
    let mut terminate = signal(SignalKind::terminate())?;
    let helper = options
        .has_a_helper
        .then(|| tokio::process::Command::new("sleep").arg("500").spawn());
    let mut database = None;
    if let Some(port) = options.database_port {
        let settings = format!("host=127.0.0.1 port={port} user=postgres");
        let (client, connection) =
            tokio_postgres::connect(&settings, tokio_postgres::NoTls).await?;
        tokio::spawn(connection);
        database = Some(Arc::new(client));
    }
    let ((queue, queued), (stop, stopped)) = (mpsc::channel(8), oneshot::channel());
    let keeper = tokio::spawn(keep_journal(journal, queued, stopped, options.drains));
    let take = async move |order: String| {
        if let Some(database) = &database {
            assert_eq!(
                database
                    .query_one("select 7", &[])
                    .await
                    .unwrap()
                    .get::<_, i32>(0),
                7
            );
        }
        queue
            .send(order)
            .await
            .map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED)
    };
    let routes = Router::new().route("/", axum::routing::post(take));
    let server = axum::serve(TcpListener::bind(ADDRESS).await?, routes);
    server
        .with_graceful_shutdown(async move { _ = terminate.recv().await })
        .await?;
    let _ = stop.send(());
    keeper.await??;
    if let Some(helper) = helper {
        helper?.kill().await?;
    }
    Ok(())
}

async fn scenario(sim: Sim, options: Options) {
    let journal = tempfile::tempdir().unwrap().keep().join("journal");
    sim.server("app", |_| serve(journal.clone(), options));
    for order in ["A", "B"] {
        let (sim, journal) = (sim.clone(), journal.clone());
        sim.clone().client(order, async move {
            tokio::time::sleep(ms(5)).await;
            let (mut stream, mut reply) = (TcpStream::connect(ADDRESS).await?, String::new());
            let request = format!("POST / HTTP/1.1\r\nhost: app\r\nconnection: close\r\ncontent-length: 1\r\n\r\n{order}");
            stream.write_all(request.as_bytes()).await?;
            stream.read_to_string(&mut reply).await?;
            if reply.starts_with("HTTP/1.1 202") {
                sim.reached("accepted");
                sim.at_end(move || assert!(std::fs::read_to_string(journal).unwrap().contains(order), "accepted and lost"));
            }
            Fallible::Ok(())
        });
    }
}

fn lost_and_repaired(lab: Lab, has_a_helper: bool, database_port: Option<u16>) {
    let lab = lab.runs(300).must_reach("accepted");
    let options = move |drains| Options {
        has_a_helper,
        database_port,
        drains,
    };
    caught(
        lab.clone(),
        &[(Kind::Panic, "accepted and lost")],
        move |sim| scenario(sim, options(false)),
    );
    clean(lab, move |sim| scenario(sim, options(true)));
}

#[test]
fn with_a_helper_process() {
    lost_and_repaired(lenient_lab(), true, None);
}

#[test]
fn with_postgresql() {
    let address = crate::service("POSTGRES_ADDRESS");
    let port = address.parse::<std::net::SocketAddr>().unwrap().port();
    lost_and_repaired(lenient_lab().allow_service(address), false, Some(port));
}
