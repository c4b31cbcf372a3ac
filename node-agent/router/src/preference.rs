//! `$readPreference`, and the read that follows one.

use std::time::Duration;

use ballast_control::OwnerId;
use ballast_control::catalog::{Catalog, Shard, ShardKind};
use ballast_query::{Code, Error, Result, fields};
use ballast_shard::{Failure, Mode, Page, Preference, Read, Server, TagSet};
use bson::RawDocument;

use crate::Router;
use crate::failover::Answer;
use crate::fields::Fields;

/// MongoDB's.
const MIN_STALENESS_SECONDS: i64 = 90;
/// Tags travel with every step of a read.
const MAX_TAG_BYTES: usize = 16 << 10;

/// `None` for `primary`.
pub(crate) fn parse(preference: &RawDocument) -> Result<Option<Preference>> {
    let mut fields = Fields::new("$readPreference", preference)?;
    let mode = match fields.required("mode", Fields::string)? {
        "primary" => None,
        "primaryPreferred" => Some(Mode::PrimaryPreferred),
        "secondary" => Some(Mode::Secondary),
        "secondaryPreferred" => Some(Mode::SecondaryPreferred),
        "nearest" => Some(Mode::Nearest),
        mode => return Err(Error::new(Code::BAD_VALUE, format!("there is no $readPreference mode '{mode}'"))),
    };
    let tags = fields.array("tags")?.map(tag_sets).transpose()?.unwrap_or_default();
    let max_staleness = match fields.integer("maxStalenessSeconds")? {
        None | Some(0) => None,
        Some(1..MIN_STALENESS_SECONDS) => {
            let message = format!("maxStalenessSeconds cannot be less than {MIN_STALENESS_SECONDS}");
            return Err(Error::new(Code::MAX_STALENESS_OUT_OF_RANGE, message));
        }
        Some(..0 | i64::MAX) => {
            return Err(Error::new(Code::BAD_VALUE, "maxStalenessSeconds is negative or too large"));
        }
        Some(seconds) => Some(Duration::from_secs(seconds as u64)),
    };
    fields.finish()?;
    if mode.is_none() && (max_staleness.is_some() || tags.iter().any(|set| !set.is_empty())) {
        return Err(Error::new(Code::BAD_VALUE, "the mode 'primary' takes neither tags nor maxStalenessSeconds"));
    }
    Ok(mode.map(|mode| Preference { mode, tags, max_staleness }))
}

fn tag_sets(sets: &RawDocument) -> Result<Vec<TagSet>> {
    if sets.as_bytes().len() > MAX_TAG_BYTES {
        return Err(Error::new(
            Code::BAD_VALUE,
            format!("$readPreference.tags may take at most {MAX_TAG_BYTES} bytes"),
        ));
    }
    let tag_set = |set: &RawDocument| -> Option<TagSet> {
        fields(set).map(|tag| Some((tag.name().to_owned(), tag.value().as_str()?.to_owned()))).collect()
    };
    let sets: Option<_> = fields(sets).map(|set| tag_set(set.value().as_document()?)).collect();
    sets.ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "$readPreference.tags must hold documents of strings"))
}

impl Router {
    pub(crate) async fn read_preferring(
        &self,
        shard: OwnerId,
        read: &Read,
        preference: &Preference,
    ) -> Result<Answer<Page>> {
        let unmet = |cause: &str| {
            let name = self.describe_shard(shard).0;
            let message = format!("no replica of the shard {name} {cause}: {preference:?}");
            Error::new(Code::FAILED_TO_SATISFY_READ_PREFERENCE, message)
        };
        let catalog = self.host.catalog();
        if is_hopeless(&catalog, shard, preference) {
            return Err(unmet("matches the read preference"));
        }
        let planned_for = (read.collection, read.version);
        let answer = match catalog.shard(shard).map(|shard| shard.kind) {
            Some(ShardKind::Leader) => {
                self.reach(shard, planned_for, true, || self.try_servers(shard, read, preference)).await
            }
            _ => self.reach(shard, planned_for, true, || self.shards.read(&self.host, shard, read)).await,
        };
        answer.map_err(|error| match error.code {
            Code::HOST_UNREACHABLE => unmet("that matches the read preference can serve this read"),
            _ => error,
        })
    }

    async fn try_servers(&self, shard: OwnerId, read: &Read, preference: &Preference) -> Result<Page, Failure> {
        let (host, group) = (&self.host, Shard::group(shard));
        let servers = {
            let catalog = host.catalog();
            let (me, placed) = catalog.node(host.node()).zip(catalog.group(group)).ok_or(Failure::Unavailable)?;
            // During a move, the old replicas serve until the new ones are whole.
            let leaving = placed.moved_from.iter().filter(|node| !placed.replicas.contains(node));
            let replicas = placed.replicas.iter().chain(leaving).filter_map(|&node| catalog.node(node));
            preference.servers(me, replicas, host.leader(group).map(|leader| leader.node))
        };
        let mut refusal = Failure::Unavailable;
        for server in servers {
            let (node, answer) = match server {
                Server::Leader(node) => (node, self.shards.read(host, shard, read).await),
                Server::Replica(node) => (node, self.shards.read_follower(host, shard, node, read).await),
            };
            match answer {
                Ok(mut page) => {
                    page.report.iter_mut().for_each(|report| report.node = Some(node));
                    return Ok(page);
                }
                Err(Failure::Unavailable | Failure::Unknown | Failure::Overloaded | Failure::Full(_)) => {}
                // A replica that lags may not have heard that the build is over.
                Err(Failure::Rebuilding) => refusal = Failure::Rebuilding,
                Err(failure) => return Err(failure),
            }
        }
        Err(refusal)
    }
}

/// Whether no change of leader could give the read a server, so that waiting is of no use.
fn is_hopeless(catalog: &Catalog, shard: OwnerId, preference: &Preference) -> bool {
    let Some(shard) = catalog.shard(shard) else { return false };
    let groups = || shard.groups().filter_map(|id| catalog.group(id));
    let placed = || groups().flat_map(|group| group.replicas.iter().chain(&group.moved_from));
    let nodes = || placed().filter_map(|&node| catalog.node(node));
    let is_unmatched = || nodes().next().is_some_and(|any| preference.rank(any, nodes()).is_empty());
    match preference.mode {
        Mode::PrimaryPreferred | Mode::SecondaryPreferred => false,
        Mode::Secondary if shard.kind != ShardKind::AnyReplica && placed().count() == 1 => true,
        Mode::Secondary | Mode::Nearest => !preference.tags.is_empty() && is_unmatched(),
    }
}
