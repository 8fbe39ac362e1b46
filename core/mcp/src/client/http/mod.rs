//! The client's Streamable HTTP transport, over any connector.

mod driver;
mod target;

use std::io;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::builder::ClientBuilder;
use super::error::ClientError;
use super::handle::Client;
use target::Target;

impl ClientBuilder {
    /// Connects to an `http://` URL over TCP. For TLS, give [`connect_http`](Self::connect_http) a connector that does it.
    pub async fn connect_url(self, url: &str) -> Result<Client, ClientError> {
        let uri = target::parse(url)?;
        if uri.scheme_str() != Some("http") {
            return Err(ClientError::Transport(format!(
                "{url:?} needs TLS: give connect_http a connector that does it"
            )));
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let address = (host.to_owned(), uri.port_u16().unwrap_or(80));
        let connect = move || {
            TcpStream::connect(address.clone())
                .map(|stream| stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream)))
        };
        self.connect_http(url, connect).await
    }

    /// Speaks HTTP/1.1 over streams from `connect`, one for each message. `url` gives only the `Host` header and the path.
    pub async fn connect_http<F, S>(
        self,
        url: &str,
        connect: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Client, ClientError>
    where
        F: Future<Output = io::Result<S>> + Send + 'static,
        S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        let target = Target::new(url, connect)?;
        self.open(|link, outbox| driver::drive(target, link, outbox).boxed())
            .await
    }
}
