//! Requests as `kafka-protocol` encodes them, for tests of the decoders written here.

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use super::{Api, Call};
use crate::connection::Output;
use crate::error::Hangup;
use crate::wire::Reader;

pub(super) fn versions(key: ApiKey) -> impl Iterator<Item = i16> {
    Api::all().find(|api| api.key == key).unwrap().versions.clone()
}

fn frame<R: Request>(request: &R, version: i16) -> BytesMut {
    let mut frame = BytesMut::new();
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(7)
        .with_client_id(Some("test".into()));
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    frame
}

/// What `handle` makes of a request, after showing that it takes damaged copies without a panic.
pub(super) fn handled<R: Request, T>(
    request: &R,
    version: i16,
    handle: impl Fn(Call, Reader) -> Result<T, Hangup>,
) -> T {
    let (frame, api) = (frame(request, version), Api::find(R::KEY, version).unwrap());
    let run = |frame| Call::read(api, frame).and_then(|(call, body)| handle(call, body));
    let mut random = fastrand::Rng::with_seed(4);
    for position in 4..frame.len() {
        let mut damaged = frame.clone();
        damaged[position] = random.u8(..);
        drop((run(damaged), run(frame[..position].into())));
    }
    run(frame).unwrap()
}

/// Decodes a reply that has no span. `header_bytes` follow its correlation id.
pub(super) fn response<T: Decodable>(output: Output, header_bytes: usize, version: i16) -> T {
    let mut bytes = Bytes::from(output.bytes);
    assert_eq!((bytes.get_i32() as usize, bytes.get_i32()), (bytes.len() + 4, 7));
    bytes.advance(header_bytes);
    let response = T::decode(&mut bytes, version).unwrap();
    assert!(bytes.is_empty());
    response
}
