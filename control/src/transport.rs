//! Framed connections among the operator and agents.
//!
//! After mutual TLS, where there is any, the caller opens with [`PREAMBLE`]. Each frame is then `header length: u32, payload length: u32` (big-endian),
//! a postcard header, and a payload of raw bytes that is never copied on its way to the socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::messages::{Caller, Hello};
use crate::pieces::Pieces;
use crate::tls::{self, PeerKeys, ReadHalf, Renewed, Role, Stream, WriteHalf, invalid};

/// Names the protocol and, in its last byte, the version of every message in it.
const PREAMBLE: &[u8; 8] = b"ballast\x01";
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a peer may say nothing before it counts as lost.
pub const SILENCE_LIMIT: Duration = Duration::from_millis(1500);
/// Above the largest Kafka request, which is the largest thing that is forwarded whole.
const MAX_FRAME_BYTES: usize = 128 << 20;
const MAX_HELLO_BYTES: usize = 1024;
const PREFIX_BYTES: usize = 8;
/// Frames up to this size share the buffer that they arrive in.
pub const READ_BYTES: usize = 256 << 10;
/// A smaller payload is cheaper to copy than to give its own slice in a vectored write.
const INLINE_PAYLOAD_BYTES: usize = 2048;

pub struct Connection {
    pub reader: FrameReader,
    pub writer: WriteHalf,
}

/// `None` connects without TLS.
pub type Keyring = Option<Renewed<PeerKeys>>;

impl Connection {
    pub async fn dial(address: &str, hello: &Hello, keyring: &Keyring) -> io::Result<Self> {
        let keys = latest(keyring).await;
        let connect = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            match keys {
                Some(keys) => keys.dial(socket, &hello.cluster_name).await,
                None => Ok(Stream::Plain(socket)),
            }
        };
        let mut connection = Self::over(timeout(SILENCE_LIMIT, connect).await??);
        let mut opening = Frames::default();
        opening.open.extend_from_slice(PREAMBLE);
        opening.push(hello, Bytes::new());
        opening.write_to(&mut connection.writer).await?;
        Ok(connection)
    }

    /// With TLS, the caller's certificate is for the role and the cluster that its greeting names.
    pub async fn accept(socket: TcpStream, keyring: Keyring) -> io::Result<(Self, Hello)> {
        let greeting = async {
            socket.set_nodelay(true)?;
            let (mut stream, certificate) = match latest(&keyring).await {
                Some(keys) => keys.accept(socket).await.map(|(stream, certificate)| (stream, Some(certificate)))?,
                None => (Stream::Plain(socket), None),
            };
            let mut preamble = [0; PREAMBLE.len()];
            stream.read_exact(&mut preamble).await?;
            if preamble != *PREAMBLE {
                return Err(invalid("the caller speaks another protocol or version"));
            }
            let mut connection = Self::over(stream);
            let (hello, _) = connection.reader.next_within::<Hello>(MAX_HELLO_BYTES).await?;
            let role = if let Caller::Operator(_) = hello.from { Role::Operator } else { Role::Agent };
            let name = role.name(&hello.cluster_name);
            if certificate.is_some_and(|certificate| !tls::is_for(&certificate, &name)) {
                return Err(invalid(format!("the caller's certificate is not for {name:?}")));
            }
            Ok((connection, hello))
        };
        timeout(SILENCE_LIMIT, greeting).await?
    }

    fn over(stream: Stream) -> Self {
        let (socket, writer) = stream.into_split();
        Self { reader: FrameReader { socket, buffer: BytesMut::new() }, writer }
    }
}

async fn latest(keyring: &Keyring) -> Option<Arc<PeerKeys>> {
    Some(keyring.as_ref()?.current().await)
}

pub struct FrameReader {
    socket: ReadHalf,
    buffer: BytesMut,
}

impl FrameReader {
    /// The next header and payload. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<(T, Bytes)> {
        self.next_within(MAX_FRAME_BYTES).await
    }

    /// As [`Self::next`], but a payload above [`READ_BYTES`] has its buffer to itself, so it can be kept for long.
    pub async fn next_to_keep<T: DeserializeOwned>(&mut self) -> io::Result<(T, Bytes)> {
        let (header, payload) = self.next().await?;
        if payload.len() > READ_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok((header, payload))
    }

    /// The next header from a peer that sends heartbeats, or an error once it falls silent.
    pub async fn next_or_silence<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            let received = self.buffer.len();
            // The short second wait reads what arrived while this process itself was paused.
            for patience in [SILENCE_LIMIT, Duration::from_millis(20)] {
                if let Ok(frame) = timeout(patience, self.next()).await {
                    return Ok(frame?.0);
                }
            }
            if self.buffer.len() == received {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "the peer fell silent"));
            }
        }
    }

    async fn next_within<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<(T, Bytes)> {
        self.fill(PREFIX_BYTES).await?;
        let mut prefix = &self.buffer[..PREFIX_BYTES];
        let (header_bytes, payload_bytes) = (prefix.get_u32() as usize, prefix.get_u32() as usize);
        if header_bytes + payload_bytes > limit {
            return Err(invalid(format!("a frame is larger than the limit of {limit} bytes")));
        }
        self.fill(PREFIX_BYTES + header_bytes + payload_bytes).await?;
        let header = postcard::from_bytes(&self.buffer[PREFIX_BYTES..][..header_bytes]).map_err(invalid)?;
        self.buffer.advance(PREFIX_BYTES + header_bytes);
        let payload = if payload_bytes == 0 { Bytes::new() } else { self.buffer.split_to(payload_bytes).freeze() };
        Ok((header, payload))
    }

    async fn fill(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            if self.buffer.capacity() < length.max(PREFIX_BYTES * 512) {
                // A large frame gets just enough room to see the next prefix, so that no large part is ever moved.
                let wanted = if length > READ_BYTES { length + PREFIX_BYTES } else { READ_BYTES };
                self.buffer.reserve(wanted - self.buffer.len());
            }
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the peer closed the connection"));
            }
        }
        Ok(())
    }
}

