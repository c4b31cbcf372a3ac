//! `listCollections`.

use ballast_control::access::Access;
use ballast_query::index::IndexSpec;
use ballast_query::{Filter, Result, Variables, find};
use bson::raw::cstr;
use bson::rawdoc;

use super::{names, options};
use crate::access::{Need, may_read};
use crate::config;
use crate::outgoing::Outgoing;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<Outgoing> {
    names::check_database(request.database)?;
    let conditions = request.fields.document("filter")?.unwrap_or(options::empty());
    let (filter, batch_size) = (Filter::parse(conditions, &Variables::at_present())?, request.cursor_options()?);
    let name_only = request.fields.flag("nameOnly")?.unwrap_or(false);
    // The list always has just those.
    request.fields.flag("authorizedCollections")?;
    request.read_options()?;
    request.finish()?;
    let catalog = request.router.host.catalog();
    // Tools ask for each collection by name, which must not cost a look at all the others.
    let mut collections: Vec<_> = match find(conditions, "name").and_then(|name| name.value().as_str()) {
        Some(name) => catalog.collection(&request.namespace_of(name)).into_iter().collect(),
        None => catalog.collections_in(request.database).collect(),
    };
    let rights = request.rights(&catalog)?;
    collections.retain(|collection| may_read(rights, &collection.namespace));
    // So that a later batch names nothing that the user has lost by then.
    request.require(|request| match Need::Database(Access::Read, request.database.into()) {
        whole if whole.is_met(rights) => vec![whole],
        _ => collections.iter().map(|it| Need::Collection(Access::Read, it.namespace.clone())).collect(),
    })?;
    collections.sort_unstable_by_key(|collection| &collection.namespace.collection);
    let (id_index, mut entries) = (IndexSpec::id(), Vec::new());
    for table in config::TABLES.into_iter().filter(|_| request.database == config::DATABASE) {
        let mut entry = rawdoc! { "name": table, "type": "collection" };
        if !name_only {
            entry.append(cstr!("options"), options::empty());
            entry.append(cstr!("info"), rawdoc! { "readOnly": true });
        }
        if filter.matches(&entry)? {
            entries.push(entry);
        }
    }
    for collection in collections {
        let kind = if collection.is_view() { "view" } else { "collection" };
        let mut entry = rawdoc! { "name": collection.namespace.collection.as_str(), "type": kind };
        if !name_only {
            entry.append(cstr!("options"), options::of(collection));
            if collection.is_view() {
                entry.append(cstr!("info"), rawdoc! { "readOnly": true });
            } else {
                entry.append(
                    cstr!("info"),
                    rawdoc! { "readOnly": false, "uuid": config::uuid(&catalog, collection.id) },
                );
                entry.append(cstr!("idIndex"), id_index.document());
            }
        }
        if filter.matches(&entry)? {
            entries.push(entry);
        }
    }
    request
        .router
        .open_listing(request.namespace_of("$cmd.listCollections"), request.ticket(), entries, batch_size)
        .await
}
