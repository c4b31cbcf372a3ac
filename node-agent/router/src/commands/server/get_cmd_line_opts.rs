//! `getCmdLineOpts`.

use ballast_query::Result;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.finish()?;
    let arguments: RawArrayBuf = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let (_, port) = super::address(request.router);
    Ok(rawdoc! { "argv": arguments, "parsed": { "net": { "port": i32::from(port) } } })
}