/// Frames that wait to be written together.
#[derive(Default)]
pub struct Frames {
    closed: Pieces,
    open: Vec<u8>,
}

impl Frames {
    pub fn push<T: Serialize>(&mut self, header: &T, payload: Bytes) {
        self.push_parts(header, [payload]);
    }

    /// The parts arrive as one payload.
    pub fn push_parts<T: Serialize, const N: usize>(&mut self, header: &T, parts: [Bytes; N]) {
        let payload_bytes = parts.iter().map(Bytes::len).sum::<usize>() as u32;
        let start = self.open.len();
        self.open.extend_from_slice(&[0; PREFIX_BYTES]);
        postcard::to_io(header, &mut self.open).expect("messages serialize");
        let header_bytes = (self.open.len() - start - PREFIX_BYTES) as u32;
        self.open[start..][..4].copy_from_slice(&header_bytes.to_be_bytes());
        self.open[start + 4..][..4].copy_from_slice(&payload_bytes.to_be_bytes());
        for part in parts {
            if part.len() <= INLINE_PAYLOAD_BYTES {
                self.open.extend_from_slice(&part);
            } else {
                self.close();
                self.closed.push(part);
            }
        }
    }

    pub fn byte_count(&self) -> usize {
        self.closed.remaining() + self.open.len()
    }

    fn close(&mut self) {
        if !self.open.is_empty() {
            self.closed.push(std::mem::take(&mut self.open).into());
        }
    }

    /// Writes everything and leaves `self` empty. Safe to cancel.
    pub async fn write_to(&mut self, socket: &mut WriteHalf) -> io::Result<()> {
        self.close();
        socket.write_all_buf(&mut self.closed).await?;
        socket.flush().await
    }
}

/// Writes one message that has no payload.
pub async fn send<T: Serialize>(socket: &mut WriteHalf, message: &T) -> io::Result<()> {
    let mut frames = Frames::default();
    frames.push(message, Bytes::new());
    frames.write_to(socket).await
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::{ClusterId, Generation, NodeId};

    fn hello() -> Hello {
        Hello {
            cluster: ClusterId(7),
            cluster_name: "demo".into(),
            to: NodeId(1),
            from: Caller::Operator(Generation(3)),
        }
    }

    #[tokio::test]
    async fn frames_of_any_size_arrive_whole_and_in_order() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut caller = Connection::dial(&listener.local_addr().unwrap().to_string(), &hello(), &None).await.unwrap();
        let (mut callee, greeting) = Connection::accept(listener.accept().await.unwrap().0, None).await.unwrap();
        assert_eq!(greeting, hello());

        let sizes = [0, 1, INLINE_PAYLOAD_BYTES + 1, 9 << 20, 5, READ_BYTES, 0];
        let payload = |size: usize| Bytes::from_iter((0..size).map(|index| (index % 251) as u8));
        let mut frames = Frames::default();
        sizes.iter().for_each(|&size| frames.push_parts(&size, [payload(size / 3), payload(size).slice(size / 3..)]));
        let reading = async {
            for size in sizes {
                assert_eq!(callee.reader.next_to_keep::<usize>().await.unwrap(), (size, payload(size)));
            }
        };
        let (written, ()) = tokio::join!(frames.write_to(&mut caller.writer), reading);
        written.unwrap();
        assert_eq!(frames.byte_count(), 0);
    }

    #[tokio::test]
    async fn a_stranger_is_refused_before_anything_is_allocated() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let oversized = [&PREAMBLE[..], &[0, 0, 0, 1, 1, 0, 0, 0]].concat();
        for opening in [&b"GET / HTTP/1.1\r\n\r\n"[..], &oversized] {
            let mut stranger = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            stranger.write_all(opening).await.unwrap();
            let error = Connection::accept(listener.accept().await.unwrap().0, None).await.err().unwrap();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
        }
    }
}
