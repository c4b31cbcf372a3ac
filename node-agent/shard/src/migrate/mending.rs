//! Brings a shard back in line with the chunk map after `ballast recover`, which may have cut its log anywhere.
//!
//! 1. The migrations from before the recovery end. A recovered recipient declines, since its copy may be partial.
//! 2. The shard takes the ranges that the map gives it, and moves its copy of any other into a file. That may be the
//!    last one, if the recipient has lost the move.
//! 3. It logs an empty migration under the recovery's epoch. Only then does it take part in later ones.
//!
//! A catalog that shows a recovery is new enough to show how every earlier migration stands.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use ballast_control::catalog::{Catalog, Migration, Phase, Shard};
use ballast_control::key::{KeyRange, RangeSet};
use ballast_control::{Epoch, OwnerId};
use xxhash_rust::xxh3::xxh3_64;

use super::post::{Post, Turned, commit};
use super::records::{Ending, Foreign, Passage, Place, Stage, Transit, Weight};
use super::source::{Copier, Sieve};
use super::{donor, recipient};
use crate::draft::Draft;
use crate::protocol::Failure;
use crate::store::unpack;

const REASON: &str = "a shard was recovered during the move";
const PARCEL_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Repair {
    Decline(Passage),
    /// The catalog has closed the migration, so the donor must hear nothing more.
    Discard(Passage),
    /// As the donor, with the ending that the map shows.
    Conclude(Passage, Ending),
    Realign(Epoch),
}

/// The default if it has never been recovered.
fn recovered_at(catalog: &Catalog, shard: OwnerId) -> Epoch {
    catalog.group(Shard::group(shard)).and_then(|group| group.recovery).map(|it| it.epoch).unwrap_or_default()
}

fn is_mended(transit: Option<&Transit>, recovery: Epoch) -> bool {
    let has_passed = |it: &Passage| it.id > recovery || (it.id == recovery && it.collection == OwnerId::default());
    recovery == Epoch::default() || transit.is_some_and(|transit| has_passed(&transit.passage))
}

/// Whether the shard may work on this migration yet.
pub(super) fn admits(transit: Option<&Transit>, shard: OwnerId, catalog: &Catalog, migration: Epoch) -> bool {
    let recovery = recovered_at(catalog, shard);
    migration < recovery || is_mended(transit, recovery)
}

/// What comes before the shard's ordinary duty.
pub(super) fn repair(transit: Option<&Transit>, shard: OwnerId, catalog: &Catalog) -> Option<Repair> {
    let recovery = recovered_at(catalog, shard);
    if let Some(Transit { passage, stage }) = transit.filter(|transit| !transit.has_ended()) {
        let is_closed = passage.id < recovered_at(catalog, passage.donor).max(recovered_at(catalog, passage.recipient))
            && catalog.migrations().all(|intent| intent.id != passage.id);
        let has_left = || {
            let collection = catalog.record_with_id(passage.collection);
            collection.is_none_or(|it| catalog.chunks(it).containing(&passage.range.min).chunk.shard != shard)
        };
        return match stage {
            Stage::HandedOver(_) if is_closed && has_left() => Some(Repair::Conclude(passage.clone(), Ok(()))),
            Stage::HandedOver(_) | Stage::Giving if is_closed => {
                Some(Repair::Conclude(passage.clone(), Err(REASON.into())))
            }
            Stage::Receiving { .. } if is_closed => Some(Repair::Discard(passage.clone())),
            Stage::Receiving { .. } if passage.id < recovery => Some(Repair::Decline(passage.clone())),
            _ => None,
        };
    }
    if is_mended(transit, recovery) {
        return None;
    }
    let Some(intent) = catalog.migrations().find(|it| it.id < recovery && [it.donor, it.recipient].contains(&shard))
    else {
        return Some(Repair::Realign(recovery));
    };
    let is_unanswered = intent.recipient == shard && transit.is_none_or(|last| last.passage.id < intent.id);
    is_unanswered.then(|| Repair::Decline(intent.into()))
}

/// The ending that the other shard would report, had it not been recovered since.
pub(super) fn news(
    transit: Option<&Transit>,
    shard: OwnerId,
    catalog: &Catalog,
    intent: &Migration,
) -> Option<(Phase, Option<String>)> {
    let other = if shard == intent.donor { intent.recipient } else { intent.donor };
    let transit = transit.filter(|it| it.passage.id == intent.id && intent.id < recovered_at(catalog, other))?;
    match &transit.stage {
        Stage::Clearing(Ok(())) | Stage::Ended(Ok(())) => Some((Phase::Done, None)),
        Stage::Ended(Err(reason)) => Some((Phase::Fail, Some(reason.clone()))),
        _ => None,
    }
}

