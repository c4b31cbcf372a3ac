//! MongoDB's messages: OP_MSG, and OP_QUERY for the first handshake of older drivers.

use ballast_query::{Code, Error, MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, Result, validate};
use bson::RawDocument;
use bytes::{BufMut, Bytes};

pub(crate) const MAX_MESSAGE_BYTES: usize = 48_000_000;
pub(crate) const MAX_BATCH_STATEMENTS: usize = 100_000;
/// A command may be a little larger and deeper than the documents that it wraps.
const MAX_COMMAND_BYTES: usize = MAX_DOCUMENT_BYTES + (16 << 10);
const MAX_COMMAND_DEPTH: usize = MAX_DOCUMENT_DEPTH + 20;
const MAX_SEQUENCES: usize = 2;
pub(crate) const HEADER_BYTES: usize = 16;

const OP_REPLY: u32 = 1;
const OP_QUERY: u32 = 2004;
const OP_MSG: u32 = 2013;

const CHECKSUM_PRESENT: u32 = 1;
const MORE_TO_COME: u32 = 1 << 1;
const EXHAUST_ALLOWED: u32 = 1 << 16;
/// A receiver must understand each of these bits that is set.
const REQUIRED_FLAGS: u32 = 0xFFFF;

/// A message after which the connection cannot be trusted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed MongoDB message: {0}")]
pub(crate) struct Malformed(pub(crate) &'static str);

/// What the reply to a message depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) request_id: u32,
    pub(crate) legacy: bool,
    pub(crate) wants_reply: bool,
    pub(crate) exhaust_allowed: bool,
}

/// A message's documents, all valid BSON.
#[derive(Debug)]
pub(crate) struct Contents<'a> {
    pub(crate) body: &'a RawDocument,
    pub(crate) sequences: Vec<(&'a str, Vec<&'a RawDocument>)>,
}

/// The length that a message declares, once its first bytes are there.
pub(crate) fn declared_length(start: &[u8]) -> Result<Option<usize>, Malformed> {
    match start.first_chunk().map(|&bytes| u32::from_le_bytes(bytes) as usize) {
        Some(..HEADER_BYTES) => Err(Malformed("it is shorter than its header")),
        Some(length) if length > MAX_MESSAGE_BYTES => Err(Malformed("it is longer than 48,000,000 bytes")),
        length => Ok(length),
    }
}

/// The inner error is about a document, and leaves the connection usable.
pub(crate) fn parse(message: &Bytes) -> Result<(Header, Result<Contents<'_>>), Malformed> {
    let mut rest = &message[..];
    let [_length, request_id, _response_to, opcode, flags] = [(); 5].map(|()| take_u32(&mut rest));
    let (request_id, flags) = (request_id?, flags?);
    match opcode? {
        OP_MSG => {
            if flags & REQUIRED_FLAGS & !(CHECKSUM_PRESENT | MORE_TO_COME) != 0 {
                return Err(Malformed("it has an unknown required flag"));
            }
            if flags & CHECKSUM_PRESENT != 0 {
                let (sections, checksum) = rest.split_last_chunk().ok_or(Malformed("its checksum is missing"))?;
                if u32::from_le_bytes(*checksum) != crc_fast::crc32_iscsi(&message[..message.len() - 4]) {
                    return Err(Malformed("its checksum is wrong"));
                }
                rest = sections;
            }
            let (wants_reply, exhaust_allowed) = (flags & MORE_TO_COME == 0, flags & EXHAUST_ALLOWED != 0);
            Ok((Header { request_id, legacy: false, wants_reply, exhaust_allowed }, sections(rest)?))
        }
        OP_QUERY => Ok((Header { request_id, legacy: true, wants_reply: true, exhaust_allowed: false }, query(rest)?)),
        _ => Err(Malformed("its opcode is neither OP_MSG nor OP_QUERY")),
    }
}

