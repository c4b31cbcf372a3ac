//! Replies as bytes with ranges of files between them, and how they reach a socket.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ballast_control::tls::WriteHalf;
use ballast_log::Span;
use tokio::io::{AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::budget::{Account, Pace};
use crate::error::Hangup;
use crate::metrics::METRICS;

/// What TLS takes at once: four full records.
const STAGE_BYTES: usize = 64 << 10;

/// One reply, or several that leave together.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) bytes: Vec<u8>,
    /// Each with the length of `bytes` that goes before it.
    spans: Vec<(usize, Span)>,
    /// Whether the reply holds an error code.
    pub(crate) has_error: bool,
}

impl Output {
    pub(crate) fn push_span(&mut self, span: Span) {
        self.spans.push((self.bytes.len(), span));
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len() + self.spans.iter().map(|(_, span)| span.length).sum::<usize>()
    }

    pub(super) fn append(&mut self, next: Self) {
        if self.bytes.is_empty() {
            *self = next;
        } else {
            self.spans.extend(next.spans.into_iter().map(|(before, span)| (self.bytes.len() + before, span)));
            self.bytes.extend_from_slice(&next.bytes);
        }
    }

    pub(crate) async fn send(self, socket: &mut WriteHalf, account: &Arc<Account>) -> Result<(), Hangup> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let mut charge = account.charge();
        charge.cover(self.bytes.capacity());
        let pace = Pace::new(account);
        match socket {
            WriteHalf::Plain(socket) => self.send_from_files(socket.as_ref(), pace).await?,
            WriteHalf::Tls(socket) => {
                // Once for the stage, and once for what TLS holds of it.
                charge.cover(self.bytes.capacity() + 2 * self.stage_bytes());
                self.send_through_stage(socket, pace).await?;
            }
        }
        METRICS.sent_bytes.inc_by(self.size() as u64);
        Ok(())
    }

    fn stage_bytes(&self) -> usize {
        if self.spans.is_empty() { 0 } else { self.size().min(STAGE_BYTES) }
    }

    /// For TLS, which has to see the bytes. However large the reply, all of it passes through one small buffer.
    async fn send_through_stage(
        &self,
        socket: &mut (impl AsyncWrite + Unpin),
        mut pace: Pace<'_>,
    ) -> Result<(), Hangup> {
        let mut stage = Stage { socket, pace: &mut pace, buffer: vec![0; self.stage_bytes()], filled: 0 };
        let mut sent = 0;
        for (before, span) in &self.spans {
            let bytes = &self.bytes[sent..*before];
            let copy = |part: &mut [u8], done: usize| {
                part.copy_from_slice(&bytes[done..][..part.len()]);
                Ok(())
            };
            stage.put(bytes.len(), copy).await?;
            stage.put(span.length, |part, done| span.file.read_exact_at(part, span.position + done as u64)).await?;
            sent = *before;
        }
        stage.drain().await?;
        write_all(socket, &mut pace, &self.bytes[sent..]).await?;
        pace.step(async { socket.flush().await.map(|()| 1) }).await.map(drop)
    }

    async fn send_from_files(&self, socket: &TcpStream, mut pace: Pace<'_>) -> Result<(), Hangup> {
        let mut sent = 0;
        for (before, span) in &self.spans {
            let bytes = &self.bytes[sent..*before];
            send_all(socket, &mut pace, bytes.len(), |done| os::send(socket, &bytes[done..], true)).await?;
            send_all(socket, &mut pace, span.length, |done| os::send_file(socket, span, done)).await?;
            sent = *before;
        }
        let bytes = &self.bytes[sent..];
        send_all(socket, &mut pace, bytes.len(), |done| os::send(socket, &bytes[done..], false)).await
    }
}

struct Stage<'a, 'p, W> {
    socket: &'a mut W,
    pace: &'a mut Pace<'p>,
    buffer: Vec<u8>,
    filled: usize,
}

impl<W: AsyncWrite + Unpin> Stage<'_, '_, W> {
    /// `fill` gets each part of `length` bytes, with the count of those before it.
    async fn put(&mut self, length: usize, fill: impl Fn(&mut [u8], usize) -> io::Result<()>) -> Result<(), Hangup> {
        let mut done = 0;
        while done < length {
            let count = (length - done).min(self.buffer.len() - self.filled);
            fill(&mut self.buffer[self.filled..][..count], done).map_err(Hangup::Io)?;
            (done, self.filled) = (done + count, self.filled + count);
            if self.filled == self.buffer.len() {
                self.drain().await?;
            }
        }
        Ok(())
    }

    async fn drain(&mut self) -> Result<(), Hangup> {
        write_all(self.socket, self.pace, &self.buffer[..std::mem::take(&mut self.filled)]).await
    }
}

async fn write_all(
    socket: &mut (impl AsyncWrite + Unpin),
    pace: &mut Pace<'_>,
    mut bytes: &[u8],
) -> Result<(), Hangup> {
    while !bytes.is_empty() {
        bytes = &bytes[pace.step(socket.write(bytes)).await?..];
    }
    Ok(())
}

async fn send_all(
    socket: &TcpStream,
    pace: &mut Pace<'_>,
    length: usize,
    send_from: impl Fn(usize) -> io::Result<usize>,
) -> Result<(), Hangup> {
    let mut done = 0;
    while done < length {
        done += pace.step(socket.async_io(Interest::WRITABLE, || send_from(done))).await?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::net::SendFlags;

    use super::{Span, TcpStream, io};

    /// `more` keeps a short header from leaving in a packet of its own.
    pub(super) fn send(socket: &TcpStream, bytes: &[u8], more: bool) -> io::Result<usize> {
        Ok(rustix::net::send(socket, bytes, if more { SendFlags::MORE } else { SendFlags::empty() })?)
    }

    pub(super) fn send_file(socket: &TcpStream, span: &Span, done: usize) -> io::Result<usize> {
        let mut position = span.position + done as u64;
        Ok(rustix::fs::sendfile(socket, &*span.file, Some(&mut position), span.length - done)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use super::{FileExt, Span, TcpStream, io};

    pub(super) fn send(socket: &TcpStream, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }

    pub(super) fn send_file(socket: &TcpStream, span: &Span, done: usize) -> io::Result<usize> {
        let mut part = vec![0; (span.length - done).min(128 << 10)];
        span.file.read_exact_at(&mut part, span.position + done as u64)?;
        send(socket, &part, false)
    }
}
