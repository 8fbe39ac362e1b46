use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::api::{Pipe, TcpListener, TcpStream};

/// The incoming connections. The stream never ends.
impl futures_core::Stream for TcpListener {
    type Item = io::Result<TcpStream>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some)
    }
}

/// The same information as a real socket gives, so `Request::remote_addr` works.
impl Connected for TcpStream {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo {
            local_addr: self.local_addr().ok(),
            remote_addr: self.peer_addr().ok(),
        }
    }
}

impl Connected for Pipe {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
