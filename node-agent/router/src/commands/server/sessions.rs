//! `startSession`, `refreshSessions` and `endSessions`. A session is only an id: an agent keeps no list of them, and
//! their cursors and write records time out by themselves.

use ballast_control::ids;
use ballast_query::{Code, Error, Result, Value};
use ballast_shard::SESSION_MINUTES;
use bson::spec::BinarySubtype;
use bson::{Binary, RawDocumentBuf, rawdoc};

use crate::fields::Fields;
use crate::request::Request;

pub(crate) fn start(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish()?;
    let mut bytes = [ids::random(), ids::random()].map(u64::to_le_bytes).concat();
    // The marks of a random UUID.
    (bytes[6], bytes[8]) = (bytes[6] & 0x0F | 0x40, bytes[8] & 0x3F | 0x80);
    let id = Binary { subtype: BinarySubtype::Uuid, bytes };
    Ok(rawdoc! { "id": { "id": id }, "timeoutMinutes": SESSION_MINUTES as i32 })
}

pub(crate) fn refresh_or_end(name: &str, request: &Request<'_>) -> Result<RawDocumentBuf> {
    let mismatch = || Error::new(Code::TYPE_MISMATCH, format!("{name} takes an array of sessions, each with a UUID"));
    for session in ballast_query::fields(request.argument.as_array().ok_or_else(mismatch)?) {
        let mut fields = Fields::new(name, session.document().ok_or_else(mismatch)?)?;
        if !matches!(fields.required("id", |fields, name| Ok(fields.value(name)))?, Value::Binary(..)) {
            return Err(mismatch());
        }
    }
    request.finish().map(|()| RawDocumentBuf::new())
}
