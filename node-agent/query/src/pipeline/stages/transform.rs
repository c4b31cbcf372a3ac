//! The stages that reshape one document: projections, `$replaceRoot` and `$redact`.

use std::collections::BTreeSet;
use std::sync::Arc;

use bson::spec::ElementType;
use bson::{RawDocument, RawDocumentBuf};
use bytes::Bytes;

use crate::expression::{Expression, type_name};
use crate::pipeline::arguments::{Argument, MISSING, Options, UNKNOWN, WRONG_TYPE, ensure, fail};
use crate::pipeline::limits;
use crate::pipeline::parse::{Parser, named};
use crate::{Field, Filter, Projection, Result, Value, Variables, Writer, fields};

#[derive(Clone, Debug)]
pub(crate) enum Transform {
    Project(Projection),
    /// A projection with a `$`, and the filter that decides it.
    Positional(Projection, Arc<Filter>),
    Replace(Expression),
    Redact(Expression),
}

impl Transform {
    /// `None` for another kind of stage.
    pub(crate) fn parse(stage: &Field<'_>, variables: &Variables) -> Result<Option<Self>> {
        Ok(Some(match stage.name() {
            "$project" => {
                let spec = stage.to_document(15969)?;
                ensure!(!spec.is_empty(), 51272, "$project needs at least one field");
                Self::Project(Projection::for_stage(spec, variables)?)
            }
            "$addFields" | "$set" => Self::Project(Projection::adding(stage.to_document(40272)?, variables)?),
            "$unset" => Self::Project(Projection::for_stage(&exclusions(stage)?, variables)?),
            "$replaceRoot" => {
                let root = Options::of(stage, &["newRoot"], (40229, UNKNOWN))?.require("newRoot", MISSING)?;
                Self::Replace(Expression::parse(root.value(), variables)?)
            }
            "$replaceWith" => Self::Replace(Expression::parse(stage.value(), variables)?),
            "$redact" => Self::Redact(Expression::parse_redact(stage.value(), variables)?),
            _ => return Ok(None),
        }))
    }

    /// `None` if the document is dropped.
    pub(crate) fn apply(&self, document: &RawDocument) -> Result<Option<Bytes>> {
        let mut out = Writer::with_capacity(if self.hides_the_rest() { 128 } else { document.as_bytes().len() + 64 });
        self.write(document, &mut out)?.then(|| limits::checked(out)).transpose()
    }

    /// Like `apply`, in a buffer that is used again.
    #[inline]
    pub(crate) fn apply_in<'a>(
        &self,
        document: &RawDocument,
        buffer: &'a mut Writer,
    ) -> Result<Option<&'a RawDocument>> {
        buffer.clear();
        if !self.write(document, buffer)? {
            return Ok(None);
        }
        let result = buffer.finished();
        if !self.only_drops() {
            limits::check(result)?;
        }
        Ok(Some(result))
    }

    fn write(&self, document: &RawDocument, out: &mut Writer) -> Result<bool> {
        match self {
            Self::Project(projection) => projection.write(document, out)?,
            Self::Positional(projection, filter) => copy_fields(&projection.apply(document, filter)?, out),
            Self::Replace(root) => match root.evaluate(document)?.value() {
                Some(Value::Document(root)) => copy_fields(root, out),
                other => {
                    let found = other.map_or("missing", |value| type_name(value.kind()));
                    fail!(40228, "the new root must be a document, but is {found}")
                }
            },
            Self::Redact(rule) => return Redaction { rule, root: document, out }.document(document, None),
        }
        Ok(true)
    }

    pub(crate) fn projection(&self) -> Option<&Projection> {
        if let Self::Project(projection) = self { Some(projection) } else { None }
    }

    /// Whether it can neither fail nor add anything.
    pub(crate) fn only_drops(&self) -> bool {
        self.projection().is_some_and(|projection| !projection.computes())
    }

    pub(crate) fn preserves(&self, name: &str) -> bool {
        self.projection().is_some_and(|projection| projection.preserves(name))
    }

    pub(crate) fn hides_the_rest(&self) -> bool {
        matches!(self, Self::Replace(_)) || self.projection().is_some_and(Projection::includes)
    }

    pub(crate) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        match self {
            Self::Project(projection) => projection.dependencies(names),
            Self::Replace(root) => root.dependencies(names),
            Self::Positional(..) | Self::Redact(_) => false,
        }
    }
}

