//! `buildInfo`. Tools choose their behaviour by `version`, so it is that of the MongoDB whose protocol is spoken.

use ballast_query::{MAX_DOCUMENT_BYTES, Result};
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) const VERSION: &str = "8.0.0";

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish()?;
    Ok(rawdoc! {
        "version": VERSION,
        "versionArray": [8, 0, 0, 0],
        "ballastVersion": env!("CARGO_PKG_VERSION"),
        "modules": [],
        "bits": usize::BITS as i32,
        "debug": cfg!(debug_assertions),
        "maxBsonObjectSize": MAX_DOCUMENT_BYTES as i32,
    })
}
