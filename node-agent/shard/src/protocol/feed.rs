//! What a change stream asks of shards.

use std::collections::BTreeMap;
use std::time::Duration;

use ballast_control::{Offset, OwnerId};
use ballast_query::{Code, Error, Value, Writer};
use bson::RawDocumentBuf;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Starts a token, as in MongoDB, since connectors read the cluster time that follows it.
const TOKEN_PREFIX: u8 = 0x82;
const TOKEN_VERSION: u8 = 1;
const TOKEN_BYTES: usize = 19;

/// A place in the order of all changes of a cluster. Its text sorts as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token {
    pub time: u64,
    pub shard: OwnerId,
    /// One entry can give several events: the fragments of a large one, or a drop and its `invalidate`.
    pub part: u8,
}

impl Token {
    /// No further event comes from the entry. After a lower part, it has to be read again.
    pub const WHOLE: u8 = 0xFE;
    pub const INVALIDATE: u8 = 0xFF;

    /// The place after all changes up to this time.
    pub fn after(time: u64) -> Self {
        Self { time, shard: OwnerId(u64::MAX), part: Self::WHOLE }
    }

    /// The time up to which nothing of this shard comes later.
    pub fn passed_on(self, shard: OwnerId) -> u64 {
        self.time.saturating_sub((Self { shard, part: Self::WHOLE, ..self } > self).into())
    }

    /// `{_data: <hexadecimal digits>}`
    pub fn to_document(self) -> RawDocumentBuf {
        let Self { time, shard: OwnerId(shard), part } = self;
        let mut out = Writer::with_capacity(64);
        let digits = format!("{TOKEN_PREFIX:02X}{time:016X}{TOKEN_VERSION:02X}{shard:016X}{part:02X}");
        out.value("_data", Value::String(&digits));
        out.finish()
    }

    pub fn from_digits(digits: &str) -> Option<Self> {
        if digits.len() != 2 * TOKEN_BYTES || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let number = |at: usize, bytes: usize| u64::from_str_radix(&digits[2 * at..2 * (at + bytes)], 16).ok();
        let token = Self { time: number(1, 8)?, shard: OwnerId(number(10, 8)?), part: number(18, 1)? as u8 };
        (number(0, 1)? == u64::from(TOKEN_PREFIX) && number(9, 1)? == u64::from(TOKEN_VERSION)).then_some(token)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Watched {
    /// `<database>.<collection>`
    Collection(String),
    Database(String),
    Cluster,
}

impl Watched {
    pub(crate) fn covers(&self, namespace: &str) -> bool {
        let Some((database, collection)) = namespace.split_once('.') else { return false };
        match self {
            Self::Collection(watched) => watched == namespace,
            _ => self.covers_database(database) && !collection.starts_with("system."),
        }
    }

    pub(crate) fn covers_database(&self, database: &str) -> bool {
        match self {
            Self::Collection(_) => false,
            Self::Database(watched) => watched == database,
            Self::Cluster => is_shown(database) && !matches!(database, "admin" | "config" | "local"),
        }
    }
}

/// An erased collection has no name, and one in the bin has a `$` in front.
pub(crate) fn is_shown(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('$')
}

/// Asks for the next changes. Any leader can answer it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listen {
    pub watched: Watched,
    /// An update comes with the document that it left.
    pub full_document: bool,
    /// Names the stream. Its next request ends the wait of this one.
    pub reader: u64,
    /// The time up to which the stream's client has all changes.
    pub delivered: u64,
    pub after: u64,
    /// From the last answer. It only saves a search.
    pub offset: Option<Offset>,
    /// A time that some shard has reached, and that this one's log must reach first.
    pub reach: u64,
    /// How long to wait for a change, if there is none.
    pub wait: Duration,
    /// Of the log. One batch is read whatever its size.
    pub max_bytes: usize,
}

impl Listen {
    pub fn first(watched: Watched, full_document: bool, reader: u64) -> Self {
        let (wait, max_bytes) = (Duration::ZERO, 0);
        Self { watched, full_document, reader, delivered: 0, after: 0, offset: None, reach: 0, wait, max_bytes }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Heard {
    pub events: Vec<Event>,
    /// The time of the last entry that was read. No other change will ever have this time or a lower one.
    pub through: u64,
    pub offset: Option<Offset>,
    pub has_more: bool,
    /// Shards that have come, gone, or given or taken a range meanwhile.
    pub partners: Vec<OwnerId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub token: Token,
    pub wall_time: i64,
    pub subject: Subject,
    /// As clients get it.
    pub document: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Document,
    /// A drop or a rename. Each shard with chunks of the collection has one.
    Name(Box<NameEnding>),
    Database,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NameEnding {
    pub collection: OwnerId,
    pub namespace: String,
    /// The collection's first version without that name.
    pub version: u64,
}

/// Where a shard's log stands.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    /// No write that it has answered has a later one.
    pub time: u64,
    /// Each shard that this one has dealt with, and a time up to which that one had changes, or 0.
    pub partners: BTreeMap<OwnerId, u64>,
}

pub fn history_lost(reason: &str) -> Error {
    Error::new(Code::CHANGE_STREAM_HISTORY_LOST, format!("the change stream cannot go on without a gap: {reason}"))
}