fn copy_fields(document: &RawDocument, out: &mut Writer) {
    fields(document).for_each(|field| out.copy(&field));
}

/// `$unset` as a projection.
fn exclusions(stage: &Field<'_>) -> Result<RawDocumentBuf> {
    let names = match stage.value() {
        Value::String(name) => vec![name],
        Value::Array(names) => fields(names).map(|name| name.to_text(31120)).collect::<Result<_>>()?,
        _ => fail!(31002, "$unset takes a string or an array of strings"),
    };
    ensure!(!names.is_empty(), 31119, "$unset needs at least one field");
    let mut out = Writer::with_capacity(64);
    for name in names {
        ensure!(!name.contains('\0'), 16411, "a field of $unset cannot hold a null byte");
        out.value(name, Value::Int32(0));
    }
    Ok(out.finish())
}

struct Redaction<'a> {
    rule: &'a Expression,
    root: &'a RawDocument,
    out: &'a mut Writer,
}

impl Redaction<'_> {
    /// Writes what is left of a document, under `name` unless it is the root. False if nothing is.
    fn document(&mut self, current: &RawDocument, name: Option<&str>) -> Result<bool> {
        let descends = match self.rule.evaluate_at(self.root, current)?.value().and_then(Value::as_str) {
            Some("prune") => return Ok(false),
            Some("keep") => false,
            Some("descend") => true,
            _ => fail!(17053, "$redact must give $$KEEP, $$PRUNE or $$DESCEND"),
        };
        let start = name.map(|name| self.out.open(ElementType::EmbeddedDocument, name));
        for field in fields(current) {
            if descends {
                self.value(&field, field.name())?;
            } else {
                self.out.copy(&field);
            }
        }
        start.into_iter().for_each(|start| self.out.close(start));
        Ok(true)
    }

    fn value(&mut self, field: &Field<'_>, name: &str) -> Result<bool> {
        if let Some(document) = field.document() {
            return self.document(document, Some(name));
        }
        let Some(array) = field.array() else {
            self.out.put(field.kind(), name, field.value_bytes());
            return Ok(true);
        };
        let (start, mut length) = (self.out.open(ElementType::Array, name), 0usize);
        for element in fields(array) {
            length += usize::from(self.value(&element, itoa::Buffer::new().format(length))?);
        }
        self.out.close(start);
        Ok(true)
    }
}

/// The pipeline of an update.
#[derive(Clone, Debug)]
pub struct Reshape(Vec<Transform>);

impl Reshape {
    pub fn parse_update(stages: &RawDocument, variables: &Variables) -> Result<Self> {
        let parse = |element: Field<'_>| {
            let spec = element.to_document(WRONG_TYPE)?;
            let stage = named(spec)?;
            match Transform::parse(&stage, variables)? {
                Some(Transform::Redact(_)) | None => {
                    Parser::new(variables).stage(spec)?;
                    fail!(72, "{} is not allowed in an update", stage.name())
                }
                Some(transform) => Ok(transform),
            }
        };
        fields(stages).map(parse).collect::<Result<_>>().map(Self)
    }

    pub fn apply(&self, document: &RawDocument) -> Result<RawDocumentBuf> {
        let mut result: Option<RawDocumentBuf> = None;
        for transform in &self.0 {
            let input = result.as_deref().unwrap_or(document);
            let mut out = Writer::with_capacity(input.as_bytes().len() + 64);
            transform.write(input, &mut out)?;
            limits::check(result.insert(out.finish()))?;
        }
        Ok(result.unwrap_or_else(|| document.to_owned()))
    }

    /// Whether this top-level field is sure to stay as it is.
    pub fn preserves(&self, name: &str) -> bool {
        self.0.iter().all(|transform| transform.preserves(name))
    }
}
