//! A collection's `validator`.

use bson::{RawDocument, RawDocumentBuf};

use super::Node;
use super::clauses::explain;
use super::parse::{Parser, Place};
use super::report::Report;
use crate::{Code, Error, Result, Value, Variables, Writer, find};

#[derive(Clone, Debug)]
pub struct Validator {
    source: RawDocumentBuf,
    /// None if the validator may read the time, which parsing fixes. It is then parsed for each document.
    root: Option<Node>,
}

impl Validator {
    pub fn parse(validator: &RawDocument) -> Result<Validator> {
        let root = parse(validator)?;
        let mentions = |name: &[u8]| validator.as_bytes().windows(name.len()).any(|window| window == name);
        let reads_the_time = mentions(b"$$NOW") || mentions(b"$$CLUSTER_TIME");
        Ok(Validator { source: validator.to_owned(), root: (!reads_the_time).then_some(root) })
    }

    /// Fails with `DocumentValidationFailure`, whose details hold `errInfo`.
    pub fn check(&self, document: &RawDocument) -> Result<()> {
        let verdict = match &self.root {
            Some(root) => root.matches(Value::Document(document)),
            None => parse(&self.source)?.matches(Value::Document(document)),
        };
        if verdict == Ok(true) {
            return Ok(());
        }
        let mut info = Writer::with_capacity(512);
        find(document, "_id").into_iter().for_each(|id| info.value("failingDocumentId", id.value()));
        let details = Report::build(|report| explain(&self.source, document, report));
        let details = details.unwrap_or_else(|| bson::rawdoc! { "note": "the details are too large to report" });
        info.value("details", Value::Document(&details));
        let failure = Error::new(Code::DOCUMENT_VALIDATION_FAILURE, "Document failed validation");
        Err(failure.with_details(bson::rawdoc! { "errInfo": info.finish() }))
    }
}

pub(super) fn parse(filter: &RawDocument) -> Result<Node> {
    Parser::new(&Variables::at_present(), Place::Validator).filter(filter)
}
