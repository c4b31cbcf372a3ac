//! The records of a stored batch with their keys and values, one at a time.

use std::io;
use std::ops::ControlFlow;

use ballast_control::Offset;
use ballast_log::batch::Header;

use super::{LOG_APPEND_TIME, with_records};

#[derive(Clone, Copy, Debug)]
pub struct WholeRecord<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A key or a value is cut off after `max_field_bytes`.
pub(crate) fn visit_whole<B>(
    header: &Header,
    batch: &[u8],
    max_field_bytes: usize,
    mut visit: impl FnMut(WholeRecord<'_>) -> ControlFlow<B>,
) -> io::Result<ControlFlow<B>> {
    let gather = |field: &mut Vec<u8>, part: &[u8]| {
        field.extend_from_slice(&part[..part.len().min(max_field_bytes - field.len())]);
    };
    with_records(header, batch, usize::MAX, |records| {
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for _ in 0..header.record_count {
            key.clear();
            value.clear();
            let parsed = records.record_and_value(|part| gather(&mut key, part), |part| gather(&mut value, part))?;
            let flow = visit(WholeRecord {
                offset: header.base_offset + parsed.head.offset_delta.into(),
                timestamp: match header.attributes & LOG_APPEND_TIME {
                    0 => header.base_timestamp.wrapping_add(parsed.head.timestamp_delta),
                    _ => header.max_timestamp,
                },
                key: parsed.key.map(|_| &key[..]),
                value: parsed.value.map(|_| &value[..]),
            });
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    })
}
