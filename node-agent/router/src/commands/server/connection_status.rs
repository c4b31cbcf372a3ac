//! `connectionStatus`. Grants are shown as privileges, by which tools such as Compass decide what to offer.

use ballast_control::access::{Access, Grant, Scope};
use ballast_query::Result;
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};

use crate::request::Request;

/// What each level of access adds.
type Actions = [(Access, &'static [&'static str]); 3];

const ON_COLLECTIONS: Actions = [
    (Access::Read, &["collStats", "dbStats", "find", "indexStats", "killCursors", "listCollections", "listIndexes"]),
    (Access::Write, &["createCollection", "createIndex", "dropCollection", "dropIndex", "insert", "remove", "update"]),
    (Access::Admin, &["bypassDocumentValidation", "collMod", "enableSharding", "moveChunk", "splitChunk"]),
];
const ON_CLUSTER: Actions = [
    (Access::Read, &["getCmdLineOpts", "getLog", "getParameter", "hostInfo", "listShards", "serverStatus"]),
    (Access::Write, &[]),
    (Access::Admin, &["killAnyCursor"]),
];

pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let catalog = request.router.host.catalog();
    let user = request.client.principal.name().zip(request.rights(&catalog).ok());
    let users: RawArrayBuf = user.iter().map(|(name, _)| rawdoc! { "user": *name, "db": "admin" }).collect();
    let mut info = rawdoc! { "authenticatedUsers": users, "authenticatedUserRoles": [] };
    if request.fields.flag("showPrivileges")? == Some(true) {
        let all = [Scope::collections("*"), Scope::Cluster].map(|scope| Grant { scope, access: Access::Admin });
        let grants = user.map_or(&[][..], |(_, rights)| rights.grants().unwrap_or(&all));
        info.append(cstr!("authenticatedUserPrivileges"), grants.iter().filter_map(privilege).collect::<RawArrayBuf>());
    }
    request.finish().map(|()| rawdoc! { "authInfo": info })
}

/// `None` for Kafka's grants, and for a pattern that MongoDB cannot express.
fn privilege(grant: &Grant) -> Option<RawDocumentBuf> {
    let (resource, ladder) = match &grant.scope {
        Scope::Collections(databases, collections) => {
            (rawdoc! { "db": name_or_any(databases)?, "collection": name_or_any(collections)? }, ON_COLLECTIONS)
        }
        Scope::Cluster => (rawdoc! { "cluster": true }, ON_CLUSTER),
        Scope::Topics(_) | Scope::Groups(_) | Scope::TransactionalIds(_) => return None,
    };
    let actions = ladder.into_iter().filter(|(access, _)| *access <= grant.access).flat_map(|(_, actions)| actions);
    Some(rawdoc! { "resource": resource, "actions": actions.copied().collect::<RawArrayBuf>() })
}

fn name_or_any(pattern: &str) -> Option<&str> {
    if pattern == "*" { Some("") } else { Some(pattern).filter(|name| !name.contains('*')) }
}
