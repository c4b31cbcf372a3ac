//! `$lookup`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use super::{Join, Target, check_input};
use crate::expression::Expression;
use crate::path::Path;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, WRONG_TYPE, ensure, fail, field_path};
use crate::pipeline::limits::{self, check_memory};
use crate::pipeline::parse::{Parser, Within};
use crate::pipeline::stages::Unwind;
use crate::pipeline::{Pipeline, empty_document, may_be_random, nested};
use crate::{ArrayWriter, Field, Result, Value, Variables, Writer, fields};

#[derive(Clone, Debug)]
pub struct Lookup {
    /// `None` if the pipeline starts with `$documents`.
    pub from: Option<Target>,
    pub join: Option<Join>,
    pub pipeline: Option<RawDocumentBuf>,
    pub(crate) inner_targets: Vec<Target>,
    pub(super) bindings: Vec<(String, Expression)>,
    pub(crate) output: Path,
    unwind: Option<Arc<Unwind>>,
}

impl Lookup {
    pub(crate) fn parse(stage: &Field<'_>, parser: Parser<'_>) -> Result<Self> {
        const BAD: i32 = FAILED_TO_PARSE;
        let options = Options::of(stage, &["from", "as", "localField", "foreignField", "let", "pipeline"], (BAD, BAD))?;
        let from = options.get("from").map(|from| Target::joined(from.value())).transpose()?;
        let path = |name| {
            let dotted = options.get(name).map(|dotted| dotted.to_text(BAD)).transpose()?;
            dotted.filter(|dotted| !dotted.is_empty()).map(field_path).transpose()
        };
        let stages = options.get("pipeline").map(|stages| stages.to_array(WRONG_TYPE)).transpose()?;
        let Some(output) = path("as")? else { fail!(BAD, "$lookup needs 'as'") };
        let join = match (path("localField")?, path("foreignField")?) {
            (Some(local), Some(foreign)) => Some(Join::new(local, foreign)),
            (None, None) if stages.is_some() => None,
            _ => fail!(BAD, "$lookup needs a pipeline, or both localField and foreignField"),
        };
        ensure!(stages.is_some() || options.get("let").is_none(), BAD, "$lookup has 'let', but no pipeline");
        let bindings = options.get("let").map_or(Ok(empty_document()), |bindings| bindings.to_document(BAD))?;
        let checked = match stages {
            Some(stages) => {
                parser.nested(Within::Lookup)?.checking(&parser.variables.with_unknown(bindings)?).pipeline(stages)?
            }
            None => Pipeline::default(),
        };
        check_input(from.as_ref(), &checked)?;
        let binding = |field: Field<'_>| Ok((field.name().into(), Expression::parse(field.value(), parser.variables)?));
        Ok(Self {
            from,
            join,
            pipeline: stages.map(RawDocument::to_owned),
            inner_targets: checked.targets(),
            bindings: fields(bindings).map(binding).collect::<Result<_>>()?,
            output,
            unwind: None,
        })
    }

    /// The variables with which the pipeline runs for one document.
    pub fn variables(&self, local: &RawDocument, outer: &Variables) -> Result<Variables> {
        let mut variables = outer.clone();
        for (name, expression) in &self.bindings {
            variables.bind(name, expression.evaluate(local)?.into_owned());
        }
        Ok(variables)
    }

    /// Whether the pipeline may give another result for each document, apart from the join. Errs on the side of yes.
    pub fn is_correlated(&self) -> bool {
        !self.bindings.is_empty() || self.is_random()
    }

    pub fn is_random(&self) -> bool {
        self.pipeline.as_ref().is_some_and(|pipeline| may_be_random(pipeline.as_bytes()))
    }

    pub fn attach<'a>(&self, local: &RawDocument, matches: impl IntoIterator<Item = &'a RawDocument>) -> Result<Bytes> {
        let mut array = ArrayWriter::default();
        for found in matches {
            array.push(Value::Document(found));
            check_memory(array.bytes(), 4568, "the result of $lookup for one document")?;
        }
        nested::with(local, &self.output, Some(array.finish().value()))
    }

    /// Whether it has absorbed an `$unwind` of its result, so that the matches need not fit in one document.
    pub fn unwinds(&self) -> bool {
        self.unwind.is_some()
    }

    /// If it `unwinds`: the result for one match and its index, or for a document that has none.
    pub fn attach_one(&self, local: &RawDocument, found: Option<(u64, &RawDocument)>) -> Result<Option<Bytes>> {
        let Some(unwind) = self.unwind.as_ref().filter(|unwind| found.is_some() || unwind.keeps_empty) else {
            return Ok(None);
        };
        let mut out =
            Writer::with_capacity(local.as_bytes().len() + found.map_or(0, |(_, found)| found.as_bytes().len()) + 32);
        match found {
            Some((index, found)) => unwind.write(local, Some(Value::Document(found)), Some(index), &mut out),
            None => unwind.write(crate::document(&self.attach(local, [])?)?, None, None, &mut out),
        }
        limits::checked(out).map(Some)
    }

    pub(crate) fn can_absorb(&self, unwind: &Unwind) -> bool {
        self.unwind.is_none() && unwind.path == self.output
    }

    pub(crate) fn absorb(&mut self, unwind: Arc<Unwind>) {
        self.unwind = Some(unwind);
    }

    pub(crate) fn preserves(&self, name: &str) -> bool {
        self.output[0] != name && self.unwind.as_ref().is_none_or(|unwind| unwind.preserves(name))
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        names.extend(self.join.iter().map(|join| join.local[0].clone()));
        self.bindings.iter().all(|(_, expression)| expression.dependencies(names))
    }
}
