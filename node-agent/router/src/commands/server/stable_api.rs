//! The Stable API, to whose commands a client can confine itself. None of them is deprecated.

use ballast_query::{Code, Error, Result};

use crate::fields::Fields;

const VERSION_1: &[&str] = &[
    "abortTransaction",
    "aggregate",
    "authenticate",
    "bulkWrite",
    "collMod",
    "commitTransaction",
    "count",
    "create",
    "createIndexes",
    "delete",
    "drop",
    "dropDatabase",
    "dropIndexes",
    "endSessions",
    "explain",
    "find",
    "findAndModify",
    "findandmodify",
    "getMore",
    "hello",
    "insert",
    "killCursors",
    "listCollections",
    "listDatabases",
    "listIndexes",
    "ping",
    "refreshSessions",
    "saslContinue",
    "saslStart",
    "update",
];

pub(crate) fn take_options(name: &str, fields: &mut Fields<'_>) -> Result<()> {
    let (strict, deprecation_errors) = (fields.flag("apiStrict")?, fields.flag("apiDeprecationErrors")?);
    let (code, message) = match fields.string("apiVersion")? {
        None if strict.or(deprecation_errors).is_some() => {
            (Code(4886600), "apiStrict and apiDeprecationErrors need an apiVersion".into())
        }
        Some("1") if strict == Some(true) && !VERSION_1.contains(&name) => {
            (Code::API_STRICT_ERROR, format!("apiStrict is set, and the command {name} is not in API Version 1"))
        }
        None | Some("1") => return Ok(()),
        Some(version) => (Code::API_VERSION_ERROR, format!("apiVersion '{version}' is not supported")),
    };
    Err(Error::new(code, message))
}
