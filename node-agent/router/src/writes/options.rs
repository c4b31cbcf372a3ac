//! The options that all write commands have.

use ballast_query::{Code, Error, Result};
use ballast_shard::Retry;
use tokio::time::Instant;

use crate::concern::WriteConcern;
use crate::fields::Fields;
use crate::request::Request;

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) retry: Option<Retry>,
    pub(crate) concern: WriteConcern,
    /// Why the concern cannot be met. As in MongoDB, the write happens all the same.
    pub(crate) unmet_concern: Option<Error>,
    pub(crate) ordered: bool,
    pub(crate) bypass_validation: bool,
    pub(crate) fills_timestamps: bool,
    pub(crate) deadline: Option<Instant>,
}

impl Options {
    /// Also refuses any option that is left.
    pub(crate) fn take(request: &mut Request<'_>, ordered: bool) -> Result<Self> {
        let (concern, unmet_concern) = match WriteConcern::parse(request.fields.document("writeConcern")?) {
            Err(error) if error.code == Code::UNKNOWN_REPL_WRITE_CONCERN => (WriteConcern::default(), Some(error)),
            concern => (concern?, None),
        };
        if let Some(concern) = request.fields.document("readConcern")?
            && Fields::new("readConcern", concern)?.string("level")?.is_some_and(|level| level != "local")
        {
            return Err(Error::new(Code::INVALID_OPTIONS, "the only readConcern level that a write takes is 'local'"));
        }
        let options = Self {
            retry: request.retry()?,
            concern,
            unmet_concern,
            ordered,
            bypass_validation: request.fields.flag("bypassDocumentValidation")?.unwrap_or(false),
            fills_timestamps: !request.fields.flag("bypassEmptyTsReplacement")?.unwrap_or(false),
            deadline: request.deadline,
        };
        request.finish().map(|()| options)
    }
}
