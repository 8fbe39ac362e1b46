use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::api::Unreliable;
use crate::api::{Pipe, TcpStream};

macro_rules! through_tokio_io {
    ($stream:ty $(, $inner:ident)?) => {
        impl$(<$inner: AsyncRead + AsyncWrite + Send + Unpin>)? Read for $stream {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: ReadBufCursor<'_>,
            ) -> Poll<io::Result<()>> {
                Read::poll_read(Pin::new(&mut TokioIo::new(self)), cx, buf)
            }
        }

        impl$(<$inner: AsyncRead + AsyncWrite + Send + Unpin>)? Write for $stream {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                AsyncWrite::poll_write(self, cx, buf)
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                AsyncWrite::poll_flush(self, cx)
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                AsyncWrite::poll_shutdown(self, cx)
            }
        }
    };
}

through_tokio_io!(Pipe);
through_tokio_io!(TcpStream);
through_tokio_io!(Unreliable<S>, S);
