//! One client's connection: a request, then its reply.

use std::io;
use std::time::Duration;

use bson::RawDocumentBuf;
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

use crate::commands::{self, hello};
use crate::wire::{self, Header};
use crate::{Router, reply};

const BUFFER_BYTES: usize = 8 << 10;
/// Once this much of a message has arrived, the rest waits for a share of the node's memory.
const UNMETERED_BYTES: usize = 256 << 10;
/// How long a client may take to send the rest, while it holds that share.
const METERED_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Connection<'a> {
    router: &'a Router,
    stream: TcpStream,
    id: i64,
    buffer: BytesMut,
    last_reply_id: u32,
}

impl<'a> Connection<'a> {
    pub(crate) fn new(router: &'a Router, stream: TcpStream, id: i64) -> Self {
        Self { router, stream, id, buffer: BytesMut::new(), last_reply_id: 0 }
    }

    /// Ends with an error, also when the client just leaves.
    pub(crate) async fn serve(mut self) -> io::Result<()> {
        self.stream.set_nodelay(true)?;
        loop {
            let (message, _share) = self.receive().await?;
            let (mut header, contents) = wire::parse(&message).map_err(io::Error::other)?;
            let streams =
                header.exhaust_allowed && contents.as_ref().is_ok_and(|contents| hello::is_long_poll(contents.body));
            let body = contents.as_ref().ok().map(|contents| contents.body);
            let mut result = match contents {
                Ok(contents) => commands::run(self.router, self.id, header.legacy, &message, contents).await,
                Err(error) => Err(error.into()),
            };
            while let (true, Some(body), Ok(answer)) = (streams && header.wants_reply, body, &result) {
                self.send(header, true, reply::finish(Ok(answer.clone()))).await?;
                header.request_id = self.last_reply_id;
                result = hello::again(self.router, self.id, body).await.map_err(Into::into);
            }
            if header.wants_reply {
                self.send(header, false, reply::finish(result)).await?;
            }
        }
    }

    async fn receive(&mut self) -> io::Result<(Bytes, Option<SemaphorePermit<'a>>)> {
        let length = loop {
            match wire::declared_length(&self.buffer).map_err(io::Error::other)? {
                Some(length) => break length,
                None => self.read(BUFFER_BYTES / 2).await?,
            }
        };
        self.fill(length.min(UNMETERED_BYTES), length).await?;
        let mut share = None;
        if length > UNMETERED_BYTES {
            share = Some(self.router.message_bytes.acquire_many(length as u32).await.map_err(io::Error::other)?);
            timeout(METERED_TIME, self.fill(length, length)).await??;
        }
        let message = self.buffer.split_to(length).freeze();
        if length > BUFFER_BYTES {
            // An idle connection should not keep the memory of its largest message.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok((message, share))
    }

    /// The buffer grows with the bytes that have come, not with those that are promised.
    async fn fill(&mut self, wanted: usize, length: usize) -> io::Result<()> {
        while self.buffer.len() < wanted {
            let full = self.buffer.len() == self.buffer.capacity();
            self.read(if full { (length - self.buffer.len()).min(BUFFER_BYTES.max(7 * self.buffer.len())) } else { 0 })
                .await?;
        }
        Ok(())
    }

    async fn read(&mut self, room: usize) -> io::Result<()> {
        if !self.buffer.try_reclaim(room) {
            let mut larger = BytesMut::with_capacity(BUFFER_BYTES.max(self.buffer.len() + room));
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    async fn send(&mut self, to: Header, more_to_come: bool, document: RawDocumentBuf) -> io::Result<()> {
        self.last_reply_id = self.last_reply_id.wrapping_add(1);
        let prefix = wire::reply_prefix(to, self.last_reply_id, more_to_come, document.as_bytes().len());
        self.stream.write_all_buf(&mut Buf::chain(&prefix[..], document.as_bytes())).await
    }
}
