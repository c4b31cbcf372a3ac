//! The shapes that many replies share.

use ballast_query::{Error, Writer, document, fields};
use bson::raw::cstr;
use bson::{RawBson, RawDocument, RawDocumentBuf, rawbson, rawdoc};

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
