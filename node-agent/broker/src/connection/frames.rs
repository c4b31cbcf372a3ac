//! Cuts a socket's bytes into request frames.
//!
//! Small frames share a buffer, so one read brings many. A large frame gets its own, which grows with the bytes that
//! have arrived and not with the length that was declared.

use std::sync::Arc;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::IDLE_BYTES;
use super::budget::{Account, Charge, Pace};
use crate::api::Api;
use crate::error::Hangup;

/// A length, an API key and its version: enough to refuse a frame.
const PREFIX_BYTES: usize = 8;
const SHORTEST_HEADER_BYTES: i32 = 10;
/// What is read past a large frame, to learn the next one's length without another system call.
const LOOKAHEAD_BYTES: usize = 512;
const GROWTH: usize = 4;
/// A client that has sent a large frame gets a buffer for another at once, up to this size, and so avoids the copy.
const MAX_TRUSTED_BYTES: usize = 4 << 20;

pub(super) struct Frame {
    pub(super) api: &'static Api,
    /// From the API key on.
    pub(super) bytes: BytesMut,
    pub(super) charge: Charge,
}

pub(super) struct Frames<'a, R> {
    socket: R,
    account: &'a Arc<Account>,
    buffer: BytesMut,
    last_size: usize,
    largest_size: usize,
}

impl<'a, R: AsyncRead + Unpin> Frames<'a, R> {
    pub(super) fn new(socket: R, account: &'a Arc<Account>) -> Self {
        Self { socket, account, buffer: BytesMut::new(), last_size: 0, largest_size: 0 }
    }

    pub(super) async fn next(&mut self) -> Result<Frame, Hangup> {
        self.read_prefix(4).await?;
        let length = (&self.buffer[..]).get_i32();
        if length < SHORTEST_HEADER_BYTES {
            return Err(Hangup::Malformed(format!("its length is {length}")));
        }
        let length = length as usize;
        within(length, crate::api::MAX_FRAME_BYTES)?;
        self.read_prefix(PREFIX_BYTES).await?;
        let mut prefix = &self.buffer[4..];
        let api = Api::find(prefix.get_i16(), prefix.get_i16())?;
        within(length, api.max_frame_bytes())?;

        let size = 4 + length;
        let mut charge = self.account.charge();
        if self.buffer.len() < size {
            self.read_body(size, &mut charge).await?;
        }
        charge.cover(size);
        let mut bytes = self.buffer.split_to(size);
        bytes.advance(4);
        if size > IDLE_BYTES {
            // What was read ahead must not keep the large buffer alive.
            self.move_to(self.buffer.len());
        }
        (self.last_size, self.largest_size) = (size, self.largest_size.max(size));
        Ok(Frame { api, bytes, charge })
    }

    async fn read_prefix(&mut self, bytes: usize) -> Result<(), Hangup> {
        while self.buffer.len() < bytes {
            if self.buffer.capacity() < LOOKAHEAD_BYTES {
                // After a large frame another is likely, and all that is read here would have to move.
                self.move_to(if self.last_size > IDLE_BYTES { LOOKAHEAD_BYTES } else { IDLE_BYTES });
            }
            if self.socket.read_buf(&mut self.buffer).await? == 0 {
                return Err(Hangup::Closed);
            }
        }
        Ok(())
    }

    async fn read_body(&mut self, size: usize, charge: &mut Charge) -> Result<(), Hangup> {
        while self.buffer.len() < size {
            if self.buffer.capacity() < size {
                let capacity = next_capacity(size, self.buffer.len(), self.largest_size);
                if capacity > IDLE_BYTES {
                    charge.grow_to(capacity).await;
                }
                self.move_to(capacity);
            }
            let mut pace = Pace::new(self.account);
            while self.buffer.len() < size.min(self.buffer.capacity()) {
                pace.step(self.socket.read_buf(&mut self.buffer)).await?;
            }
        }
        Ok(())
    }

    fn move_to(&mut self, capacity: usize) {
        let mut buffer = BytesMut::with_capacity(capacity);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
    }
}

