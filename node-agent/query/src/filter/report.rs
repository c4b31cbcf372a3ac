//! Builds the `errInfo` of a failed validation. Applications read its names and reasons, so they are MongoDB's.

use bson::RawDocumentBuf;
use bson::spec::ElementType;

use crate::{MAX_DOCUMENT_DEPTH, Value, Writer, validate};

/// Each failed rule quotes its value, so a report can be many times larger than its document.
const MAX_REPORT_BYTES: usize = 1 << 20;

pub(super) struct Report {
    out: Writer,
}

impl Report {
    /// None if the report would be too large or too deep for a reply.
    pub(super) fn build(write: impl FnOnce(&mut Report)) -> Option<RawDocumentBuf> {
        let mut report = Report { out: Writer::with_capacity(512) };
        write(&mut report);
        let document = (!report.is_full()).then(|| report.out.finish())?;
        validate(document.as_bytes(), MAX_DOCUMENT_DEPTH).is_ok().then_some(document)
    }

    pub(super) fn value(&mut self, name: &str, value: Value<'_>) {
        if !self.is_full() {
            self.out.value(name, value);
        }
    }

    pub(super) fn text(&mut self, name: &str, text: &str) {
        self.value(name, Value::String(text));
    }

    pub(super) fn values<'a>(&mut self, name: &str, values: impl IntoIterator<Item = Value<'a>>) {
        self.array(name, values, |report, index, value| report.value(index, value));
    }

    pub(super) fn document(&mut self, name: &str, write: impl FnOnce(&mut Report)) {
        let start = self.out.open(ElementType::EmbeddedDocument, name);
        write(self);
        self.out.close(start);
    }

    /// An array with a document for each item.
    pub(super) fn list<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Report, T),
    ) {
        self.array(name, items, |report, index, item| report.document(index, |report| write(report, item)));
    }

    fn array<T>(&mut self, name: &str, items: impl IntoIterator<Item = T>, mut put: impl FnMut(&mut Report, &str, T)) {
        let start = self.out.open(ElementType::Array, name);
        for (index, item) in items.into_iter().enumerate() {
            if self.is_full() {
                break;
            }
            put(self, itoa::Buffer::new().format(index), item);
        }
        self.out.close(start);
    }

    fn is_full(&self) -> bool {
        self.out.position() > MAX_REPORT_BYTES
    }
}
