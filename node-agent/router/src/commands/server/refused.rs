//! The answer to every command that Ballast has not.

use ballast_query::{Code, Error};
use bson::rawdoc;

use crate::request::Request;

pub(crate) fn error(name: &str, request: &Request<'_>) -> Error {
    let unsupported = |feature| Error::unsupported(format_args!("{feature} ({name})"));
    if let Some(feature) = administration(name) {
        return request.require_admin().err().unwrap_or_else(|| unsupported(feature));
    }
    let feature = match name {
        "convertToCapped" | "cloneCollectionAsCapped" => "a capped collection",
        "validate" => "checking a collection's indexes against its documents",
        "commitTransaction" | "abortTransaction" => "a multi-document transaction",
        "mapReduce" | "mapreduce" | "eval" | "$eval" => "server-side JavaScript",
        "createUser"
        | "updateUser"
        | "dropUser"
        | "usersInfo"
        | "grantRolesToUser"
        | "revokeRolesFromUser"
        | "createRole"
        | "updateRole"
        | "dropRole"
        | "rolesInfo"
        | "dropAllUsersFromDatabase"
        | "dropAllRolesFromDatabase"
        | "grantRolesToRole"
        | "revokeRolesFromRole"
        | "grantPrivilegesToRole"
        | "revokePrivilegesFromRole" => {
            let message = format!("{name} is not supported: users and their grants are StorageUser resources");
            return Error::new(Code::NOT_IMPLEMENTED, message);
        }
        "createSearchIndexes" | "updateSearchIndex" | "dropSearchIndex" | "listSearchIndexes" => "text search",
        "geoNear" | "geoSearch" => "geo search",
        "reshardCollection" | "unshardCollection" => "resharding",
        "refineCollectionShardKey" => "refining a shard key",
        "currentOp" | "killOp" | "killSessions" | "killAllSessions" | "killAllSessionsByPattern" => {
            "listing or ending running operations"
        }
        // Monitors tell a mongos from a broken replica set by `info`.
        "replSetGetStatus" => {
            return Error::unsupported("replSetGetStatus through mongos").with_details(rawdoc! { "info": "mongos" });
        }
        // Tools probe for commands, and fall back on this code.
        _ => return Error::new(Code::COMMAND_NOT_FOUND, format!("no such command: '{name}' is not supported")),
    };
    unsupported(feature)
}

/// The features whose commands MongoDB takes only on the database `admin`.
fn administration(name: &str) -> Option<&'static str> {
    Some(match name {
        "movePrimary" => "changing a database's primary shard",
        "setAllowMigrations" => "forbidding the moves of a collection",
        "addShard" | "removeShard" => "changing shards without the StorageCluster resource",
        _ => return None,
    })
}