pub(super) fn within(size: usize, limit: usize) -> Result<(), Hangup> {
    if size > limit { Err(Hangup::TooLarge { size, limit }) } else { Ok(()) }
}

/// The buffer for a frame of `size` bytes, of which `arrived` are here.
fn next_capacity(size: usize, arrived: usize, largest_so_far: usize) -> usize {
    let earned = (GROWTH * arrived).max(MAX_TRUSTED_BYTES.min(2 * largest_so_far));
    if size <= IDLE_BYTES { IDLE_BYTES } else { earned.clamp(IDLE_BYTES, size + LOOKAHEAD_BYTES) }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncWriteExt, duplex};
    use tokio::time::timeout;

    use super::*;
    use crate::connection::Budget;

    const MIB: usize = 1 << 20;

    fn prefix(length: usize, key: i16, version: i16) -> Vec<u8> {
        [&(length as u32).to_be_bytes()[..], &key.to_be_bytes(), &version.to_be_bytes()].concat()
    }

    fn produce_frame(length: usize, fill: u8) -> Vec<u8> {
        [prefix(length, 0, 9), vec![fill; length - 4]].concat()
    }

    #[tokio::test(start_paused = true)]
    async fn frames_of_any_size_survive_any_fragmentation() {
        let mut random = fastrand::Rng::with_seed(1);
        for pipe_bytes in [7, 1000, 20_000, MIB] {
            let mut length =
                || 10 + [random.usize(..100), random.usize(16_300..16_400), random.usize(..99_000)][random.usize(..3)];
            let sent: Vec<_> = (0..30).map(|fill| produce_frame(length(), fill)).collect();
            let (mut client, server) = duplex(pipe_bytes);
            let stream = sent.concat();
            tokio::spawn(async move { client.write_all(&stream).await.unwrap() });
            let account = Budget::new(MIB).open_account();
            let mut frames = Frames::new(server, &account);
            for frame in &sent {
                assert!(frames.next().await.unwrap().bytes == frame[4..]);
            }
            assert!(matches!(frames.next().await, Err(Hangup::Closed)));
        }
    }

    #[tokio::test]
    async fn a_bad_frame_is_refused_by_its_prefix() {
        for (prefix, cause) in [
            (prefix(100 * MIB + 1, 0, 9), "over the limit of 104857600"),
            (prefix(3 * MIB, 3, 9), "over the limit of 2097152"),
            (prefix(u32::MAX as usize, 0, 9), "its length is -1"),
            (prefix(20, 999, 0), "API 999"),
            (prefix(20, 0, 2), "version 2 of API 0"),
        ] {
            let account = Budget::new(MIB).open_account();
            let error = Frames::new(&prefix[..], &account).next().await.err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_declared_length_takes_no_memory() {
        let (mut client, server) = duplex(100);
        client.write_all(&prefix(100 * MIB, 0, 9)).await.unwrap();
        let account = Budget::new(MIB).open_account();
        let mut frames = Frames::new(server, &account);
        assert!(timeout(Duration::from_secs(60), frames.next()).await.is_err());
        assert_eq!(frames.buffer.capacity(), IDLE_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_senders_give_way_to_frames_larger_than_the_budget() {
        let budget = Budget::new(MIB);
        let receive = |sent: usize| {
            let (account, (mut client, server)) = (budget.open_account(), duplex(4 * MIB));
            tokio::spawn(async move {
                client.write_all(&produce_frame(3 * MIB, 1)[..sent]).await.unwrap();
                Frames::new(server, &account).next().await.map(|frame| frame.bytes.len())
            })
        };
        let stalled = receive(2 * MIB);
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert!(!stalled.is_finished(), "nobody waits yet");
        for healthy in [receive(3 * MIB + 4), receive(3 * MIB + 4), receive(3 * MIB + 4)] {
            assert_eq!(healthy.await.unwrap().unwrap(), 3 * MIB);
        }
        assert!(matches!(stalled.await.unwrap(), Err(Hangup::TooSlow)));
    }
}
