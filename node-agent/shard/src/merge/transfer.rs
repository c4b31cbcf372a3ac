//! What a chunk's move needs: the records of a range, whatever their place in the sequence.

use std::io;

use ballast_control::OwnerId;
use ballast_control::key::KeyRange;
use bytes::Bytes;

pub(crate) use super::absorb::Absorption;
use super::conflicts::conflicts_of;
pub(crate) use super::parcel::{Item, PARCEL_BYTES};
use super::shelf::Address;
use crate::layout::{self, DATA_PREFIX_BYTES, VERSIONS};
use crate::store::Source;

/// The next documents, tombstones and conflicts of a range of the shard key after `last`, and where to go on.
pub(crate) fn export(
    source: &impl Source,
    collection: OwnerId,
    range: &KeyRange,
    last: Option<&Address>,
) -> io::Result<(Vec<Item>, Option<Address>)> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    for (space, is_conflict) in [(collection, false), (conflicts_of(collection), true)] {
        let mut keys = range.under(&layout::prefix(space, VERSIONS));
        match last {
            Some(last) if last.is_conflict == is_conflict => keys.min = [last.version_key(), vec![0]].concat(),
            Some(last) if last.is_conflict => continue,
            _ => {}
        }
        for pair in source.scan(&keys) {
            let address =
                Address { space, is_conflict, locator: Bytes::copy_from_slice(&pair?.0[DATA_PREFIX_BYTES..]) };
            let Some(held) = address.load(source)? else { continue };
            let item = Item::Record(address.clone(), held.record);
            bytes += item.weight();
            items.push(item);
            if bytes >= PARCEL_BYTES {
                return Ok((items, Some(address)));
            }
        }
    }
    Ok((items, None))
}
