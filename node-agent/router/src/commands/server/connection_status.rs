//! `connectionStatus`. There are no logins, so no connection has a user.

use ballast_query::Result;
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let mut info = rawdoc! { "authenticatedUsers": [], "authenticatedUserRoles": [] };
    if request.fields.flag("showPrivileges")? == Some(true) {
        info.append(cstr!("authenticatedUserPrivileges"), RawArrayBuf::new());
    }
    request.finish().map(|()| rawdoc! { "authInfo": info })
}
