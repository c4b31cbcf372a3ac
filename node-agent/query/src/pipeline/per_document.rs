//! A pipeline that makes at most one document of each, and always the same one.

use std::borrow::Cow;

use bson::RawDocument;

use super::Pipeline;
use super::arguments::fail;
use super::stage::Stage;
use crate::{Code, Result, Value, Variables, Writer, fields};

const STAGES: [&str; 8] =
    ["$match", "$project", "$addFields", "$set", "$unset", "$replaceRoot", "$replaceWith", "$redact"];

#[derive(Clone, Debug)]
pub struct PerDocument(Vec<Stage>);

impl PerDocument {
    pub fn parse(array: &RawDocument) -> Result<Self> {
        let mut names = fields(array).filter_map(|stage| stage.document()).flat_map(fields).map(|it| it.name());
        if let Some(name) = names.find(|name| !STAGES.contains(name)) {
            fail!(Code::INVALID_OPTIONS.0, "the stage {name} is not allowed, only {}", STAGES.join(", "));
        }
        if let Some(name) = source_of_chance(array) {
            fail!(Code::INVALID_OPTIONS.0, "{name} is not allowed, since a second run would give other documents");
        }
        Ok(Self(Pipeline::parse(array, &Variables::default())?.stages))
    }

    /// `None` if a stage drops the document.
    pub fn apply<'a>(&self, document: &'a RawDocument) -> Result<Option<Cow<'a, RawDocument>>> {
        let mut current = Cow::Borrowed(document);
        for stage in &self.0 {
            match stage {
                Stage::Match(filter) if filter.parsed.matches(&current)? => {}
                Stage::Transform(transform) => {
                    let mut buffer = Writer::with_capacity(current.as_bytes().len() + 64);
                    let Some(next) = transform.apply_in(&current, &mut buffer)? else { return Ok(None) };
                    current = Cow::Owned(next.to_owned());
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(current))
    }
}

fn source_of_chance(spec: &RawDocument) -> Option<&str> {
    fields(spec).find_map(|field| match (field.name(), field.value()) {
        (name @ ("$rand" | "$sampleRate"), _) => Some(name),
        ("$literal", _) => None,
        (_, Value::String(text)) if text.split('.').next() == Some("$$NOW") => Some("$$NOW"),
        _ => source_of_chance(field.children()?),
    })
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

    fn parse(stage: RawDocumentBuf) -> Result<PerDocument> {
        PerDocument::parse(&rawdoc! { "0": { "$match": { "a": { "$gt": 0 } } }, "1": stage })
    }

    #[test]
    fn each_document_gives_one_or_none() {
        let pipeline =
            parse(rawdoc! { "$set": { "b": { "$divide": [6, "$c"] }, "d": { "$literal": "$$NOW" } } }).unwrap();
        let apply = |document: RawDocumentBuf| pipeline.apply(&document).map(|made| made.map(Cow::into_owned));
        assert_eq!(apply(rawdoc! { "a": 1, "c": 4 }), Ok(Some(rawdoc! { "a": 1, "c": 4, "b": 1.5, "d": "$$NOW" })));
        assert_eq!(apply(rawdoc! { "a": 0, "c": 0 }), Ok(None));
        assert!(apply(rawdoc! { "a": 1, "c": 0 }).is_err());
    }

    #[test]
    fn what_spans_documents_or_depends_on_chance_is_refused_by_name() {
        for (stage, name) in [
            (rawdoc! { "$group": { "_id": "$a" } }, "$group"),
            (rawdoc! { "$unwind": "$a" }, "$unwind"),
            (rawdoc! { "$out": "other" }, "$out"),
            (rawdoc! { "$match": { "$sampleRate": 0.5 } }, "$sampleRate"),
            (rawdoc! { "$set": { "a": { "$add": [1, { "$rand": {} }] } } }, "$rand"),
            (rawdoc! { "$match": { "$expr": { "$lt": ["$a", "$$NOW"] } } }, "$$NOW"),
            (rawdoc! { "$set": { "a": "$$CLUSTER_TIME" } }, "$$CLUSTER_TIME"),
        ] {
            assert!(parse(stage).unwrap_err().message.contains(name), "{name}");
        }
    }
}
