//! Replies as bytes with ranges of files between them, and how they reach a socket.

use std::io;
use std::sync::Arc;

use ballast_log::Span;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::budget::{Account, Pace};
use crate::error::Hangup;

/// One reply, or several that leave together.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) bytes: Vec<u8>,
    /// Each with the length of `bytes` that goes before it.
    spans: Vec<(usize, Span)>,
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

    pub(crate) async fn send(self, socket: &TcpStream, account: &Arc<Account>) -> Result<(), Hangup> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let mut charge = account.charge();
        charge.cover(self.bytes.capacity());
        let mut pace = Pace::new(account);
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
    use std::os::unix::fs::FileExt;

    use super::{Span, TcpStream, io};

    pub(super) fn send(socket: &TcpStream, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }

    pub(super) fn send_file(socket: &TcpStream, span: &Span, done: usize) -> io::Result<usize> {
        let mut part = vec![0; (span.length - done).min(128 << 10)];
        span.file.read_exact_at(&mut part, span.position + done as u64)?;
        send(socket, &part, false)
    }
}
