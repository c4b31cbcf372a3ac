//! The shapes that many replies share.

use std::io::Write;

use ballast_control::catalog::Namespace;
use ballast_query::{Error, Writer, document, fields};
use bson::raw::cstr;
use bson::spec::ElementType;
use bson::{RawBson, RawDocument, RawDocumentBuf, rawbson, rawdoc};
use bytes::{BufMut, Bytes};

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
    let mut out = Vec::with_capacity(256 + documents.iter().map(|document| document.len() + 9).sum::<usize>());
    nest(&mut out, |out| {
        put_name(out, ElementType::EmbeddedDocument, "cursor");
        nest(out, |out| {
            put_name(out, ElementType::Array, batch_name);
            nest(out, |out| {
                for (index, document) in documents.iter().enumerate() {
                    put_name(out, ElementType::EmbeddedDocument, itoa::Buffer::new().format(index));
                    out.put_slice(document);
                }
            });
            if is_partial {
                put_name(out, ElementType::Boolean, "partialResultsReturned");
                out.push(1);
            }
            put_name(out, ElementType::Int64, "id");
            out.put_i64_le(id);
            put_name(out, ElementType::String, "ns");
            out.put_u32_le((namespace.database.len() + namespace.collection.len() + 2) as u32);
            write!(out, "{namespace}\0").expect("a vector takes any bytes");
        });
    });
    RawDocumentBuf::from_bytes(out).expect("its length and end are right")
}

fn put_name(out: &mut Vec<u8>, kind: ElementType, name: &str) {
    out.push(kind as u8);
    out.put_slice(name.as_bytes());
    out.push(0);
}

fn nest(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32_le(0);
    fill(out);
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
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