fn sections(mut rest: &[u8]) -> Result<Result<Contents<'_>>, Malformed> {
    let (mut body, mut sequences) = (None, Vec::new());
    while let Some(&kind) = rest.split_off_first() {
        let section = take_sized(&mut rest)?;
        match kind {
            0 if body.is_none() => body = Some(section),
            1 if sequences.len() < MAX_SEQUENCES => {
                let mut documents = &section[4..];
                sequences.push((take_name(&mut documents)?, documents));
            }
            _ => return Err(Malformed("it has an unknown section, or too many of a kind")),
        }
    }
    let body = body.ok_or(Malformed("it has no body"))?;
    let sequences = sequences.into_iter().map(|(name, documents)| Ok((name, sequence(documents)?)));
    Ok(checked(body).and_then(|body| Ok(Contents { body, sequences: sequences.collect::<Result<_>>()? })))
}

fn sequence(mut rest: &[u8]) -> Result<Vec<&RawDocument>> {
    let mut documents = Vec::new();
    while !rest.is_empty() {
        if documents.len() == MAX_BATCH_STATEMENTS {
            return Err(bad_batch_size());
        }
        let bytes = take_sized(&mut rest).map_err(|malformed| Error::new(Code::INVALID_BSON, malformed.to_string()))?;
        documents.push(checked(bytes)?);
    }
    Ok(documents)
}

pub(crate) fn bad_batch_size() -> Error {
    Error::new(Code::INVALID_LENGTH, format!("a write batch must have between 1 and {MAX_BATCH_STATEMENTS} operations"))
}

fn query(mut rest: &[u8]) -> Result<Result<Contents<'_>>, Malformed> {
    let namespace = take_name(&mut rest)?;
    let (_skip, _limit) = (take_u32(&mut rest)?, take_u32(&mut rest)?);
    let query = take_sized(&mut rest)?;
    if !namespace.ends_with(".$cmd") {
        return Ok(Err(unsupported_query(namespace)));
    }
    Ok(checked(query).map(|body| Contents { body: body.get_document("$query").unwrap_or(body), sequences: Vec::new() }))
}

pub(crate) fn unsupported_query(what: &str) -> Error {
    Error::new(
        Code::UNSUPPORTED_OP_QUERY_COMMAND,
        format!("OP_QUERY is not supported for '{what}': upgrade the driver"),
    )
}

fn checked(bytes: &[u8]) -> Result<&RawDocument> {
    if bytes.len() > MAX_COMMAND_BYTES {
        let message = format!("a document of {} bytes is larger than the limit of {MAX_DOCUMENT_BYTES}", bytes.len());
        return Err(Error::new(Code::BSON_OBJECT_TOO_LARGE, message));
    }
    validate(bytes, MAX_COMMAND_DEPTH)
}

fn take_u32(rest: &mut &[u8]) -> Result<u32, Malformed> {
    let (number, after) = rest.split_first_chunk().ok_or(Malformed("it ends early"))?;
    *rest = after;
    Ok(u32::from_le_bytes(*number))
}

/// Bytes that begin with their own length.
fn take_sized<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = take_u32(&mut { *rest })? as usize;
    rest.split_off(..length).filter(|_| length > 4).ok_or(Malformed("a length inside it does not fit"))
}

fn take_name<'a>(rest: &mut &'a [u8]) -> Result<&'a str, Malformed> {
    let name = std::ffi::CStr::from_bytes_until_nul(rest).ok().and_then(|name| name.to_str().ok());
    let name = name.ok_or(Malformed("a name in it is not text"))?;
    *rest = &rest[name.len() + 1..];
    Ok(name)
}

