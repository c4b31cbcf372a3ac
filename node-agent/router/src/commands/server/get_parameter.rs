//! `getParameter`, for those of MongoDB's parameters that mean something here. None can be set.

use ballast_query::{Code, Error, Result};
use ballast_shard::SESSION_MINUTES;
use bson::raw::cstr;
use bson::{RawDocumentBuf, rawbson};

use crate::access::MECHANISM;
use crate::fields::Fields;
use crate::request::Request;

/// As in MongoDB, a name that is not known is left out of the reply.
pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let (mut all, mut details) = (request.argument.as_str() == Some("*"), false);
    if let Some(options) = request.argument.as_document() {
        let mut options = Fields::new("getParameter", options)?;
        (all, details) = (options.flag("allParameters")? == Some(true), options.flag("showDetails")? == Some(true));
        options.finish()?;
    }
    let parameters = [
        (cstr!("authenticationMechanisms"), rawbson!([MECHANISM.name()])),
        (cstr!("featureCompatibilityVersion"), rawbson!({ "version": "8.0" })),
        (cstr!("localLogicalSessionTimeoutMinutes"), rawbson!(SESSION_MINUTES as i32)),
    ];
    let mut reply = RawDocumentBuf::new();
    for (name, value) in parameters {
        if all || request.fields.value(name.as_str()).is_some() {
            let shown = match details {
                true => rawbson!({ "value": value, "settableAtRuntime": false, "settableAtStartup": false }),
                false => value,
            };
            reply.append(name, shown);
        }
    }
    if reply.is_empty() { Err(Error::new(Code::INVALID_OPTIONS, "no option found to get")) } else { Ok(reply) }
}
