//! `listIndexes`. Like MongoDB's, it includes those that are being built.

use ballast_query::index::IndexSpec;
use ballast_query::{Result, document};

use super::names;
use crate::outgoing::Outgoing;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<Outgoing> {
    let (namespace, batch_size) = (names::subject(&request)?, request.cursor_options()?);
    request.fields.unset(&["includeBuildUUIDs", "includeIndexBuildInfo"])?;
    request.read_options()?;
    request.finish()?;
    let mut specs = vec![IndexSpec::id().document().to_owned()];
    for index in &names::existing(&request.router.host.catalog(), &namespace)?.indexes {
        specs.push(document(&index.spec)?.to_owned());
    }
    request.router.open_listing(namespace, request.ticket(), specs, batch_size).await
}
