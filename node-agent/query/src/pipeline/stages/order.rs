//! `$sort`, and the random order behind `$sample`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bson::RawDocument;
use bytes::Bytes;

use crate::pipeline::arguments::ensure;
use crate::pipeline::run::{Blocking, Operator, Sorter, Stream, Workspace};
use crate::{Result, Sort, document};

#[derive(Clone, Debug)]
pub(crate) struct Order {
    /// `None` is random.
    by: Option<(Bytes, Sort)>,
    /// How many documents later stages look at.
    pub(crate) top: u64,
}

impl Order {
    pub(crate) const RANDOM: Self = Self { by: None, top: u64::MAX };

    pub(crate) fn parse(spec: Bytes) -> Result<Self> {
        let sort = Sort::parse(document(&spec)?)?;
        ensure!(!sort.is_empty(), 15976, "a sort needs at least one field");
        Ok(Self { by: Some((spec, sort)), top: u64::MAX })
    }

    pub(crate) fn spec(&self) -> Option<Bytes> {
        self.by.as_ref().map(|(spec, _)| spec.clone())
    }

    #[inline]
    pub(crate) fn key<'a>(&self, document: &RawDocument, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.clear();
        match &self.by {
            Some((_, sort)) => sort.key_into(document, buffer)?,
            None => buffer.extend(fastrand::u64(..).to_be_bytes()),
        }
        Ok(buffer)
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        self.by.iter().for_each(|(_, sort)| sort.dependencies(names));
        true
    }

    pub(crate) fn start(self, workspace: &Arc<dyn Workspace>) -> Box<dyn Operator> {
        Sorting { sorter: Sorter::new(self.top, workspace), order: self, key: Vec::new() }.start()
    }
}

struct Sorting {
    order: Order,
    sorter: Sorter,
    key: Vec<u8>,
}

impl Blocking for Sorting {
    fn add(&mut self, input: Bytes) -> Result<()> {
        self.sorter.push(self.order.key(document(&input)?, &mut self.key)?, &input)
    }

    fn finish(self) -> Result<Stream> {
        let mut sorted = self.sorter.finish()?;
        Ok(Box::new(move || sorted.take()))
    }
}
