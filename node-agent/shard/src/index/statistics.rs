//! What a shard holds of a collection, from its stored totals.

use std::io;

use ballast_control::OwnerId;
use serde::{Deserialize, Serialize};

use crate::holding::Ownership;
use crate::layout::{DOCUMENTS, ID_INDEX};
use crate::store::Source;

/// Sizes are before compression.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub documents: u64,
    pub bytes: u64,
    /// The name and size of each index, `_id_` first. One without entries counts the documents' own keys.
    pub indexes: Vec<(String, u64)>,
}

pub(crate) fn statistics(source: &impl Source, collection: OwnerId, ownership: &Ownership) -> io::Result<Statistics> {
    let totals = |index| source.totals(collection, index).map(Option::unwrap_or_default);
    // Writes that ran during its build make an index's size inexact.
    let size = |index| totals(index).map(|totals| totals.bytes.max(0) as u64);
    let others = ownership.indexes.iter().map(|it| (it.spec.name(), if it.is_layout { ID_INDEX } else { it.id }));
    let indexes = [("_id_", ID_INDEX)].into_iter().chain(others).map(|(name, id)| Ok((name.into(), size(id)?)));
    let indexes = indexes.collect::<io::Result<_>>()?;
    Ok(Statistics { documents: totals(DOCUMENTS)?.count as u64, bytes: size(DOCUMENTS)?, indexes })
}
