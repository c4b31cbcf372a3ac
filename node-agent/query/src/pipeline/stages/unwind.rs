//! `$unwind`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bson::RawDocument;
use bson::spec::ElementType;
use bytes::Bytes;

use crate::path::Path;
use crate::pipeline::arguments::{Argument, Options, ensure, fail, field_path};
use crate::pipeline::run::{Next, Operator};
use crate::pipeline::{limits, nested};
use crate::raw::is_nullish;
use crate::{Field, Result, Value, Writer, document, fields};

#[derive(Debug)]
pub(crate) struct Unwind {
    pub(crate) path: Path,
    pub(crate) keeps_empty: bool,
    index: Option<Path>,
}

/// What a document has at the path.
enum Found<'a> {
    Elements(&'a RawDocument),
    /// It passes once, with this value there.
    Single(Option<Value<'a>>),
    Nothing,
}

impl Unwind {
    pub(crate) fn parse(stage: &Field<'_>) -> Result<Self> {
        let (mut dotted, mut keeps_empty, mut index) = (stage.value().as_str(), false, None);
        if dotted.is_none() {
            let options =
                Options::of(stage, &["path", "preserveNullAndEmptyArrays", "includeArrayIndex"], (15981, 28811))?;
            dotted = options.get("path").map(|path| path.to_text(28808)).transpose()?;
            match options.get("preserveNullAndEmptyArrays").map(|flag| flag.value()) {
                Some(Value::Boolean(flag)) => keeps_empty = flag,
                Some(_) => fail!(28809, "preserveNullAndEmptyArrays must be a boolean"),
                None => {}
            }
            if let Some(name) = options.get("includeArrayIndex").map(|name| name.to_text(28810)).transpose()? {
                ensure!(!name.is_empty(), 28810, "includeArrayIndex cannot be empty");
                ensure!(!name.starts_with('$'), 28822, "includeArrayIndex cannot start with '$'");
                index = Some(field_path(name)?);
            }
        }
        let Some(dotted) = dotted.filter(|dotted| !dotted.is_empty()) else { fail!(28812, "$unwind needs a path") };
        let Some(dotted) = dotted.strip_prefix('$') else { fail!(28818, "the path of $unwind must start with '$'") };
        Ok(Self { path: field_path(dotted)?, keeps_empty, index })
    }

    pub(crate) fn preserves(&self, name: &str) -> bool {
        self.index.iter().chain([&self.path]).all(|path| path[0] != name)
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        names.insert(self.path[0].clone());
        true
    }

    fn find<'a>(&self, document: &'a RawDocument) -> Found<'a> {
        match nested::get(document, &self.path) {
            Some(Value::Array(array)) if !array.is_empty() => Found::Elements(array),
            Some(Value::Array(_)) if self.keeps_empty => Found::Single(None),
            Some(Value::Array(_)) => Found::Nothing,
            value if self.keeps_empty || !value.is_none_or(is_nullish) => Found::Single(value),
            _ => Found::Nothing,
        }
    }

    /// Writes `document` with `value` at the path, and with the index that it had in its array.
    pub(crate) fn write(&self, document: &RawDocument, value: Option<Value<'_>>, index: Option<u64>, out: &mut Writer) {
        let write = |out: &mut Writer| match value {
            None if nested::get(document, &self.path).is_none() => fields(document).for_each(|field| out.copy(&field)),
            _ => nested::set(document, &self.path, value, out),
        };
        let Some(index_path) = &self.index else { return write(out) };
        let mut unwound = Writer::with_capacity(256);
        write(&mut unwound);
        let index = index.map_or(Value::Null, |index| Value::Int64(index as i64));
        nested::set(&unwound.finish(), index_path, Some(index), out);
    }

    pub(crate) fn for_each(
        &self,
        document: &RawDocument,
        buffer: &mut Writer,
        visit: &mut dyn FnMut(&RawDocument) -> Result<()>,
    ) -> Result<()> {
        let mut give = |value, index| {
            buffer.clear();
            self.write(document, value, index, buffer);
            visit(buffer.finished())
        };
        match self.find(document) {
            Found::Elements(array) => {
                fields(array).zip(0..).try_for_each(|(each, at)| give(Some(each.value()), Some(at)))
            }
            Found::Single(value) => give(value, None),
            Found::Nothing => Ok(()),
        }
    }

    pub(crate) fn start(unwind: Arc<Self>) -> Box<dyn Operator> {
        Box::new(Unwinding { unwind, input: Bytes::new(), left: Vec::new() })
    }
}

struct Unwinding {
    unwind: Arc<Unwind>,
    input: Bytes,
    /// The values still to give, last first, each with its index.
    left: Vec<(Option<Encoded>, Option<u64>)>,
}

type Encoded = (ElementType, Bytes);

impl Operator for Unwinding {
    fn push(&mut self, input: Bytes) -> Result<()> {
        match self.unwind.find(document(&input)?) {
            Found::Elements(array) => {
                let encoded =
                    fields(array).map(|element| Some((element.kind(), input.slice_ref(element.value_bytes()))));
                self.left.extend(encoded.zip((0..).map(Some)));
                self.left.reverse();
            }
            Found::Single(value) => self.left.push((value.map(|value| (value.kind(), value.encoded().into())), None)),
            Found::Nothing => {}
        }
        self.input = input;
        Ok(())
    }

    fn pull(&mut self, _: bool) -> Result<Next> {
        let Some((encoded, index)) = self.left.pop() else { return Ok(Next::Hungry) };
        let value = encoded.as_ref().map(|(kind, bytes)| Value::decode(*kind, bytes));
        let mut out = Writer::with_capacity(self.input.len().min(256));
        self.unwind.write(document(&self.input)?, value, index, &mut out);
        limits::checked(out).map(Next::Document)
    }
}
