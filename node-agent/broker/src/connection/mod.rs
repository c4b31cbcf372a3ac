//! One client's connection. Requests are read and appended while earlier ones await their commit; replies leave in
//! request order, and those that are ready together share a write.

mod budget;
mod door;
mod frames;
mod output;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use ballast_control::tls::{ReadHalf, Stream, WriteHalf};
pub(crate) use budget::{Account, Budget};
pub(crate) use door::Door;
use futures::poll;
pub(crate) use output::Output;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::budget::Charge;
use self::frames::Frames;
use crate::Broker;
use crate::access::Client;
use crate::api::{Bookmarks, Reply, Session};
use crate::error::Hangup;
use crate::metrics::Stopwatch;

/// The read buffer that a connection has without asking the budget.
pub(crate) const IDLE_BYTES: usize = 16 << 10;
const MAX_UNANSWERED: usize = 1024;
const MAX_COALESCED_BYTES: usize = 64 << 10;

type Unanswered<'a> = (Reply<'a>, Charge, Stopwatch);

/// The requests between the reading half and the replying half.
#[derive(Default)]
struct Pipeline<'a> {
    queue: Mutex<Queue<'a>>,
    answered: Notify,
}

#[derive(Default)]
struct Queue<'a> {
    replies: VecDeque<Unanswered<'a>>,
    /// `replies`, and the one that is being awaited.
    unanswered: usize,
    reader_waits: bool,
}

impl<'a> Pipeline<'a> {
    /// An empty pipeline always has room, so that small requests go on when the node's memory is spent.
    async fn room(&self, account: &Account) {
        loop {
            {
                let mut queue = self.queue.lock();
                queue.reader_waits =
                    queue.unanswered > 0 && (queue.unanswered >= MAX_UNANSWERED || !account.has_room());
                if !queue.reader_waits {
                    return;
                }
            }
            self.answered.notified().await;
        }
    }

    fn push(&self, request: Unanswered<'a>) {
        let mut queue = self.queue.lock();
        queue.replies.push_back(request);
        queue.unanswered += 1;
    }

    fn pop(&self) -> Option<Unanswered<'a>> {
        self.queue.lock().replies.pop_front()
    }

    fn finish_one(&self) {
        let mut queue = self.queue.lock();
        queue.unanswered -= 1;
        if queue.reader_waits {
            self.answered.notify_one();
        }
    }
}

async fn run(stream: Stream, client: &Client, broker: &Arc<Broker>, account: &Arc<Account>) -> Hangup {
    let (input, mut output) = stream.into_split();
    let bookmarks = Bookmarks::default();
    let pipeline = Pipeline::default();
    // The order matters: nothing moves once the user is gone, and `reply` is polled after each turn of `read`, so a
    // push needs no wake-up.
    let Err(hangup) = tokio::select! {
        biased;
        () = client.revoked() => Err(Hangup::Revoked),
        ended = read(input, Session::new(broker, account, &bookmarks, client), account, &pipeline) => ended,
        ended = reply(&mut output, account, &pipeline) => ended,
    };
    hangup
}

async fn read<'a>(
    socket: ReadHalf,
    mut session: Session<'a>,
    account: &'a Arc<Account>,
    pipeline: &Pipeline<'a>,
) -> Result<Infallible, Hangup> {
    let mut frames = Frames::new(socket, account);
    loop {
        pipeline.room(account).await;
        let frame = frames.next().await?;
        let stopwatch = Stopwatch::start(frame.api.key, frame.bytes.len());
        match session.accept(frame.api, frame.bytes).await {
            Ok(Some(reply)) => pipeline.push((reply, frame.charge, stopwatch)),
            unanswered => {
                stopwatch.stop(unanswered.is_err());
                unanswered?;
            }
        }
    }
}

async fn reply(socket: &mut WriteHalf, account: &Arc<Account>, pipeline: &Pipeline<'_>) -> Result<Infallible, Hangup> {
    let mut ready = Output::default();
    loop {
        let (mut reply, charge, stopwatch) = match pipeline.pop() {
            Some(next) => next,
            None => {
                std::mem::take(&mut ready).send(socket, account).await?;
                poll_fn(|_| pipeline.pop().map_or(Poll::Pending, Poll::Ready)).await
            }
        };
        let output = match poll!(&mut reply) {
            Poll::Ready(output) => output,
            Poll::Pending => {
                std::mem::take(&mut ready).send(socket, account).await?;
                reply.await
            }
        };
        stopwatch.stop(!output.as_ref().is_ok_and(|output| !output.has_error));
        ready.append(output?);
        drop(charge);
        pipeline.finish_one();
        if ready.size() >= MAX_COALESCED_BYTES {
            std::mem::take(&mut ready).send(socket, account).await?;
        }
    }
}
