//! The answer to every command that Ballast has not.

use ballast_query::{Code, Error};
use bson::rawdoc;

pub(super) fn error(name: &str) -> Error {
    let feature = match name {
        "commitTransaction" | "abortTransaction" => "a multi-document transaction",
        "mapReduce" | "mapreduce" | "eval" | "$eval" => "server-side JavaScript",
        "authenticate" | "saslStart" | "saslContinue" => "logging in",
        "createUser"
        | "updateUser"
        | "dropUser"
        | "usersInfo"
        | "grantRolesToUser"
        | "revokeRolesFromUser"
        | "createRole"
        | "updateRole"
        | "dropRole"
        | "rolesInfo" => "managing users and roles",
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
    Error::unsupported(format_args!("{feature} ({name})"))
}