/// What goes before a reply's one document.
pub(crate) fn reply_prefix(to: Header, reply_id: u32, more_to_come: bool, document_bytes: usize) -> Vec<u8> {
    // OP_REPLY: flags, a cursor id of two words, the first position and the count. OP_MSG: flags, a section's kind.
    let (opcode, words, kind): (_, &[u32], &[u8]) = match to.legacy {
        true => (OP_REPLY, &[0, 0, 0, 0, 1], &[]),
        false => (OP_MSG, &[if more_to_come { MORE_TO_COME } else { 0 }], &[0]),
    };
    let prefix_bytes = HEADER_BYTES + 4 * words.len() + kind.len();
    let mut prefix = Vec::with_capacity(prefix_bytes);
    let header = [(prefix_bytes + document_bytes) as u32, reply_id, to.request_id, opcode];
    header.iter().chain(words).for_each(|&word| prefix.put_u32_le(word));
    prefix.extend(kind);
    prefix
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    fn message(opcode: u32, flags: u32, parts: &[&[u8]]) -> Bytes {
        let (payload, checksum_bytes) = (parts.concat(), 4 * (flags & CHECKSUM_PRESENT));
        let words = [20 + payload.len() as u32 + checksum_bytes, 77, 0, opcode, flags];
        let mut message = [words.map(u32::to_le_bytes).concat(), payload].concat();
        if checksum_bytes > 0 {
            message.put_u32_le(crc_fast::crc32_iscsi(&message));
        }
        message.into()
    }

    fn insert(flags: u32, documents: &[u8]) -> Bytes {
        let size = (4 + 10 + documents.len() as u32).to_le_bytes();
        message(OP_MSG, flags, &[&[1], &size, b"documents\0", documents, &[0], rawdoc! { "insert": "c" }.as_bytes()])
    }

    #[test]
    fn sections_come_in_any_order_and_flags_are_read() {
        let one = rawdoc! { "a": 1 };
        let message = insert(CHECKSUM_PRESENT | MORE_TO_COME, &one.as_bytes().repeat(2));
        let (header, contents) = parse(&message).unwrap();
        assert_eq!(header, Header { request_id: 77, legacy: false, wants_reply: false, exhaust_allowed: false });
        assert_eq!(contents.unwrap().sequences, [("documents", vec![&*one, &*one])]);
        assert!(parse(&insert(1 << 2, &[])).is_err() && parse(&insert(1 << 20, &[])).is_ok());
    }

    #[test]
    fn a_legacy_handshake_is_unwrapped() {
        let query = rawdoc! { "$query": { "isMaster": 1 }, "$readPreference": {} };
        let message = message(OP_QUERY, 0, &[b"admin.$cmd\0", &[0; 8], query.as_bytes()]);
        let (header, contents) = parse(&message).unwrap();
        assert_eq!(contents.unwrap().body, &*rawdoc! { "isMaster": 1 });
        assert_eq!(reply_prefix(header, 1, false, 5)[..16], [41, 1, 77, OP_REPLY].map(u32::to_le_bytes).concat());
    }

    #[test]
    fn limits_are_enforced() {
        let length = |bytes: u32| declared_length(&bytes.to_le_bytes());
        assert_eq!((declared_length(&[1]), length(48_000_000)), (Ok(None), Ok(Some(48_000_000))));
        assert!([15, 48_000_001, u32::MAX].into_iter().all(|bytes| length(bytes).is_err()));
        let code = |documents: &[u8]| parse(&insert(0, documents)).unwrap().1.err().map(|error| error.code);
        assert_eq!(code(&[5, 0, 0, 0, 0].repeat(100_000)), None);
        assert_eq!(code(&[5, 0, 0, 0, 0].repeat(100_001)), Some(Code::INVALID_LENGTH));
        let deep = (0..MAX_COMMAND_DEPTH).fold(rawdoc! {}, |inner, _| rawdoc! { "a": inner });
        assert_eq!(code(deep.as_bytes()), Some(Code::OVERFLOW));
    }

    #[test]
    fn damage_never_panics_and_a_checksum_catches_it() {
        let sound = insert(CHECKSUM_PRESENT, rawdoc! { "a": [1, "b"] }.as_bytes());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut damaged = sound.to_vec();
            damaged[random.usize(20..sound.len())] ^= random.u8(1..);
            assert_eq!(parse(&damaged.clone().into()).err(), Some(Malformed("its checksum is wrong")));
            damaged[16] = 0;
            damaged.truncate(random.usize(..sound.len() - 4));
            assert!(
                !matches!(parse(&damaged.into()), Ok((_, Ok(contents))) if contents.body.get_str("insert").is_ok())
            );
        }
    }
}
