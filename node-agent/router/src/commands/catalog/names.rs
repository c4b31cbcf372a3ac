//! MongoDB's rules for the names of databases and collections.

use ballast_control::catalog::{Catalog, Collection, Namespace, Shard};
use ballast_query::{Code, Error, Result};

use crate::request::Request;

const MAX_DATABASE_BYTES: usize = 63;
const MAX_NAMESPACE_BYTES: usize = 255;

fn invalid(message: String) -> Error {
    Error::new(Code::INVALID_NAMESPACE, message)
}

/// The text of the command's first field.
pub(crate) fn argument<'a>(request: &Request<'a>) -> Result<&'a str> {
    request
        .argument
        .as_str()
        .ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "the command's name must be given a string"))
}

/// The collection that the command's first field names. It may be one that cannot exist.
pub(super) fn subject(request: &Request<'_>) -> Result<Namespace> {
    argument(request)?;
    request.namespace().and_then(well_formed)
}

/// From `<database>.<collection>`.
pub(crate) fn parse(full_name: &str) -> Result<Namespace> {
    let (database, collection) = full_name.split_once('.').unwrap_or((full_name, ""));
    well_formed(Namespace { database: database.to_owned(), collection: collection.to_owned() })
}

fn well_formed(namespace: Namespace) -> Result<Namespace> {
    check_database(&namespace.database)?;
    check_form(&namespace.collection).map(|()| namespace)
}

fn check_form(collection: &str) -> Result<()> {
    match collection.is_empty() || collection.starts_with('.') || collection.contains('\0') {
        true => Err(invalid(format!("the collection name {collection:?} is empty, starts with '.' or has a NUL"))),
        false => Ok(()),
    }
}

pub(super) fn check_database(name: &str) -> Result<()> {
    if (1..=MAX_DATABASE_BYTES).contains(&name.len()) && !name.contains(['/', '\\', '.', ' ', '"', '$', '\0']) {
        return Ok(());
    }
    let rule = format!("1 to {MAX_DATABASE_BYTES} bytes, with no space or NUL and none of / \\ . \" $");
    Err(invalid(format!("{name:?} is no database name, which has {rule}")))
}

pub(super) fn check_collection(name: &str) -> Result<()> {
    check_form(name)?;
    if name.contains('$') { Err(invalid(format!("the collection name {name:?} has a '$'"))) } else { Ok(()) }
}

/// Whether a collection or a view can be made under this name.
pub(crate) fn check_new(catalog: &Catalog, namespace: &Namespace) -> Result<()> {
    let Namespace { database, collection } = namespace;
    check_new_database(catalog, database)?;
    check_collection(collection)?;
    crate::conflicts::check_name_is_free(catalog, namespace)?;
    if database.len() + 1 + collection.len() > MAX_NAMESPACE_BYTES {
        return Err(invalid(format!("the name {namespace} is longer than {MAX_NAMESPACE_BYTES} bytes")));
    }
    match collection.strip_prefix("system.") {
        // Dumps may hold it, and nothing runs what is in it.
        None | Some("js") => Ok(()),
        Some("views" | "profile" | "users") => Err(Error::unsupported(format_args!("the collection {collection}"))),
        Some(_) => Err(invalid(format!("the name {namespace} is reserved, as it starts with 'system.'"))),
    }
}

pub(super) fn check_new_database(catalog: &Catalog, name: &str) -> Result<()> {
    check_database(name)?;
    if matches!(name, "config" | "local") {
        return Err(Error::unsupported(format_args!("a new collection in the database '{name}'")));
    }
    if catalog.collections_in(name).next().is_some() {
        return Ok(());
    }
    let used = catalog.collections().map(|collection| &collection.namespace.database);
    let mut names = used.chain(catalog.databases().map(|database| &database.name));
    match names.find(|other| *other != name && other.eq_ignore_ascii_case(name)) {
        Some(other) => Err(Error::new(
            Code::DATABASE_DIFFER_CASE,
            format!("the database {other} differs from {name} only in case"),
        )),
        None => Ok(()),
    }
}

/// Refuses a view.
pub(crate) fn lookup<'a>(catalog: &'a Catalog, namespace: &Namespace) -> Result<Option<&'a Collection>> {
    match catalog.collection(namespace) {
        Some(view) if view.is_view() => {
            Err(Error::new(Code::COMMAND_NOT_SUPPORTED_ON_VIEW, format!("{namespace} is a view, not a collection")))
        }
        found => Ok(found),
    }
}

/// Refuses a derived collection.
pub(crate) fn check_writable(collection: &Collection) -> Result<()> {
    if collection.source.is_none() {
        return Ok(());
    }
    let message = format!("{} is derived from a topic, so write to that topic instead", collection.namespace);
    Err(Error::new(Code::ILLEGAL_OPERATION, message))
}

pub(crate) fn existing<'a>(catalog: &'a Catalog, namespace: &Namespace) -> Result<&'a Collection> {
    lookup(catalog, namespace)?.ok_or_else(|| not_found(namespace))
}

pub(crate) fn shard<'a>(catalog: &'a Catalog, name: &str) -> Result<&'a Shard> {
    let missing = || Error::new(Code::SHARD_NOT_FOUND, format!("there is no shard named '{name}'"));
    catalog.shards().find(|shard| shard.name == name).ok_or_else(missing)
}

/// Drivers look for these words.
pub(super) fn not_found(namespace: &Namespace) -> Error {
    Error::new(Code::NAMESPACE_NOT_FOUND, format!("ns not found: {namespace}"))
}
