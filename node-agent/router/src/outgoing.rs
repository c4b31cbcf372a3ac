//! A reply on its way to the socket. Large documents of a batch stay where they are.

use ballast_control::catalog::Namespace;
use ballast_control::pieces::Pieces;
use ballast_query::{Code, Error, Value, Writer};
use bson::RawDocumentBuf;
use bson::spec::ElementType;
use bytes::{BufMut, Bytes};

use crate::causality;
use crate::commands::Command;
use crate::reply::{self, Refusal};

/// A smaller document is cheaper to copy than to give its own slice in a vectored write.
const MIN_SHARED_BYTES: usize = 16 << 10;
/// Where the lengths of a cursor's reply and of its field `cursor` lie.
const OUTER_LENGTHS: [usize; 2] = [0, 4 + b"\x03cursor\0".len()];
const EMPTY_DOCUMENT: [u8; 5] = [5, 0, 0, 0, 0];

pub(crate) struct Outgoing {
    /// Has an empty document in place of each shared one.
    outline: RawDocumentBuf,
    /// Each with its offset in the outline.
    shared: Vec<(usize, Bytes)>,
    /// Where the length of the batch lies.
    batch_offset: usize,
}

impl From<RawDocumentBuf> for Outgoing {
    fn from(outline: RawDocumentBuf) -> Self {
        Self { outline, shared: Vec::new(), batch_offset: 0 }
    }
}

impl Outgoing {
    /// `{cursor: {<batch_name>: documents, id, ns}}`
    pub(crate) fn cursor(
        batch_name: &str,
        documents: Vec<Bytes>,
        id: i64,
        namespace: &Namespace,
        is_partial: bool,
    ) -> Self {
        let remark = is_partial.then_some(("partialResultsReturned", Value::Boolean(true)));
        Self::cursor_with(batch_name, documents, id, namespace, remark)
    }

    /// The same, with one more field after the batch.
    pub(crate) fn cursor_with(
        batch_name: &str,
        documents: Vec<Bytes>,
        id: i64,
        namespace: &Namespace,
        remark: Option<(&str, Value<'_>)>,
    ) -> Self {
        let copied_bytes: usize = documents.iter().map(Bytes::len).filter(|&bytes| bytes < MIN_SHARED_BYTES).sum();
        let (mut out, mut shared) = (Writer::with_capacity(256 + copied_bytes + 9 * documents.len()), Vec::new());
        let cursor = out.open(ElementType::EmbeddedDocument, "cursor");
        let batch = out.open(ElementType::Array, batch_name);
        let batch_offset = OUTER_LENGTHS[1] + 4 + batch_name.len() + 2;
        let (mut offset, mut digits) = (batch_offset + 4, itoa::Buffer::new());
        for (index, document) in documents.into_iter().enumerate() {
            let (name, is_shared) = (digits.format(index), document.len() >= MIN_SHARED_BYTES);
            let written = if is_shared { &EMPTY_DOCUMENT[..] } else { &document };
            out.put(ElementType::EmbeddedDocument, name, written);
            offset += name.len() + 2 + written.len();
            if is_shared {
                shared.push((offset - EMPTY_DOCUMENT.len(), document));
            }
        }
        out.close(batch);
        if let Some((name, value)) = remark {
            out.value(name, value);
        }
        out.value("id", Value::Int64(id));
        out.value("ns", Value::String(&namespace.to_string()));
        out.close(cursor);
        Self { outline: out.finish(), shared, batch_offset }
    }

    /// Adds `ok`.
    pub(crate) fn finish(result: Result<Self, Refusal>) -> Self {
        match result {
            Ok(outgoing) => Self { outline: reply::finish(Ok(outgoing.outline)), ..outgoing },
            Err(refusal) => reply::finish(Err(refusal)).into(),
        }
    }

    /// Adds the cluster times.
    pub(crate) fn stamped(self, command: Command, observed: u64) -> Self {
        Self { outline: causality::stamp(self.outline, command, observed), ..self }
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.outline.as_bytes().len() + self.left_out_bytes()
    }

    fn left_out_bytes(&self) -> usize {
        self.shared.iter().map(|(_, document)| document.len() - EMPTY_DOCUMENT.len()).sum()
    }

    pub(crate) fn is_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    pub(crate) fn into_document(self) -> ballast_query::Result<RawDocumentBuf> {
        RawDocumentBuf::from_bytes(self.into_bytes())
            .map_err(|error| Error::new(Code::INTERNAL_ERROR, error.to_string()))
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        if !self.is_shared() {
            return self.outline.into_bytes();
        }
        let mut whole = Vec::with_capacity(self.byte_count());
        whole.put(self.into_pieces());
        whole
    }

    pub(crate) fn into_pieces(self) -> Pieces {
        let left_out_bytes = self.left_out_bytes() as u32;
        let mut outline = self.outline.into_bytes();
        for offset in OUTER_LENGTHS.into_iter().chain([self.batch_offset]) {
            if let Some(length) = outline.get_mut(offset..).and_then(<[u8]>::first_chunk_mut) {
                *length = (u32::from_le_bytes(*length) + left_out_bytes).to_le_bytes();
            }
        }
        let (outline, mut pieces, mut start) = (Bytes::from(outline), Pieces::default(), 0);
        for (offset, document) in self.shared {
            pieces.push(outline.slice(start..offset));
            pieces.push(document);
            start = offset + EMPTY_DOCUMENT.len();
        }
        pieces.push(outline.slice(start..));
        pieces
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawArrayBuf, rawdoc};

    use super::*;

    #[test]
    fn a_cursor_reply_equals_the_one_that_bson_writes() {
        let namespace = Namespace { database: "d".into(), collection: "é".into() };
        let large = MIN_SHARED_BYTES;
        for sizes in [&[][..], &[1, 0], &[large], &[large, large + 1, 3].repeat(5)] {
            let documents: Vec<_> = sizes.iter().map(|&size| rawdoc! { "a": "x".repeat(size) }).collect();
            let batch = documents.iter().map(|document| document.clone().into_bytes().into()).collect();
            let reply = Outgoing::finish(Ok(Outgoing::cursor("nextBatch", batch, 9, &namespace, false)));
            let documents = RawArrayBuf::from_iter(documents);
            let expected = rawdoc! { "cursor": { "nextBatch": documents, "id": 9_i64, "ns": "d.é" }, "ok": 1.0 };
            assert_eq!((reply.byte_count(), reply.is_shared()), (expected.as_bytes().len(), sizes.contains(&large)));
            assert!(reply.into_bytes() == expected.into_bytes(), "given {sizes:?}");
        }
    }
}
