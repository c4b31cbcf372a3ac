//! Commands about the server and its sessions.

mod build_info;
pub(crate) mod clients;
mod connection_status;
mod get_cmd_line_opts;
mod get_default_rw_concern;
mod get_log;
mod get_parameter;
pub(crate) mod hello;
mod host_info;
mod is_db_grid;
mod ping;
mod refused;
mod server_status;
mod sessions;
pub(super) mod stable_api;
mod whats_my_uri;

use bson::RawDocumentBuf;

use crate::Router;
use crate::reply::Refusal;
use crate::request::Request;

pub(super) async fn dispatch(name: &str, request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    Ok(match name {
        "buildInfo" | "buildinfo" => build_info::run(&request),
        "connectionStatus" => connection_status::run(request),
        "endSessions" | "refreshSessions" => sessions::refresh_or_end(name, &request),
        "getCmdLineOpts" => get_cmd_line_opts::run(&request),
        "getDefaultRWConcern" => get_default_rw_concern::run(request),
        "getLog" => get_log::run(&request),
        "getParameter" => get_parameter::run(request),
        "hostInfo" => host_info::run(&request),
        "isdbgrid" => is_db_grid::run(&request),
        // Nobody is logged in, so there is nothing to end.
        "ping" | "logout" => ping::run(&request),
        "serverStatus" => server_status::run(request),
        "startSession" => sessions::start(&request),
        "whatsmyuri" => whats_my_uri::run(&request),
        _ => Err(refused::error(name)),
    }?)
}

/// The host and port by which clients know this agent.
fn address(router: &Router) -> (String, u16) {
    let catalog = router.host.catalog();
    catalog.node(router.host.node()).map(|node| (node.client_host.clone(), node.mongo_port)).unwrap_or_default()
}
