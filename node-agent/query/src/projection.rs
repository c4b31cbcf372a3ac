//! Projections that include or exclude fields.

use std::collections::BTreeMap;

use bson::spec::ElementType;
use bson::{RawDocument, RawDocumentBuf};

use crate::raw::{Field, Writer, fields, is_truthy};
use crate::{Code, Error, Result, Value, path};

#[derive(Clone, Debug)]
pub struct Projection {
    /// Whether the named fields are the ones to keep.
    includes: bool,
    named: Tree,
}

/// Field names. One without children is named as a whole.
#[derive(Clone, Debug, Default)]
struct Tree(BTreeMap<String, Tree>);

impl Projection {
    pub fn parse(projection: &RawDocument) -> Result<Projection> {
        let mut parser = Parser::default();
        parser.document(projection, "")?;
        let Parser { includes, id, mut named, .. } = parser;
        let includes = includes.or(id).unwrap_or(false);
        // The `_id` is kept unless it is named, and may go against the other fields.
        match id {
            Some(keep) if keep != includes => _ = named.0.remove("_id"),
            None if includes => _ = named.0.entry("_id".into()).or_default(),
            _ => {}
        }
        Ok(Projection { includes, named })
    }

    /// Whether it keeps every document as it is.
    pub fn is_empty(&self) -> bool {
        !self.includes && self.named.0.is_empty()
    }

    pub fn apply(&self, document: &RawDocument) -> RawDocumentBuf {
        let mut out = Writer::with_capacity(if self.includes { 128 } else { document.as_bytes().len() });
        self.document(document, &self.named, &mut out);
        out.finish()
    }

    fn document(&self, document: &RawDocument, named: &Tree, out: &mut Writer) {
        for field in fields(document) {
            match named.0.get(field.name()) {
                Some(inner) if !inner.0.is_empty() => _ = self.part_of(&field, field.name(), inner, out),
                whole if whole.is_some() == self.includes => out.copy(&field),
                _ => {}
            }
        }
    }

    /// Writes what remains of a value when fields inside it are named. False if nothing does.
    fn part_of(&self, field: &Field<'_>, name: &str, named: &Tree, out: &mut Writer) -> bool {
        let Some(children) = field.children() else {
            if !self.includes {
                out.put(field.kind(), name, field.value_bytes());
            }
            return !self.includes;
        };
        let start = out.open(field.kind(), name);
        if field.kind() == ElementType::Array {
            let mut length = 0usize;
            for element in fields(children) {
                length += usize::from(self.part_of(&element, &length.to_string(), named, out));
            }
        } else {
            self.document(children, named, out);
        }
        out.close(start);
        true
    }
}

#[derive(Default)]
struct Parser {
    includes: Option<bool>,
    id: Option<bool>,
    named: Tree,
    allowance: path::Allowance,
}

impl Parser {
    fn document(&mut self, projection: &RawDocument, prefix: &str) -> Result<()> {
        for field in fields(projection) {
            let name = field.name();
            let dotted = format!("{prefix}{name}");
            if name.ends_with(".$") {
                return Err(Error::unsupported(format_args!("the positional projection '{dotted}'")));
            }
            if !prefix.is_empty() && name.starts_with('$') && !path::is_reference_field(name) {
                return Err(Error::unsupported(format_args!("the projection operator {name}")));
            }
            let path = path::split_strictly(&dotted)?;
            self.allowance.spend(&path)?;
            match field.value() {
                Value::Document(inner) if inner.is_empty() => {
                    return Err(Error::new(Code(51270), format!("the projection of '{dotted}' is empty")));
                }
                Value::Document(inner) => self.document(inner, &format!("{dotted}."))?,
                flag @ (Value::Boolean(_)
                | Value::Int32(_)
                | Value::Int64(_)
                | Value::Double(_)
                | Value::Decimal128(_)) => self.add(&dotted, path, is_truthy(flag))?,
                _ => return Err(Error::unsupported(format_args!("the computed field '{dotted}' in a projection"))),
            }
        }
        Ok(())
    }

    fn add(&mut self, dotted: &str, path: path::Path, keep: bool) -> Result<()> {
        let collision = |code| Error::new(Code(code), format!("path collision at '{dotted}'"));
        let (mut tree, mut is_new) = (&mut self.named, true);
        for part in path {
            if !is_new && tree.0.is_empty() {
                return Err(collision(31249));
            }
            is_new = !tree.0.contains_key(&part);
            tree = tree.0.entry(part).or_default();
        }
        if !is_new {
            return Err(collision(31250));
        }
        if dotted == "_id" {
            self.id = Some(keep);
        } else if *self.includes.get_or_insert(keep) != keep {
            let (code, verb, kind) =
                if keep { (31253, "include", "exclusion") } else { (31254, "exclude", "inclusion") };
            return Err(Error::new(Code(code), format!("cannot {verb} '{dotted}' in an {kind} projection")));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn fields_keep_their_stored_order() {
        let document = rawdoc! {"_id": 1, "x": 2, "d": [{"k": 1, "v": 2}, 7, [{"k": 9}]]};
        let cases = [
            (rawdoc! {}, document.clone()),
            (rawdoc! {"_id": 1}, rawdoc! {"_id": 1}),
            (rawdoc! {"x": 2.5, "_id": 0}, rawdoc! {"x": 2}),
            (rawdoc! {"d": 0, "_id": 1}, rawdoc! {"_id": 1, "x": 2}),
            (rawdoc! {"d": false, "_id": 0}, rawdoc! {"x": 2}),
            (rawdoc! {"d": {"k": 1}, "x.y": 1}, rawdoc! {"_id": 1, "d": [{"k": 1}, [{"k": 9}]]}),
            (rawdoc! {"d.k": 0, "x.y": 0}, rawdoc! {"_id": 1, "x": 2, "d": [{"v": 2}, 7, [{}]]}),
        ];
        for (projection, expected) in cases {
            assert_eq!(Projection::parse(&projection).unwrap().apply(&document), expected);
        }
    }

    #[test]
    fn bad_projections_get_mongodb_codes() {
        let cases = [
            (rawdoc! {"x": 1, "a": 0}, 31254),
            (rawdoc! {"x": 0, "a": 1}, 31253),
            (rawdoc! {"a": 1, "a.b": 1}, 31249),
            (rawdoc! {"a.b": 1, "a": 1}, 31250),
            (rawdoc! {"$x": 1}, 16410),
            (rawdoc! {"o": {}}, 51270),
            (rawdoc! {"o..p": 1}, 15998),
            (rawdoc! {"a": {"$slice": 1}}, 238),
            (rawdoc! {"a.$": 1}, 238),
            (rawdoc! {"a": "$b"}, 238),
        ];
        for (projection, code) in cases {
            assert_eq!(Projection::parse(&projection).unwrap_err().code, Code(code));
        }
    }
}
