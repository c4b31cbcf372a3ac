//! `<collection>.conflicts` of a collection whose replicas all take writes. Requests for it are planned against that
//! collection, with whose chunks it lies.

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Collection, Namespace, ShardKind};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_query::{Code, Error, Result};

use crate::owners::Owners;

const SUFFIX: &str = ".conflicts";

/// The collection whose conflicts have this name. One that had the name first keeps it.
pub(crate) fn subject<'a>(catalog: &'a Catalog, name: &Namespace) -> Option<&'a Collection> {
    let subject = Namespace { collection: name.collection.strip_suffix(SUFFIX)?.into(), ..name.clone() };
    catalog.collection(&subject).filter(|it| it.kind == ShardKind::AnyReplica && catalog.collection(name).is_none())
}

/// A filter on conflicts says nothing of their collection's shard key.
pub(crate) fn shards(owners: &Owners<'_>) -> Vec<(OwnerId, RangeSet)> {
    owners.of_ranges(&[KeyRange::default()])
}

pub(crate) fn check_name_is_free(catalog: &Catalog, name: &Namespace) -> Result<()> {
    subject(catalog, name).map_or(Ok(()), |subject| Err(refusal(subject)))
}

pub(crate) fn refusal(subject: &Collection) -> Error {
    let name = &subject.namespace;
    let message = format!("{name}{SUFFIX} holds the losing versions of {name}, which can only be read and deleted");
    Error::new(Code::ILLEGAL_OPERATION, message)
}
