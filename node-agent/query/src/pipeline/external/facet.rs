//! `$facet`.

use bson::RawDocument;
use bytes::Bytes;

use crate::expression::check_field_name;
use crate::pipeline::arguments::{Argument, ensure};
use crate::pipeline::limits::check_memory;
use crate::pipeline::parse::{Parser, Within};
use crate::pipeline::{Step, limits, shared};
use crate::{ArrayWriter, Field, Result, Value, Writer, fields};

#[derive(Debug)]
pub struct Facet {
    pub facets: Vec<(String, Vec<Step>)>,
}

impl Facet {
    pub(crate) fn parse(stage: &Field<'_>, parser: Parser<'_>) -> Result<Self> {
        let spec = stage.to_document(40169)?;
        ensure!(!spec.is_empty(), 40169, "$facet needs at least one pipeline");
        let facet = |field: Field<'_>| {
            check_field_name(field.name())?;
            let stages = field.to_array(40170)?;
            ensure!(fields(stages).all(|stage| stage.document().is_some()), 40171, "each stage must be a document");
            Ok((field.name().to_owned(), parser.nested(Within::Facet)?.pipeline(stages)?.steps()))
        };
        Ok(Self { facets: fields(spec).map(facet).collect::<Result<_>>()? })
    }

    pub fn results(&self) -> FacetResults {
        FacetResults {
            arrays: self.facets.iter().map(|(name, _)| (name.clone(), ArrayWriter::default())).collect(),
            bytes: 0,
        }
    }
}

/// The one document of a `$facet`, while it grows.
pub struct FacetResults {
    arrays: Vec<(String, ArrayWriter)>,
    bytes: usize,
}

impl FacetResults {
    pub fn push(&mut self, facet: usize, document: &RawDocument) -> Result<()> {
        limits::check(document)?;
        self.bytes += document.as_bytes().len();
        check_memory(self.bytes, 4031700, "the result of $facet")?;
        self.arrays[facet].1.push(Value::Document(document));
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        let mut out = Writer::with_capacity(self.bytes + 64);
        self.arrays.into_iter().for_each(|(name, array)| out.value(&name, array.finish().value()));
        shared(out.finish())
    }
}
