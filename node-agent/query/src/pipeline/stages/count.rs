//! `$count`, and whatever else needs only the number of documents.

use std::sync::Arc;

use bytes::Bytes;

use crate::pipeline::arguments::{Argument, ensure};
use crate::pipeline::run::{Blocking, Stream};
use crate::pipeline::shared;
use crate::{Field, OwnedValue, Result, Value, Writer};

/// One document that holds the count under each of the `names`.
#[derive(Debug)]
pub(crate) struct Tally {
    pub(crate) id: Option<OwnedValue>,
    pub(crate) names: Vec<String>,
    pub(crate) reports_zero: bool,
}

impl Tally {
    pub(crate) fn parse(stage: &Field<'_>) -> Result<Self> {
        let name = stage.to_text(40156)?;
        ensure!(!name.is_empty(), 40157, "$count needs the name of a field");
        ensure!(!name.starts_with('$'), 40158, "the field of $count cannot start with '$'");
        ensure!(!name.contains('\0'), 40159, "the field of $count cannot hold a null byte");
        ensure!(!name.contains('.'), 40160, "the field of $count cannot hold a dot");
        ensure!(name != "_id", 15948, "the field of $count cannot be _id");
        Ok(Self { id: None, names: vec![name.into()], reports_zero: false })
    }

    pub(crate) fn even_of_nothing(name: &str) -> Self {
        Self { id: None, names: vec![name.into()], reports_zero: true }
    }

    pub(crate) fn document(&self, count: u64) -> Option<Bytes> {
        let mut out = Writer::with_capacity(32);
        self.id.iter().for_each(|id| out.value("_id", id.value()));
        self.names.iter().for_each(|name| out.value(name, Self::value(count)));
        (count > 0 || self.reports_zero).then(|| shared(out.finish()))
    }

    pub(crate) fn value(count: u64) -> Value<'static> {
        i32::try_from(count).map_or(Value::Int64(count as i64), Value::Int32)
    }
}

impl Blocking for (Arc<Tally>, u64) {
    fn add(&mut self, _: Bytes) -> Result<()> {
        self.1 += 1;
        Ok(())
    }

    fn finish(self) -> Result<Stream> {
        let mut result = self.0.document(self.1);
        Ok(Box::new(move || Ok(result.take())))
    }
}