/// Each repair can be repeated, by this leader or by another.
pub(super) async fn perform(
    post: &impl Post,
    shard: OwnerId,
    catalog: &Catalog,
    salvage: &Path,
    repair: Repair,
) -> Result<(), Failure> {
    match repair {
        Repair::Decline(passage) => commit(post, |draft| recipient::decline(draft, &passage, REASON).map(Some)).await,
        Repair::Conclude(passage, ending) => {
            commit(post, |draft| donor::conclude(draft, &passage, &ending).map(Some)).await
        }
        Repair::Discard(passage) => commit(post, |draft| discard(draft, &passage)).await,
        Repair::Realign(id) => {
            let (collection, range) = (OwnerId::default(), KeyRange::default());
            let marker = Passage { id, collection, range, donor: shard, recipient: shard };
            let Some((surplus, copier)) = commit(post, |draft| realign(draft, &marker, catalog)).await? else {
                return Ok(());
            };
            let weight = self::salvage(post, catalog, salvage, &surplus, copier).await?;
            commit(post, |draft| shed(draft, &surplus, weight)).await
        }
    }
}

/// Writes a chunk into a file in `folder`.
pub(super) async fn salvage(
    post: &impl Post,
    catalog: &Catalog,
    folder: &Path,
    chunk: &Passage,
    copier: Copier,
) -> Result<Weight, Failure> {
    let (Passage { id, collection, donor: shard, .. }, range) = (chunk, xxh3_64(&chunk.range.min));
    let file = folder.join(format!("{collection}-{}.{}-{range:x}.bson", id.generation, id.counter));
    let name = catalog.record_with_id(*collection).map(|it| it.namespace.to_string());
    tracing::warn!(%shard, collection = name, ?file, "setting aside a chunk that has moved to another shard");
    Ok(post.aside(move || set_aside(copier, &file)).await?)
}

fn discard(draft: &mut Draft<'_>, passage: &Passage) -> Turned<()> {
    if let Place::At(Stage::Receiving { .. }) = passage.place(draft)? {
        passage.revise(draft, Weight::default(), |it| it.foreign = Some((passage.range.clone(), Foreign::Orphaned)));
        passage.log(draft, Stage::Clearing(Err(REASON.into())));
    }
    Ok(Some(()))
}

fn expect_rest(draft: &Draft<'_>, passage: &Passage) -> Result<(), Failure> {
    if matches!(passage.place(draft)?, Place::Before | Place::At(Stage::Ended(_))) {
        Ok(())
    } else {
        Err(Failure::Unavailable)
    }
}

/// Takes what the shard lacks. Gives a range that it must shed, or logs the marker if none is left.
fn realign(draft: &mut Draft<'_>, marker: &Passage, catalog: &Catalog) -> Turned<Option<(Passage, Copier)>> {
    expect_rest(draft, marker)?;
    let mut first_surplus = None;
    for collection in catalog.records() {
        // One that it does not hold yet gets its ranges from the map.
        let Some(holding) = draft.holding(collection.id) else { continue };
        let Ok(ownership) = holding.ownership() else { continue };
        if draft.is_changing(collection.id) || ownership.version < collection.version {
            return Err(Failure::Blocked);
        }
        // The map has yet to take up the shard's verdict on a shard key.
        if ownership.shard_key != collection.shard_key {
            continue;
        }
        let (passage, mapped) = (
            Passage { collection: collection.id, ..marker.clone() },
            catalog.chunks(collection).ranges_of(marker.donor),
        );
        if !ownership.ranges.covers(&mapped) || ownership.handed.is_some() {
            let ranges = mapped.ranges().iter().fold(ownership.ranges.clone(), |all, range| all.with(range));
            passage.revise(draft, Weight::default(), |it| (it.ranges, it.handed) = (ranges, None));
            return Ok(None);
        }
        let surplus: RangeSet =
            mapped.ranges().iter().fold(ownership.ranges.clone(), |rest, range| rest.without(range));
        if let Some(range) = surplus.ranges().first().filter(|_| first_surplus.is_none()) {
            let passage = Passage { range: range.clone(), ..passage };
            let copier = Copier::new(draft.view(), &passage, Sieve::new(ownership, range));
            first_surplus = Some((passage, copier));
        }
    }
    if first_surplus.is_none() {
        marker.log(draft, Stage::Ended(Ok(())));
    }
    Ok(Some(first_surplus))
}

/// Writes the documents as `mongodump` does. Blocks. No router sends writes for a range that the map gives to another shard.
fn set_aside(mut copier: Copier, path: &Path) -> io::Result<Weight> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let (mut file, mut weight) = (BufWriter::new(File::create(path)?), Weight::default());
    while let parcel = copier.next(PARCEL_BYTES)?
        && !parcel.is_empty()
    {
        for (locator, document) in unpack(&parcel) {
            file.write_all(document)?;
            weight = weight + Weight::of(locator, document);
        }
    }
    file.into_inner()?.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(weight)
}

/// The ordinary duty then deletes the documents, as a donor does.
fn shed(draft: &mut Draft<'_>, passage: &Passage, weight: Weight) -> Turned<()> {
    expect_rest(draft, passage)?;
    passage.revise(draft, -weight, |ownership| {
        ownership.ranges = ownership.ranges.without(&passage.range);
        ownership.foreign = Some((passage.range.clone(), Foreign::Orphaned));
    });
    passage.log(draft, Stage::Clearing(Ok(())));
    Ok(Some(()))
}
