//! One part of a running pipeline. Each is pulled for a bounded piece, so no result is ever held whole.

use std::collections::VecDeque;

use ballast_query::Result;
use bytes::Bytes;
use futures::future::BoxFuture;

use crate::Router;

/// What passes from one step to the next at a time.
pub(super) const PIECE_BYTES: usize = 1 << 20;

/// How much to give. A step may give less, or a little more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Want {
    pub(super) documents: u64,
    pub(super) bytes: usize,
    /// Otherwise a scan gives only what it holds, and is then hungry.
    pub(super) asks_shards: bool,
}

impl Want {
    pub(crate) const ALL: Self = Self { documents: u64::MAX, bytes: PIECE_BYTES, asks_shards: true };

    pub(super) fn is_met(self, documents: usize, bytes: usize) -> bool {
        documents as u64 >= self.documents || bytes >= self.bytes
    }
}

pub(super) enum Pulled {
    /// At least one.
    Documents(Vec<Bytes>),
    /// The inbox is empty, and has not ended.
    Hungry,
    Done,
}

/// What the step before has given.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) documents: VecDeque<Bytes>,
    pub(super) has_ended: bool,
}

impl Inbox {
    pub(super) fn take(&mut self, want: Want) -> Pulled {
        match self.length_of(want) {
            0 => self.when_empty(),
            length => Pulled::Documents(self.documents.drain(..length).collect()),
        }
    }

    /// How many of the first documents meet `want`.
    pub(super) fn length_of(&self, want: Want) -> usize {
        let mut bytes = 0;
        let last = self.documents.iter().enumerate().position(|(index, document)| {
            bytes += document.len();
            want.is_met(index + 1, bytes)
        });
        last.map_or(self.documents.len(), |last| last + 1)
    }

    pub(super) fn when_empty(&self) -> Pulled {
        if self.has_ended { Pulled::Done } else { Pulled::Hungry }
    }
}

pub(super) type Pulling<'a> = BoxFuture<'a, Result<Pulled>>;

pub(super) trait Step: Send {
    fn pull<'a>(&'a mut self, router: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a>;

    /// How many inputs are worth fetching for so many outputs.
    fn demand(&self, wanted: u64) -> u64 {
        wanted
    }

    /// About the memory that it holds and has not claimed.
    fn weight(&self) -> usize {
        0
    }
}

/// Gives its inbox as it is.
pub(super) struct Pass;

impl Step for Pass {
    fn pull<'a>(&'a mut self, _: &'a Router, inbox: &'a mut Inbox, want: Want) -> Pulling<'a> {
        Box::pin(async move { Ok(inbox.take(want)) })
    }
}

pub(super) fn weigh<'a>(documents: impl IntoIterator<Item = &'a Bytes>) -> usize {
    documents.into_iter().map(|document| size_of::<Bytes>() + document.len()).sum()
}
