//! `shardCollection`. A collection that exists gets the key once its shard has checked it.

use std::slice;

use ballast_control::catalog::{Catalog, Collection, Index, KeyField, Namespace, shard_key};
use ballast_control::messages::{Blueprint, Change, Revision};
use ballast_query::index::{IndexSpec, default_name};
use ballast_query::{Code, Error, Field, Result, Value, compare, fields};
use bson::{RawDocument, RawDocumentBuf, rawdoc};

use super::create::creation;
use super::options::{first_set, invalid};
use super::{create_indexes, names, operator};
use crate::Router;
use crate::fields::Fields;
use crate::request::Request;

const MAX_FIELDS: usize = 32;
const TOO_MANY_FIELDS: Code = Code(13103);

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    request.require_admin()?;
    let (namespace, fields) = (names::parse(names::argument(&request)?)?, &mut request.fields);
    let pattern = fields.required("key", Fields::document)?;
    let shard_key = parse_key(pattern)?;
    let is_unique = fields.flag("unique")?.unwrap_or(false);
    fields.simple_collation().map_err(|error| Error { code: Code::BAD_VALUE, ..error })?;
    fields.unset(&["presplitHashedZones"])?;
    // MongoDB no longer reads it either: each shard gets one chunk.
    fields.count("numInitialChunks")?;
    if first_set(fields, &["timeseries"]).is_some() {
        return Err(Error::unsupported("a time-series collection (timeseries)"));
    }
    operator::finish(&mut request)?;
    if matches!(namespace.database.as_str(), "admin" | "config") || namespace.collection.starts_with("system.") {
        return Err(Error::new(Code::ILLEGAL_OPERATION, format!("{namespace} cannot be sharded")));
    }
    if is_unique && shard_key.iter().any(|field| field.hashed) {
        return Err(invalid("a hashed shard key cannot be unique"));
    }
    let reply = rawdoc! { "collectionsharded": namespace.to_string() };
    shard(request.router, namespace, pattern, is_unique).await.map(|()| reply)
}

pub(super) async fn shard(router: &Router, namespace: Namespace, pattern: &RawDocument, is_unique: bool) -> Result<()> {
    let shard_key = parse_key(pattern)?;
    let index = match shard_key::is_id(&shard_key) {
        true => IndexSpec::id(),
        false => IndexSpec::parse(
            &rawdoc! { "key": pattern.to_owned(), "name": default_name(pattern), "unique": is_unique },
        )?,
    };
    Order { namespace, shard_key, is_unique, index }.carry_out(router).await
}

fn parse_key(pattern: &RawDocument) -> Result<Vec<KeyField>> {
    let bad = |problem: &str| Error::new(Code::BAD_VALUE, format!("a shard key {problem}"));
    let field = |field: Field<'_>| {
        let (path, hashed) = (field.name().to_owned(), field.value() == Value::String("hashed"));
        let is_reference = |part| matches!(part, "$id" | "$ref" | "$db") && !path.starts_with('$');
        if path.split('.').any(|part| part.is_empty() || (part.starts_with('$') && !is_reference(part))) {
            return Err(bad(&format!("cannot have the field '{path}': a part is empty or starts with '$'")));
        }
        let is_ranged = compare(field.value(), Value::Int32(1)).is_eq();
        if hashed || is_ranged { Ok(KeyField { path, hashed }) } else { Err(bad("takes 1 or 'hashed' for each field")) }
    };
    let key: Vec<_> = fields(pattern).take(MAX_FIELDS + 1).map(field).collect::<Result<_>>()?;
    if key.is_empty() || key.iter().filter(|field| field.hashed).count() > 1 {
        return Err(bad("needs at least one field, and has at most one that is hashed"));
    }
    if key.len() > MAX_FIELDS {
        return Err(Error::new(TOO_MANY_FIELDS, format!("a shard key has at most {MAX_FIELDS} fields")));
    }
    match shard_key::overlap(&key) {
        Some((outer, inner)) => Err(bad(&format!("with both '{outer}' and '{inner}' is not supported"))),
        None => Ok(key),
    }
}

