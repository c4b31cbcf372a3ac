//! The index entries of many documents that arrive from another shard, as sorted runs.

use std::io;

use ballast_control::OwnerId;
use ballast_query::Error;
use ballast_query::index::{Keys, Marks};
use bson::RawDocument;

use super::changes::{IndexChanges, IndexEntry, mark};
use crate::holding::{Index, Ownership};
use crate::store::{Packed, Source, unpack};

pub(crate) struct Intake<'a> {
    runs: Vec<(&'a Index, Packed, Marks)>,
    keys: Keys,
}

impl<'a> Intake<'a> {
    pub(crate) fn new(ownership: &'a Ownership) -> Self {
        let with_entries = ownership.indexes.iter().filter(|index| !index.is_layout);
        let runs = with_entries.map(|index| (index, Packed::default(), Marks::default())).collect();
        Self { runs, keys: Keys::default() }
    }

    pub(crate) fn add(&mut self, locator: &[u8], document: &RawDocument) -> Result<(), Error> {
        for (index, packed, marks) in &mut self.runs {
            index.spec.keys(document, &mut self.keys)?;
            IndexEntry::all(&self.keys, locator).for_each(|entry| entry.pack(&[], packed));
            *marks = marks.with(self.keys.marks);
        }
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.runs.iter().map(|(_, packed, _)| packed.0.len()).sum()
    }

    pub(crate) fn finish(self, head: &impl Source, collection: OwnerId) -> io::Result<Vec<IndexChanges>> {
        let finish = |(index, packed, marks): (&Index, Packed, Marks)| {
            let mut pairs = Packed::default();
            mark(head, collection, index.id, marks, &mut pairs)?;
            Ok(IndexChanges {
                sizes: vec![(index.id, unpack(&packed.0).map(|(key, _)| key.len() as i64).sum())],
                pairs: pairs.0.into(),
                load: Some((index.id, packed.sorted().0.into())),
                ..IndexChanges::default()
            })
        };
        self.runs.into_iter().map(finish).collect()
    }
}
