//! A socket with or without TLS. What is written to it must be flushed, since TLS may hold the end back.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_rustls::TlsStream;

type Encrypted = Box<TlsStream<TcpStream>>;

pub enum Socket<P, T> {
    Plain(P),
    Tls(T),
}

pub type Stream = Socket<TcpStream, Encrypted>;
pub type ReadHalf = Socket<OwnedReadHalf, tokio::io::ReadHalf<Encrypted>>;
pub type WriteHalf = Socket<OwnedWriteHalf, tokio::io::WriteHalf<Encrypted>>;

impl Stream {
    /// The halves of a plain socket share no lock.
    pub fn into_split(self) -> (ReadHalf, WriteHalf) {
        match self {
            Self::Plain(socket) => {
                let (reader, writer) = socket.into_split();
                (Socket::Plain(reader), Socket::Plain(writer))
            }
            Self::Tls(stream) => {
                let (reader, writer) = tokio::io::split(stream);
                (Socket::Tls(reader), Socket::Tls(writer))
            }
        }
    }
}

macro_rules! with_either {
    ($socket:expr, $inner:ident => $body:expr) => {
        match $socket {
            Socket::Plain($inner) => $body,
            Socket::Tls($inner) => $body,
        }
    };
}

impl<P: AsyncRead + Unpin, T: AsyncRead + Unpin> AsyncRead for Socket<P, T> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with_either!(self.get_mut(), inner => Pin::new(inner).poll_read(context, buffer))
    }
}

impl<P: AsyncWrite + Unpin, T: AsyncWrite + Unpin> AsyncWrite for Socket<P, T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        with_either!(self.get_mut(), inner => Pin::new(inner).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        with_either!(self.get_mut(), inner => Pin::new(inner).poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_either!(self.get_mut(), inner => Pin::new(inner).poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_either!(self.get_mut(), inner => Pin::new(inner).poll_shutdown(context))
    }
}
