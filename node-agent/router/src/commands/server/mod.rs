//! Commands about the server and its sessions.

mod build_info;
mod end_sessions;
pub(crate) mod hello;
mod ping;

use ballast_query::{Code, Error};
use bson::RawDocumentBuf;

use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "buildInfo" | "buildinfo" => build_info::run(&request)?,
        "endSessions" => end_sessions::run(&request)?,
        "ping" => ping::run(&request)?,
        _ => return Err(Error::new(Code::COMMAND_NOT_FOUND, format!("no such command: '{name}'")).into()),
    })
}
