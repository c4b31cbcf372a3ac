//! What a recipient asks of the other copies in a move, and their answers.

use ballast_control::{Epoch, GroupId};
use ballast_replication::Host;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::parts::{Footing, Part, Roster, footing};
use super::record;
use super::steps::Sighting;
use crate::Shards;
use crate::draft::Draft;
use crate::entry::encode;
use crate::gate::Gate;
use crate::machine::Replica;
use crate::merge::Address;
use crate::merge::chunks::changes;
use crate::merge::transfer::{Item, export};
use crate::migrate::post::{Post, Turned, commit};
use crate::migrate::records::{Passage, Transit};
use crate::migrate::source::{Sieve, estimate};
use crate::migrate::tend::Leader;
use crate::protocol::Failure;
use crate::store::View;

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(super) to: GroupId,
    pub(super) passage: Passage,
    /// That of the look which the question rests on.
    pub(super) epoch: Option<Epoch>,
    pub(super) ask: Ask,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    Look,
    Seal(Roster),
    /// The next records in the order of their keys, unless they have the digest of those that the asker holds there.
    Page {
        after: Option<Address>,
        digest: u128,
    },
    /// See [`changes`].
    Changes {
        after: u64,
        known: u64,
    },
}

/// `time` is the sequence's as the records were read.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Sighting(Sighting),
    Sealed,
    Page { items: Vec<Item>, next: Option<Address>, time: u64, total_bytes: Option<u64> },
    Changes { items: Vec<Item>, next: Option<u64>, time: u64 },
}

/// With its digest and its size.
pub(super) struct Page {
    items: Vec<Item>,
    next: Option<Address>,
    pub(super) digest: u128,
    pub(super) bytes: usize,
}

impl Page {
    /// Blocks.
    pub(super) fn read(view: &View, passage: &Passage, after: Option<&Address>) -> std::io::Result<Self> {
        let (items, next) = export(view, passage.collection, &passage.range, after)?;
        let encoded = encode(&items);
        Ok(Self { items, next, digest: xxh3_128(&encoded), bytes: encoded.len() })
    }
}

pub(crate) async fn answer(shards: &Shards, host: &Host, request: Request) -> Result<Reply, Failure> {
    let Request { to, passage, epoch, ask } = request;
    let copy = Leader { shards, gate: shards.gate_of(host, to)? };
    let (sighting, view, time) = look(&copy.gate, &passage).await?;
    if matches!(ask, Ask::Look) {
        return Ok(Reply::Sighting(sighting));
    }
    // A donor that has gone on may have deleted a part of the range.
    if epoch != Some(sighting.epoch) || !(sighting.gives() || to.owner == passage.recipient) {
        return Err(Failure::Unavailable);
    }
    match ask {
        Ask::Look => Err(Failure::Unknown),
        Ask::Seal(roster) => commit(&copy, |draft| seal(draft, &passage, &roster)).await.map(|()| Reply::Sealed),
        Ask::Page { after, digest } => {
            let read = move || {
                let sieve = Sieve::contiguous(&passage.range);
                let total_bytes = after.is_none().then(|| estimate(&view, passage.collection, &sieve)).transpose()?;
                Ok((Page::read(&view, &passage, after.as_ref())?, total_bytes))
            };
            let (page, total_bytes) = copy.aside(read).await?;
            let items = if page.digest == digest { Vec::new() } else { page.items };
            // Writes wait for a sealed range.
            if !items.is_empty() && sighting.seal().is_none() {
                copy.throttle(page.bytes).await;
            }
            Ok(Reply::Page { items, next: page.next, time, total_bytes })
        }
        Ask::Changes { after, known } => {
            let (items, next) =
                copy.aside(move || changes(&view, (passage.collection, &passage.range), after, known)).await?;
            Ok(Reply::Changes { items, next, time })
        }
    }
}

/// With what the copy has committed at that moment, and the time of its sequence.
pub(super) async fn look(gate: &Gate<'_>, passage: &Passage) -> Result<(Sighting, View, u64), Failure> {
    gate.pass_for_any(|locked, epoch| {
        let Replica { holdings, transit, desk, store, .. } = locked.machine::<Replica>();
        let ownership = holdings.get(&passage.collection).and_then(|holding| holding.ownership().ok());
        let is_cloned = desk.arrival.as_ref().is_some_and(|arrival| arrival.id == passage.id && arrival.is_cloned);
        let sighting = Sighting { epoch, footing: footing(transit.as_deref(), ownership, passage), is_cloned };
        Ok((sighting, store.view(), store.position().cluster_time))
    })
    .await
}

fn seal(draft: &mut Draft<'_>, passage: &Passage, roster: &Roster) -> Turned<()> {
    let (last, now): (Option<Transit>, _) = (draft.transit()?.cloned(), draft.now);
    match footing(last.as_ref(), None, passage) {
        Footing::At(Part::Sealed(_)) => return Ok(Some(())),
        // A write to many documents cannot go on elsewhere.
        Footing::At(Part::Giving) if !draft.commits().pins.admit_hand_over(passage.collection, now) => {
            return Err(Failure::Blocked);
        }
        Footing::At(Part::Giving) => {}
        _ => return Err(Failure::Unavailable),
    }
    record(draft, passage, last.as_ref(), Some(Part::Sealed(roster.clone())))?;
    draft.commits().pins.end_hand_over(passage.collection);
    Ok(Some(()))
}
