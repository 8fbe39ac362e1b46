//! tokio-modbus: `serve_until` stops accepting at its abort signal, but the task of each connected
//! master goes on serving.

use std::future::{Ready, ready};

use field_kit::Fallible;
use lastorders::Sim;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio_modbus::server::{Service, tcp::Server};
use tokio_modbus::{ExceptionCode, Request, Response};

const ADDRESS: &str = "127.0.0.1:502";
const READ_ONE_REGISTER: [u8; 12] = [0, 1, 0, 0, 0, 6, 1, 3, 0, 0, 0, 1];

struct Meter(Sim);

impl Service for Meter {
    type Request = Request<'static>;
    type Response = Response;
    type Exception = ExceptionCode;
    type Future = Ready<Result<Response, ExceptionCode>>;

    fn call(&self, _: Request<'static>) -> Self::Future {
        self.0.reached("a master is served");
        ready(Ok(Response::ReadHoldingRegisters(vec![230])))
    }
}

async fn master() -> Fallible {
    let mut stream = TcpStream::connect(ADDRESS).await?;
    stream.write_all(&READ_ONE_REGISTER).await?;
    copy(&mut stream, &mut sink()).await?;
    Ok(())
}

pub async fn scenario(sim: Sim) {
    sim.must_reach("a master is served");
    sim.clone().server("server", |stop| async move {
        let server = Server::new(TcpListener::bind(ADDRESS).await?);
        sim.client("master", master());
        let admit = |stream, _| ready(Ok(Some((Meter(sim.clone()), stream))));
        server.serve_until(&admit, |_| {}, stop).await.map(drop)
    });
}
