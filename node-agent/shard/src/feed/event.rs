//! Log entries as MongoDB's change events.

use ballast_control::OwnerId;
use ballast_control::catalog::KeyField;
use ballast_query::{Result, Value, Writer, document};
use bson::RawDocumentBuf;
use bson::spec::ElementType;

use crate::entry::{Entry, Operation};
use crate::execute::key_document;
use crate::protocol::{Token, is_shown};

/// About what an event takes besides its documents.
const FRAME_BYTES: usize = 320;

/// Where and when an entry was logged.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub shard: OwnerId,
    pub cluster_time: u64,
    pub wall_time: i64,
}

/// A client's change to one document.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Edit<'a> {
    Insert(&'a [u8]),
    Replace(&'a [u8]),
    Update { image: &'a [u8], description: &'a [u8] },
    Delete { key: &'a [u8] },
}

impl<'a> Edit<'a> {
    pub(crate) fn of(entry: &Entry<'a>) -> Option<Self> {
        Some(match &entry.operation {
            _ if entry.migration => return None,
            Operation::Insert { document, .. } => Self::Insert(document.0),
            Operation::Update { document, description: None, .. } => Self::Replace(document.0),
            Operation::Update { document, description: Some(description), .. } => {
                Self::Update { image: document.0, description: description.0 }
            }
            Operation::Delete { key_document, .. } => Self::Delete { key: key_document.0 },
            _ => return None,
        })
    }

    /// The shard key and the `_id`.
    pub(crate) fn key(self, shard_key: &[KeyField]) -> Result<RawDocumentBuf> {
        Ok(match self {
            Self::Insert(image) | Self::Replace(image) | Self::Update { image, .. } => {
                key_document(shard_key, document(image)?)
            }
            Self::Delete { key } => document(key)?.to_owned(),
        })
    }

    /// With `full_document`, an update has the document that it left.
    pub(crate) fn event(
        self,
        stamp: Stamp,
        namespace: &str,
        shard_key: &[KeyField],
        full_document: bool,
    ) -> Result<RawDocumentBuf> {
        let (operation, image, description) = match self {
            Self::Insert(image) => ("insert", Some(image), None),
            Self::Replace(image) => ("replace", Some(image), None),
            Self::Update { image, description } => ("update", full_document.then_some(image), Some(description)),
            Self::Delete { .. } => ("delete", None, None),
        };
        let bytes = image.into_iter().chain(description).map(<[u8]>::len).sum();
        let mut out = stamp.begin(Token::WHOLE, operation, bytes);
        if let Some(image) = image {
            out.put(ElementType::EmbeddedDocument, "fullDocument", image);
        }
        put_namespace(&mut out, "ns", namespace);
        out.value("documentKey", Value::Document(&self.key(shard_key)?));
        if let Some(description) = description {
            out.put(ElementType::EmbeddedDocument, "updateDescription", description);
        }
        Ok(out.finish())
    }
}

impl Stamp {
    pub fn token(self, part: u8) -> Token {
        Token { time: self.cluster_time, shard: self.shard, part }
    }

    pub fn invalidate(self) -> RawDocumentBuf {
        self.begin(Token::INVALIDATE, "invalidate", 0).finish()
    }

    /// A rename, or a drop if clients cannot see the new name.
    pub(super) fn name_ended(self, from: &str, to: &str) -> RawDocumentBuf {
        let mut out = self.begin(0, if is_shown(to) { "rename" } else { "drop" }, 0);
        put_namespace(&mut out, "ns", from);
        if is_shown(to) {
            put_namespace(&mut out, "to", to);
        }
        out.finish()
    }

    pub(super) fn database_dropped(self, database: &str) -> RawDocumentBuf {
        let mut out = self.begin(0, "dropDatabase", 0);
        put_namespace(&mut out, "ns", database);
        out.finish()
    }

    fn begin(self, part: u8, operation: &str, bytes: usize) -> Writer {
        let mut out = Writer::with_capacity(FRAME_BYTES + bytes);
        out.value("_id", Value::Document(&self.token(part).to_document()));
        out.value("operationType", Value::String(operation));
        out.value("clusterTime", Value::Timestamp(self.cluster_time));
        out.value("wallTime", Value::DateTime(self.wall_time));
        out
    }
}

fn put_namespace(out: &mut Writer, field: &str, namespace: &str) {
    let start = out.open(ElementType::EmbeddedDocument, field);
    for (name, part) in ["db", "coll"].into_iter().zip(namespace.splitn(2, '.')) {
        out.value(name, Value::String(part));
    }
    out.close(start);
}
