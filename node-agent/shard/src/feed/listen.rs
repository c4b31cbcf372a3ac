//! A shard's answers to change streams.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::catalog::Shard;
use ballast_control::clock::cluster_clock;
use ballast_control::{NodeId, Offset, OwnerId};
use ballast_query::Code;
use ballast_replication::{Host, Locked, Machine};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Notice;
use super::scan::scan;
use crate::gate::{Gate, PATIENCE};
use crate::machine::Replica;
use crate::protocol::{Failure, Heard, Listen, NameEnding, Standing, Token};
use crate::{Shards, calls, draft};

/// A leader that is cut off may not hear that it was replaced, so the stream has to ask anew.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// After entries that were not for it, a stream looks no sooner. So idle streams cost a busy shard little.
const IDLE_PAUSE: Duration = Duration::from_millis(5);

/// Each can be repeated, but for `DatabaseDropped`. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    Listen(Listen),
    /// To a follower, whose log may begin before its leader's.
    Recall(Listen),
    Standing,
    Outrun(u64),
    EndsLater(NameEnding, Token),
    DatabaseDropped {
        database: String,
        after: u64,
    },
    /// From a new shard.
    Meet(OwnerId),
    /// From a shard that is about to be removed: up to when it and others had changes.
    Inherit(BTreeMap<OwnerId, u64>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Told {
    Heard(Heard),
    Standing(Standing),
    Verdict(bool),
    Done,
    Met { time: u64, has_joined: bool },
}

/// Each of these is one try.
impl Shards {
    pub async fn listen(&self, host: &Host, shard: OwnerId, listen: &Listen) -> Result<Heard, Failure> {
        match self.ask_leader(host, shard, Ask::Listen(listen.clone())).await {
            Ok(Told::Heard(heard)) => Ok(heard),
            Ok(_) => Err(Failure::Unknown),
            Err(Failure::Error(error)) if error.code == Code::CHANGE_STREAM_HISTORY_LOST => {
                self.recall(host, shard, listen).await.ok_or(Failure::Error(error))
            }
            Err(failure) => Err(failure),
        }
    }

    pub async fn standing(&self, host: &Host, shard: OwnerId) -> Result<Standing, Failure> {
        match self.ask_leader(host, shard, Ask::Standing).await? {
            Told::Standing(standing) => Ok(standing),
            _ => Err(Failure::Unknown),
        }
    }

    /// Makes all that the shard logs from now on later than `time`. It costs a commit only if its clock is behind.
    pub async fn outrun(&self, host: &Host, shard: OwnerId, time: u64) -> Result<(), Failure> {
        self.ask_leader(host, shard, Ask::Outrun(time)).await.map(drop)
    }

    /// Whether the shard's own event for this drop or rename comes after `token`.
    pub async fn ends_later(
        &self,
        host: &Host,
        shard: OwnerId,
        ending: &NameEnding,
        token: Token,
    ) -> Result<bool, Failure> {
        match self.ask_leader(host, shard, Ask::EndsLater(ending.clone(), token)).await? {
            Told::Verdict(is_later) => Ok(is_later),
            _ => Err(Failure::Unknown),
        }
    }

    /// Logs the event of a `dropDatabase`.
    pub async fn note_drop(&self, host: &Host, shard: OwnerId, database: &str, after: u64) -> Result<(), Failure> {
        self.ask_leader(host, shard, Ask::DatabaseDropped { database: database.to_owned(), after }).await.map(drop)
    }

    /// A leader that began from a snapshot lacks what the replicas before it still have.
    async fn recall(&self, host: &Host, shard: OwnerId, listen: &Listen) -> Option<Heard> {
        let holders: Vec<_> = host.catalog().group(Shard::group(shard))?.holders().collect();
        for node in holders {
            if let Ok(Told::Heard(heard)) = self.ask_feed(host, node, shard, Ask::Recall(listen.clone())).await
                && heard.through > listen.after
            {
                return Some(Heard { has_more: true, ..heard });
            }
        }
        None
    }

    pub(super) async fn ask_leader(&self, host: &Host, shard: OwnerId, ask: Ask) -> Result<Told, Failure> {
        self.ask_feed(host, calls::leader(host, shard)?, shard, ask).await
    }

    async fn ask_feed(&self, host: &Host, node: NodeId, shard: OwnerId, ask: Ask) -> Result<Told, Failure> {
        match node == host.node() {
            true => self.gate(host, shard)?.tell(ask).await,
            false => calls::call(host, node, calls::Call::Feed(shard, ask)).await,
        }
    }
}

impl Gate<'_> {
    pub(crate) async fn tell(&self, ask: Ask) -> Result<Told, Failure> {
        match ask {
            Ask::Listen(listen) => self.listen(&listen).await.map(Told::Heard),
            Ask::Recall(listen) => {
                let mut heard = Heard::default();
                scan(&self.group, &listen, &mut heard).await.map(|()| Told::Heard(heard))
            }
            Ask::Meet(newcomer) => self.meet(newcomer).await,
            Ask::Inherit(times) => self.take_bequest(times).await.map(|()| Told::Done),
            Ask::Standing => {
                let look = |locked: &mut Locked<'_>, epoch| {
                    let replica = locked.machine::<Replica>();
                    Ok((epoch, Standing { time: replica.cluster_time, partners: replica.chronicle.partners.clone() }))
                };
                let (epoch, standing) = self.pass_for_any(look).await?;
                if self.confirms(epoch, true).await { Ok(Told::Standing(standing)) } else { Err(Failure::Unavailable) }
            }
            Ask::Outrun(time) if cluster_clock() > time => Ok(Told::Done),
            Ask::Outrun(time) => self.advance_log(time).await.map(|()| Told::Done),
            Ask::EndsLater(ending, token) => {
                // A replaced leader may not have got as far as the stream.
                self.advance_log(token.time).await?;
                let mut locked = self.group.lock();
                let replica = locked.machine::<Replica>();
                let shard = self.group.id().owner;
                Ok(Told::Verdict(replica.chronicle.ends_later(shard, &replica.holdings, &ending, token)))
            }
            Ask::DatabaseDropped { database, after } => {
                self.commit_notice(Notice::DatabaseDropped(database), after + 1).await.map(|()| Told::Done)
            }
        }
    }

    async fn listen(&self, listen: &Listen) -> Result<Heard, Failure> {
        let (mut heard, now) = (Heard::default(), Instant::now());
        let (mut superseded, is_watched) = {
            let mut locked = self.group.lock();
            let epoch = locked.serving().ok_or(Failure::Unavailable)?.epoch;
            let replica = locked.machine::<Replica>();
            replica.lead_readers(epoch, now.into_std());
            (replica.readers.note(listen.reader, listen.delivered, now.into_std()), replica.chronicle.marks.is_watched)
        };
        if !is_watched {
            self.commit_notice(Notice::Watched, 0).await?;
        }
        self.advance_log(listen.reach).await?;
        let (deadline, mut pause) = (now + listen.wait.min(MAX_WAIT), None);
        loop {
            scan(&self.group, listen, &mut heard).await?;
            if !heard.events.is_empty() || heard.has_more || Instant::now() >= deadline {
                return Ok(heard);
            }
            let (end, pause) = (heard.offset.unwrap_or_default(), pause.replace(IDLE_PAUSE));
            let more = async {
                if let Some(pause) = pause {
                    sleep(pause).await;
                }
                self.applied_past(end).await
            };
            tokio::select! {
                applied = more => applied?,
                _ = &mut superseded => return Ok(heard),
                () = sleep_until(deadline) => return Ok(heard),
            }
        }
    }

    async fn applied_past(&self, end: Offset) -> Result<(), Failure> {
        let change = Arc::new(Notify::new());
        loop {
            let late = self.signals.applied.notified();
            {
                let mut locked = self.group.lock();
                locked.serving().ok_or(Failure::Unavailable)?;
                if locked.machine::<Replica>().applied() > end {
                    return Ok(());
                }
                locked.wake_on_change(&change);
            }
            tokio::select! {
                () = change.notified() => {}
                () = late => {}
            }
        }
    }

    /// Returns once an entry at `time` or later is applied.
    async fn advance_log(&self, time: u64) -> Result<(), Failure> {
        while self.group.lock().machine::<Replica>().store.position().cluster_time < time {
            self.commit_notice(Notice::Tick, time).await?;
        }
        Ok(())
    }

    pub(super) async fn commit_notice(&self, notice: Notice, time: u64) -> Result<(), Failure> {
        let append = |locked: &mut Locked<'_>, _| {
            let end = locked.log().end();
            let replica = locked.machine::<Replica>();
            // Streams share a tick, and a busy shard needs none.
            let is_reached = match replica.applied() < end {
                true => replica.cluster_time >= time,
                false => replica.store.position().cluster_time >= time,
            };
            if notice != Notice::Tick || !is_reached {
                draft::append(locked, 0, |draft| {
                    draft.log_notice(notice, time);
                    Ok(())
                })?;
            }
            let end = locked.log().end();
            Ok(locked.committed(end))
        };
        match timeout(PATIENCE, self.pass_for_any(append).await?).await {
            Ok(Ok(())) => Ok(()),
            _ => Err(Failure::Unknown),
        }
    }
}
