//! Commands about the server and its sessions.

pub(super) mod build_info;
pub(crate) mod clients;
pub(super) mod connection_status;
pub(super) mod get_cmd_line_opts;
pub(super) mod get_default_rw_concern;
pub(super) mod get_log;
pub(super) mod get_parameter;
pub(crate) mod hello;
pub(super) mod host_info;
pub(super) mod is_db_grid;
pub(super) mod list_commands;
pub(super) mod login;
pub(super) mod ping;
pub(super) mod refused;
pub(super) mod server_status;
pub(super) mod sessions;
pub(super) mod stable_api;
pub(super) mod whats_my_uri;

use crate::Router;

/// The host and port by which clients know this agent.
fn address(router: &Router) -> (String, u16) {
    let catalog = router.host.catalog();
    catalog.node(router.host.node()).map(|node| (node.client_host.clone(), node.mongo_port)).unwrap_or_default()
}
