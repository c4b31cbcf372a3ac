//! Bounds on what a pipeline computes.

use bson::RawDocument;

use super::arguments::ensure;
use crate::{Result, fields};

/// MongoDB's limit on what one stage holds in memory. It also bounds a document between two stages.
pub(super) const MAX_STAGE_BYTES: usize = 100 << 20;
/// MongoDB's limit. Without one, each stage could deepen a document until reading it overflows the stack.
const MAX_DEPTH: usize = 200;
/// A type, an empty name, a length and a terminator.
const MIN_BYTES_PER_LEVEL: usize = 7;

pub(crate) fn check_bytes(bytes: usize) -> Result<()> {
    ensure!(bytes <= MAX_STAGE_BYTES, 10334, "a computed document is larger than {MAX_STAGE_BYTES} bytes");
    Ok(())
}

/// `what` cannot spill to disk, and holds this much.
pub(super) fn check_memory(bytes: usize, code: i32, what: &str) -> Result<()> {
    ensure!(bytes <= MAX_STAGE_BYTES, code, "{what} needs more than {MAX_STAGE_BYTES} bytes of memory");
    Ok(())
}

/// For every document that a stage has made larger or deeper.
pub(super) fn check(document: &RawDocument) -> Result<()> {
    ensure!(fits(document, MAX_DEPTH), 15, "a computed document is more than {MAX_DEPTH} levels deep");
    check_bytes(document.as_bytes().len())
}

fn fits(document: &RawDocument, levels: usize) -> bool {
    document.as_bytes().len() < levels * MIN_BYTES_PER_LEVEL
        || (levels > 0 && fields(document).filter_map(|field| field.children()).all(|inner| fits(inner, levels - 1)))
}

/// Ends a document that a stage has written.
pub(super) fn checked(out: crate::Writer) -> Result<bytes::Bytes> {
    let document = out.finish();
    check(&document)?;
    Ok(super::shared(document))
}