struct Order {
    namespace: Namespace,
    shard_key: Vec<KeyField>,
    is_unique: bool,
    /// For a collection that has none on the key.
    index: IndexSpec,
}

enum Step {
    Done,
    AwaitVerdict(Collection),
    /// For an index that the key needs, and that is missing or not yet built.
    AwaitIndex(Collection),
    AddIndex(Collection),
}

impl Order {
    async fn carry_out(&self, router: &Router) -> Result<()> {
        let mut has_added = false;
        loop {
            match router.propose(|catalog| self.plan(catalog)).await? {
                (Step::Done, _) => return Ok(()),
                (Step::AwaitVerdict(seen), own) => {
                    let proposed = own.as_ref().unwrap_or(&seen);
                    let now = router.await_reports(proposed, |now| now.sharding != proposed.sharding).await;
                    router.await_agents().await;
                    if let Some(refusal) = own.zip(now).and_then(|(own, now)| operator::refusal(&now, own.version)) {
                        return Err(refusal);
                    }
                }
                (Step::AwaitIndex(seen), _) => {
                    drop(router.await_reports(&seen, |now| now.indexes != seen.indexes).await)
                }
                (Step::AddIndex(seen), _) => {
                    if has_added || router.sizes(&seen).await?.iter().any(|(_, sizes)| sizes.documents > 0) {
                        return Err(invalid(
                            "first create an index that starts with the shard key, and is not sparse, partial or hidden",
                        ));
                    }
                    router.create_indexes(&self.namespace, slice::from_ref(&self.index)).await.map_err(|error| {
                        match error.code {
                            Code::INDEX_OPTIONS_CONFLICT => invalid(error.message),
                            _ => error,
                        }
                    })?;
                    has_added = true;
                }
            }
        }
    }

    fn plan(&self, catalog: &Catalog) -> Result<(Step, Option<Change>)> {
        let (shard_key, is_unique) = (self.shard_key.clone(), self.is_unique);
        let Some(current) = names::lookup(catalog, &self.namespace)? else {
            let indexes = create_indexes::missing(None, slice::from_ref(&self.index))?;
            let blueprint = Blueprint { indexes, shard_key, is_key_unique: is_unique, ..Blueprint::default() };
            return Ok((Step::Done, Some(creation(catalog, &self.namespace, blueprint)?)));
        };
        if current.sharding.is_some() {
            return Ok((Step::AwaitVerdict(current.clone()), None));
        }
        if !current.shard_key.is_empty() {
            let message = format!(
                "{} is already sharded with another key or 'unique'; resharding is not supported",
                self.namespace
            );
            let is_same = current.shard_key == shard_key && current.is_key_unique == is_unique;
            return if is_same { Ok((Step::Done, None)) } else { Err(Error::new(Code::ALREADY_INITIALIZED, message)) };
        }
        if let Some(unique) = current.indexes.iter().find(|index| index.forbids(&shard_key)) {
            return Err(invalid(format!("the unique index {} does not start with the shard key", unique.name)));
        }
        if !shard_key::is_id(&shard_key) {
            match self.supporting_index(current)? {
                None => return Ok((Step::AddIndex(current.clone()), None)),
                Some(index) if !index.unbuilt.is_empty() => return Ok((Step::AwaitIndex(current.clone()), None)),
                Some(_) => {}
            }
        }
        let proposal = operator::revise(current, Revision::Shard { shard_key, is_unique });
        Ok((Step::AwaitVerdict(current.clone()), Some(proposal)))
    }

    /// A unique key needs a unique index on exactly its fields.
    fn supporting_index<'a>(&self, collection: &'a Collection) -> Result<Option<&'a Index>> {
        let mut supporting = collection.indexes.iter().filter(|index| index.supports(&self.shard_key));
        if !self.is_unique {
            return Ok(supporting.next());
        }
        let is_exact = |index: &&Index| index.pattern().is_some_and(|it| fields(it).count() == self.shard_key.len());
        match supporting.filter(is_exact).max_by_key(|index| index.has_flag("unique")) {
            Some(index) if !index.has_flag("unique") => {
                Err(invalid(format!("the shard key's index {} is not unique", index.name)))
            }
            found => Ok(found),
        }
    }
}
