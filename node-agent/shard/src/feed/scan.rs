//! Reads the events after a cluster time from any replica.

use std::io;

use ballast_control::{Offset, OwnerId};
use ballast_log::batch::{self, Header};
use ballast_replication::{Group, Locked, Machine};
use tokio::task::yield_now;

use super::chronicle::Names;
use super::history::{header_at, time_before};
use super::{Edit, Notice, Stamp};
use crate::entry::{self, Entry, Operation};
use crate::machine::Replica;
use crate::protocol::{Event, Failure, Heard, Listen, NameEnding, Subject, Token, history_lost, is_shown};

/// The most log that one request reads in search of an event.
const MAX_SCANNED_BYTES: usize = 8 << 20;
/// The most to read in one turn of the group's lock.
const TURN_BYTES: usize = 512 << 10;

fn trimmed() -> Failure {
    history_lost("its place is no longer in a shard's log; see changeStreamHistoryMB").into()
}

/// Adds to `heard` until it has events, or has all that the replica has applied.
pub(super) async fn scan(group: &Group, listen: &Listen, heard: &mut Heard) -> Result<(), Failure> {
    let after = listen.after.max(heard.through);
    let (end, last_time) = {
        let mut locked = group.lock();
        let replica = locked.machine::<Replica>();
        (replica.applied(), replica.store.position().cluster_time)
    };
    if last_time <= after {
        (heard.through, heard.offset, heard.has_more) = (last_time, Some(end), false);
        return Ok(());
    }
    let (mut from, mut scanned) = (locate(group, after, heard.offset.or(listen.offset), end).await?, 0);
    while from < end {
        let (batches, names) = {
            let mut locked = group.lock();
            if !(locked.log().start()..locked.log().end()).contains(&from) {
                return Err(Failure::Unavailable);
            }
            let read = locked.log().read(from, end, listen.max_bytes.min(TURN_BYTES));
            (checked(&mut locked, from, read)?, locked.machine::<Replica>().chronicle.names.clone())
        };
        let reading = Reading { shard: group.id().owner, listen, after, names: &names };
        for (header, batch) in batch::split(&batches) {
            reading.take(&header, batch, heard)?;
            from = header.end_offset;
        }
        drop(names);
        scanned += batches.len();
        if !heard.events.is_empty() || (scanned >= MAX_SCANNED_BYTES && heard.through > after) {
            break;
        }
        yield_now().await;
    }
    (heard.offset, heard.has_more) = (Some(from), from < end);
    Ok(())
}

/// The start of a batch before which no entry is later than `after`. Without a good hint, the last such one.
async fn locate(group: &Group, after: u64, hint: Option<Offset>, end: Offset) -> Result<Offset, Failure> {
    let probe = |offset: Option<Offset>| {
        let mut locked = group.lock();
        let offset = offset.unwrap_or_else(|| locked.log().start());
        let header = if offset < end { header_at(locked.log(), offset) } else { Ok(None) };
        checked(&mut locked, offset, header)
    };
    let fits = |header: &Header| time_before(header) <= after;
    if hint.is_some()
        && let Some(header) = probe(hint)?.filter(fits)
    {
        return Ok(header.base_offset);
    }
    let (mut low, mut high) = (probe(None)?.filter(fits).ok_or_else(trimmed)?, end);
    while low.end_offset < high {
        match probe(Some(low.end_offset + (high - low.end_offset) / 2))?.ok_or(Failure::Unavailable)? {
            header if fits(&header) => low = header,
            header => high = header.base_offset,
        }
        yield_now().await;
    }
    Ok(low.base_offset)
}

/// Damage makes the replica step down, and another then answers.
fn checked<T>(locked: &mut Locked<'_>, at: Offset, read: io::Result<T>) -> Result<T, Failure> {
    match read {
        Err(error) if ballast_log::is_damage(&error) => {
            tracing::error!(%error, "a shard's log is damaged after offset {at}");
            locked.damaged(at);
            Err(Failure::Unavailable)
        }
        read => Ok(read?),
    }
}

pub(super) struct Reading<'a> {
    pub(super) shard: OwnerId,
    pub(super) listen: &'a Listen,
    pub(super) after: u64,
    pub(super) names: &'a Names,
}

impl Reading<'_> {
    pub(super) fn take(&self, header: &Header, batch: &[u8], heard: &mut Heard) -> Result<(), Failure> {
        for entry in entry::entries(batch)? {
            heard.through = heard.through.max(entry.cluster_time);
            if entry.cluster_time <= self.after {
                continue;
            }
            let stamp = Stamp { shard: self.shard, cluster_time: entry.cluster_time, wall_time: header.max_timestamp };
            heard.events.extend(self.event(stamp, &entry)?);
            if let Some(partner) = partner(&entry).filter(|partner| !heard.partners.contains(partner)) {
                heard.partners.push(partner);
            }
        }
        Ok(())
    }

    fn event(&self, stamp: Stamp, entry: &Entry<'_>) -> Result<Option<Event>, Failure> {
        let (Listen { watched, full_document, .. }, collection) = (self.listen, entry.collection);
        let (subject, part, document) = match (&entry.operation, Edit::of(entry)) {
            (_, Some(edit)) => {
                let naming = self.names.at(collection, entry.cluster_time).ok_or_else(trimmed)?;
                if !watched.covers(&naming.namespace) {
                    return Ok(None);
                }
                let event = edit.event(stamp, &naming.namespace, &naming.shard_key, *full_document)?;
                (Subject::Document, Token::WHOLE, event)
            }
            (Operation::Hold(_), _) => match self.names.ended_at(collection, entry.cluster_time) {
                Some((old, new))
                    if watched.covers(&old.namespace)
                        || (is_shown(&new.namespace) && watched.covers(&new.namespace)) =>
                {
                    let ending = NameEnding { collection, namespace: old.namespace.clone(), version: new.version };
                    (Subject::Name(ending.into()), 0, stamp.name_ended(&old.namespace, &new.namespace))
                }
                _ => return Ok(None),
            },
            (Operation::Notice(Notice::DatabaseDropped(database)), _) if watched.covers_database(database) => {
                (Subject::Database, 0, stamp.database_dropped(database))
            }
            _ => return Ok(None),
        };
        let (token, document) = (stamp.token(part), document.into_bytes().into());
        Ok(Some(Event { token, wall_time: stamp.wall_time, subject, document }))
    }
}

fn partner(entry: &Entry<'_>) -> Option<OwnerId> {
    match &entry.operation {
        Operation::Hold(holding) => holding.ownership().ok()?.handed.as_ref().map(|(_, recipient)| *recipient),
        Operation::Notice(Notice::Gained { donor, .. }) => Some(*donor),
        _ => None,
    }
}
