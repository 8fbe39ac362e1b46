use std::future::Future;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};

use crate::api::Sim;
use crate::api::TcpStream;

/// Opens simulated connections for hyper-util's `Client` and tonic's `Endpoint`.
/// From [`Sim::connector`].
#[derive(Clone, Debug)]
pub struct Connector(Sim);

impl Sim {
    /// Connects to the node that a URI names as its host, such as `http://server:8080`, from the
    /// node of whichever task asks. The port defaults to 80, or 443 for `https`. It adds no TLS.
    pub fn connector(&self) -> Connector {
        Connector(self.clone())
    }
}

impl tower_service::Service<Uri> for Connector {
    type Response = TcpStream;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let sim = self.0.clone();
        Box::pin(async move {
            let Some(node) = uri.host() else {
                let why = format!("the URI {uri} has no host, so it names no node");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
            };
            let usual_port = match uri.scheme_str() {
                Some("https") => 443,
                _ => 80,
            };
            let port = uri.port_u16().unwrap_or(usual_port);
            sim.connect(node, port).await
        })
    }
}

impl Connection for TcpStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
