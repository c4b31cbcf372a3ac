//! `getLog`, for the warnings that mongosh shows when it connects. The log itself goes to standard error only.

use ballast_query::{Code, Error, Result};
use bson::{RawDocumentBuf, rawdoc};

use crate::request::Request;

const WARNING: &str = "This cluster has no access control: whoever reaches this port can read and change all data";

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    request.finish()?;
    match request.argument.as_str() {
        Some("*") => Ok(rawdoc! { "names": ["startupWarnings"] }),
        Some("startupWarnings") if request.router.gate.needs_login => Ok(rawdoc! { "totalLinesWritten": 0, "log": [] }),
        Some("startupWarnings") => {
            let time = request.router.clients.since.try_to_rfc3339_string().unwrap_or_default();
            let line =
                format!(r#"{{"t":{{"$date":"{time}"}},"s":"W","c":"CONTROL","id":0,"ctx":"main","msg":"{WARNING}"}}"#);
            Ok(rawdoc! { "totalLinesWritten": 1, "log": [line] })
        }
        Some(name) => Err(Error::new(Code::OPERATION_FAILED, format!("the log '{name}' is not supported"))),
        None => Err(Error::new(Code::TYPE_MISMATCH, "getLog takes the name of a log")),
    }
}
