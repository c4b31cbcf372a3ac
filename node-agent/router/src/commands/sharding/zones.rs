//! `addShardToZone`, `removeShardFromZone` and `updateZoneKeyRange`. What a ShardZone declares cannot be changed.

use ballast_control::OwnerId;
use ballast_control::catalog::Catalog;
use ballast_control::messages::{BalancerChange, ChunkChange};
use ballast_query::{Code, Error, Result};
use bson::RawDocumentBuf;

use super::bounds;
use super::change::{sharded, subject};
use crate::commands::catalog::{names, operator};
use crate::fields::Fields;
use crate::request::Request;

const MAX_ZONE_BYTES: usize = 255;

pub(crate) async fn add_shard(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (shard, zone) = membership(&mut request)?;
    let change = BalancerChange::JoinZone { shard, zone };
    request.router.change_balancer(Code::ILLEGAL_OPERATION, change).await.map(|()| RawDocumentBuf::new())
}

pub(crate) async fn remove_shard(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (shard, zone) = membership(&mut request)?;
    let change = BalancerChange::LeaveZone { shard, zone };
    request.router.change_balancer(Code::ZONE_STILL_IN_USE, change).await.map(|()| RawDocumentBuf::new())
}

fn membership(request: &mut Request<'_>) -> Result<(OwnerId, String)> {
    request.require_admin()?;
    let zone = take_zone(&mut request.fields)?;
    let zone = zone.ok_or_else(|| Error::new(Code::TYPE_MISMATCH, "'zone' must be a string"))?;
    operator::finish(request)?;
    Ok((names::shard(&request.router.host.catalog(), names::argument(request)?)?.id, zone.to_owned()))
}

/// `None` for null.
fn take_zone<'a>(fields: &mut Fields<'a>) -> Result<Option<&'a str>> {
    if !fields.is_left("zone") {
        return Err(Error::new(Code::NO_SUCH_KEY, "the field 'zone' is missing"));
    }
    match fields.string("zone")? {
        Some(zone) if zone.len() > MAX_ZONE_BYTES => {
            Err(Error::new(Code::BAD_VALUE, format!("a zone's name has at most {MAX_ZONE_BYTES} bytes")))
        }
        zone => Ok(zone),
    }
}

pub(crate) async fn update_range(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, fields) = (subject(&request)?, &mut request.fields);
    let (min, max) = (fields.required("min", Fields::document)?, fields.required("max", Fields::document)?);
    let zone = take_zone(fields)?;
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let collection = sharded(catalog, &namespace).map_err(|Error { code, message, .. }| {
            Error::new(code, format!("{message}, and a zone range ahead of shardCollection is not supported"))
        })?;
        let key = &collection.shard_key;
        let (min, max) = bounds::ordered(bounds::prefix_cut(key, min)?, bounds::prefix_cut(key, max)?)?;
        if let Some(zone) = zone.filter(|&zone| !catalog.shards().any(|shard| shard.is_in(zone))) {
            return Err(Error::new(Code::ZONE_NOT_FOUND, format!("no shard is in the zone '{zone}'")));
        }
        Ok(Some((collection.id, ChunkChange::Tag { min, max, zone: zone.map(str::to_owned) })))
    };
    request.router.change_chunks(Code::RANGE_OVERLAP_CONFLICT, plan).await.map(|_| RawDocumentBuf::new())
}
