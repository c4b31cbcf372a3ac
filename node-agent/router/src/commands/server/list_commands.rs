//! `listCommands`. It tells of each command only whether it needs a login.

use ballast_query::{Result, Value, Writer};
use bson::{RawDocumentBuf, rawdoc};

use crate::access::Rule;
use crate::commands::Command;
use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish()?;
    let mut commands = Writer::with_capacity(4096);
    for command in Command::ALL.iter().filter(|command| **command != Command::Other) {
        commands.value(command.name(), Value::Document(&rawdoc! { "requiresAuth": command.rule() != Rule::Open }));
    }
    Ok(rawdoc! { "commands": commands.finish() })
}
