//! Moves whole messages over a client's socket, so that a client that stalls cannot keep memory from the others.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use crate::compression::Compressor;
use crate::memory::{Pool, Share};
use crate::wire;

/// A message or a reply up to this size is part of a connection's own cost.
pub(crate) const BUFFER_BYTES: usize = 8 << 10;
/// How much of a message may arrive before it waits for its share, and the step by which a client's pace is judged.
const STEP_BYTES: usize = 256 << 10;
/// The time for a step while the client holds memory that others may need.
const STEP_TIME: Duration = Duration::from_secs(5);
/// The time for a whole message, and for a step of a reply while memory is not short.
const LONG_TIME: Duration = Duration::from_secs(60);
/// How long a reply may hold on to the buffers that its documents came in.
const SHARING_TIME: Duration = Duration::from_millis(250);

/// What the sockets of a node share.
pub(crate) struct SocketMemory {
    /// A permit for each byte of the large messages in progress.
    messages: Semaphore,
    /// For the first step of each message, and for replies. Nothing waits for it.
    slack: Arc<Pool>,
}

impl SocketMemory {
    pub(crate) fn new(message_bytes: usize, slack_bytes: usize) -> Self {
        let messages = Semaphore::new(message_bytes.clamp(wire::MAX_MESSAGE_BYTES, Semaphore::MAX_PERMITS));
        Self { messages, slack: Pool::new(slack_bytes) }
    }

    fn take_slack(&self, bytes: usize) -> Option<Share> {
        let mut share = self.slack.share();
        share.resize(bytes).then_some(share)
    }
}

/// A message, which counts against the node's memory until it is dropped.
pub(crate) struct Message<'a> {
    /// Expanded, if it came compressed.
    pub(crate) bytes: Bytes,
    pub(crate) compressor: Option<Compressor>,
    pub(crate) sent_bytes: usize,
    _slack: Option<Share>,
    _share: Option<SemaphorePermit<'a>>,
}

pub(crate) struct Socket<'a, S> {
    memory: &'a SocketMemory,
    stream: S,
    buffer: BytesMut,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Socket<'a, S> {
    pub(crate) fn new(memory: &'a SocketMemory, stream: S) -> Self {
        Self { memory, stream, buffer: BytesMut::new() }
    }

    /// Waits for the first byte of a message.
    pub(crate) async fn wait(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() { self.read(BUFFER_BYTES / 2).await } else { Ok(()) }
    }

    /// Refuses a message that has more than `most_bytes`, as sent or once expanded, before it takes any memory.
    pub(crate) async fn receive(&mut self, most_bytes: usize) -> io::Result<Message<'a>> {
        let length = loop {
            match wire::declared_length(&self.buffer).map_err(io::Error::other)? {
                Some(length) => break length,
                None => self.read(BUFFER_BYTES / 2).await?,
            }
        };
        check_length(length, most_bytes)?;
        let slack = if length > BUFFER_BYTES { self.memory.take_slack(length.min(STEP_BYTES)) } else { None };
        let head = length.min(if slack.is_some() { STEP_BYTES } else { BUFFER_BYTES });
        self.fill(head, head).await?;
        let compressed = Compressor::of(&self.buffer, length).map_err(io::Error::other)?;
        let largest = compressed.map_or(length, |(_, expanded)| length.max(expanded));
        check_length(largest, most_bytes)?;
        let mut share = None;
        if largest > head.max(BUFFER_BYTES) {
            share = Some(self.memory.messages.acquire_many(largest as u32).await.map_err(io::Error::other)?);
            timeout(LONG_TIME, self.fill_at_pace(length)).await??;
        }
        let mut bytes = self.buffer.split_to(length).freeze();
        if length > BUFFER_BYTES {
            // An idle connection should not keep the memory of its largest message.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        if let Some((compressor, expanded)) = compressed {
            bytes = compressor.expand(bytes, expanded).await?;
        }
        let compressor = compressed.map(|(compressor, _)| compressor);
        Ok(Message { bytes, compressor, sent_bytes: length, _slack: slack, _share: share })
    }

    /// Waits for `work`, unless the client leaves first without having sent anything more.
    pub(crate) async fn while_open<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            Err(error) = self.read(1), if self.buffer.is_empty() => Err(error),
        }
    }

    async fn fill_at_pace(&mut self, length: usize) -> io::Result<()> {
        while self.buffer.len() < length {
            timeout(STEP_TIME, self.fill(length.min(self.buffer.len() + STEP_BYTES), length)).await??;
        }
        Ok(())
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

    pub(crate) async fn send(&mut self, mut reply: impl Buf) -> io::Result<()> {
        if reply.remaining() <= BUFFER_BYTES {
            return self.write_down_to(&mut reply, 0).await;
        }
        let slack = self.memory.take_slack(reply.remaining());
        let patience = if slack.is_some() { LONG_TIME } else { STEP_TIME };
        while reply.has_remaining() {
            let left_after_step = reply.remaining().saturating_sub(STEP_BYTES);
            timeout(patience, self.write_down_to(&mut reply, left_after_step)).await??;
        }
        Ok(())
    }

    /// For a reply whose parts may keep larger buffers alive. If its client is slow, the rest is copied.
    pub(crate) async fn send_shared(&mut self, mut reply: impl Buf) -> io::Result<()> {
        let slack = self.memory.take_slack(reply.remaining());
        if let Ok(sent) = timeout(SHARING_TIME, self.write_down_to(&mut reply, 0)).await {
            return sent;
        }
        let mut rest = Vec::with_capacity(reply.remaining());
        rest.put(reply);
        drop(slack);
        self.send(&rest[..]).await
    }

    async fn write_down_to(&mut self, reply: &mut impl Buf, left: usize) -> io::Result<()> {
        while reply.remaining() > left {
            if self.stream.write_buf(reply).await? == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
        }
        if reply.has_remaining() { Ok(()) } else { self.stream.flush().await }
    }
}

