//! The shapes that many replies share.

use ballast_control::catalog::Namespace;
use ballast_query::{Error, Value, Writer, document, fields};
use bson::raw::cstr;
use bson::spec::ElementType;
use bson::{RawBson, RawDocument, RawDocumentBuf, rawbson, rawdoc};
use bytes::Bytes;

/// A command's failure.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) error: Error,
    /// The driver may send the same write again.
    pub(crate) retryable_write: bool,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, retryable_write: false }
    }
}

pub(crate) fn finish(result: Result<RawDocumentBuf, Refusal>) -> RawDocumentBuf {
    match result {
        Ok(mut reply) => {
            reply.append(cstr!("ok"), 1.0);
            reply
        }
        Err(Refusal { error, retryable_write }) => {
            let mut reply = describe(&error);
            if retryable_write {
                reply.append(cstr!("errorLabels"), rawbson!(["RetryableWriteError"]));
            }
            reply.append(cstr!("ok"), 0.0);
            reply
        }
    }
}

pub(crate) fn describe(error: &Error) -> RawDocumentBuf {
    let reply =
        rawdoc! { "code": error.code.0, "codeName": error.code.name().as_ref(), "errmsg": shorten(&error.message) };
    with_details(reply, error)
}

/// Adds what an error carries beside its code, such as `keyValue`, to a reply or to one of its write errors.
pub(crate) fn with_details(reply: RawDocumentBuf, error: &Error) -> RawDocumentBuf {
    let Some(details) = error.details.as_deref().and_then(|details| document(details).ok()) else { return reply };
    joined(&reply, details)
}

pub(crate) fn joined(first: &RawDocument, second: &RawDocument) -> RawDocumentBuf {
    let mut out = Writer::with_capacity(first.as_bytes().len() + second.as_bytes().len());
    fields(first).chain(fields(second)).for_each(|field| out.copy(&field));
    out.finish()
}

/// A message may quote a client's input, which can be as large as a reply.
pub(crate) fn shorten(message: &str) -> &str {
    &message[..message.floor_char_boundary(2048)]
}

/// An int32 where that is enough, as MongoDB has it.
pub(crate) fn count(count: u64) -> RawBson {
    i32::try_from(count).map_or(RawBson::Int64(count as i64), RawBson::Int32)
}

/// `{cursor: {<batch_name>: documents, id, ns}}`, written by hand so that each document is copied once.
pub(crate) fn cursor(
    batch_name: &str,
    documents: &[Bytes],
    id: i64,
    namespace: &Namespace,
    is_partial: bool,
) -> RawDocumentBuf {
    let mut out = Writer::with_capacity(256 + documents.iter().map(|document| document.len() + 9).sum::<usize>());
    let cursor = out.open(ElementType::EmbeddedDocument, "cursor");
    let batch = out.open(ElementType::Array, batch_name);
    for (index, document) in documents.iter().enumerate() {
        out.put(ElementType::EmbeddedDocument, itoa::Buffer::new().format(index), document);
    }
    out.close(batch);
    if is_partial {
        out.value("partialResultsReturned", Value::Boolean(true));
    }
    out.value("id", Value::Int64(id));
    out.value("ns", Value::String(&namespace.to_string()));
    out.close(cursor);
    out.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reply_equals_the_one_that_bson_writes() {
        let namespace = Namespace { database: "d".into(), collection: "é".into() };
        let documents = [rawdoc! { "a": 1 }, rawdoc! {}].map(|document| document.into_bytes().into());
        let expected = rawdoc! { "cursor": { "nextBatch": [{ "a": 1 }, {}], "id": 9_i64, "ns": "d.é" } };
        assert_eq!(cursor("nextBatch", &documents, 9, &namespace, false), expected);
    }
}