fn check_length(bytes: usize, most_bytes: usize) -> io::Result<()> {
    if bytes <= most_bytes {
        return Ok(());
    }
    Err(io::Error::other(format!("a message has {bytes} bytes, and this connection may send {most_bytes}")))
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;
    use tokio::time::Instant;

    use super::*;

    fn message(declared: usize, sent: usize) -> Vec<u8> {
        (declared as u32).to_le_bytes().into_iter().chain((0..251).cycle()).take(sent).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_sender_loses_its_share_and_the_next_message_arrives_whole() {
        for slack_bytes in [0, 1 << 20] {
            let (memory, start) = (SocketMemory::new(0, slack_bytes), Instant::now());
            let ((mut stalled, first), (mut sound, second)) = (duplex(1 << 20), duplex(1 << 20));
            let whole = message(900_000, 900_000);
            stalled.write_all(&message(wire::MAX_MESSAGE_BYTES, STEP_BYTES + 1)).await.unwrap();
            sound.write_all(&whole).await.unwrap();
            let (mut first, mut second) = (Socket::new(&memory, first), Socket::new(&memory, second));
            let (cut, received) = tokio::join!(first.receive(usize::MAX), second.receive(usize::MAX));
            assert_eq!(cut.err().unwrap().kind(), io::ErrorKind::TimedOut);
            assert!(received.unwrap().bytes == whole);
            assert!(start.elapsed() < LONG_TIME);
            assert_eq!(memory.messages.available_permits(), wire::MAX_MESSAGE_BYTES);
        }
    }

    #[tokio::test]
    async fn a_compressed_message_counts_at_its_expanded_size() {
        let (memory, (mut client, server)) = (SocketMemory::new(0, 0), duplex(1 << 20));
        let plain = message(900_000, 900_000);
        client.write_all(&Compressor::Zstd.compress(plain.clone()).await.unwrap()).await.unwrap();
        let received = Socket::new(&memory, server).receive(usize::MAX).await.unwrap();
        assert!(received.bytes == plain && received.sent_bytes < BUFFER_BYTES);
        assert_eq!(memory.messages.available_permits(), wire::MAX_MESSAGE_BYTES - plain.len());
    }

    #[tokio::test]
    async fn a_limit_holds_for_the_promised_and_the_expanded_size() {
        let packed = Compressor::Zstd.compress(message(9000, 9000)).await.unwrap();
        for (sent, fits) in [(&message(8192, 8192)[..], true), (&message(8193, 4), false), (&packed, false)] {
            let (memory, (mut client, server)) = (SocketMemory::new(0, 0), duplex(1 << 20));
            client.write_all(sent).await.unwrap();
            assert_eq!(Socket::new(&memory, server).receive(8192).await.is_ok(), fits);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_client_gets_all_of_a_shared_reply_but_does_not_keep_its_buffers() {
        let (memory, (mut client, server)) = (SocketMemory::new(0, 0), duplex(4096));
        let (reply, mut received) = (Bytes::from(message(900_000, 900_000)), vec![0; 900_000]);
        let (mut socket, shared) = (Socket::new(&memory, server), reply.clone());
        let reading = async {
            tokio::time::sleep(2 * SHARING_TIME).await;
            assert!(reply.is_unique());
            client.read_exact(&mut received).await
        };
        tokio::try_join!(socket.send_shared(shared), reading).unwrap();
        assert!(received == reply);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unread_reply_is_given_up_and_sooner_when_memory_is_short() {
        let reply = message(900_000, 900_000);
        for (slack_bytes, patience) in [(0, STEP_TIME), (1 << 20, LONG_TIME)] {
            let (memory, (mut client, server)) = (SocketMemory::new(0, slack_bytes), duplex(4096));
            let (mut socket, mut received) = (Socket::new(&memory, server), vec![0; reply.len()]);
            tokio::try_join!(socket.send(&reply[..]), client.read_exact(&mut received)).unwrap();
            assert!(received == reply);
            let start = Instant::now();
            assert_eq!(socket.send(&reply[..]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
            assert_eq!(start.elapsed().as_secs(), patience.as_secs());
        }
    }
}
