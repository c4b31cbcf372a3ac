//! A serving copy's traffic with the other copies of its shard. It pushes what changes, and pulls when a quorum is
//! wanted, one parcel at a time for each. So requests share parcels under load, and an idle copy sends nothing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ballast_control::{GroupId, NodeId};
use ballast_log::Level;
use ballast_replication::{Group, Host, Need};
use futures::future::join_all;
use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::absorb::Absorption;
use super::ledger::Cursor;
use super::parcel::Parcel;
use super::route::holder;
use super::version::Origin;
use crate::calls;
use crate::gate::Gate;
use crate::machine::Replica;
use crate::protocol::Failure;

/// A parcel that needs more of the sequence is filled on a blocking thread.
const INLINE_ENTRIES: usize = 64;
const MAX_ENTRIES: usize = 8192;
/// A cursor that passes nothing new is stored once it has gone this far, a second. After a restart, the rest is read again.
const CURSOR_STRIDE: u64 = 1 << 32;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Those of this node's copies that serve.
#[derive(Default)]
pub(crate) struct Exchanges(pub(super) RwLock<FxHashMap<GroupId, Arc<Exchange>>>);

pub(super) struct Exchange {
    pub(super) group: Arc<Group>,
    pub(super) origin: Origin,
    /// The ledger's.
    pub(super) latest: watch::Receiver<u64>,
    pub(super) progress: watch::Sender<Progress>,
    /// For each copy, as it stands and as it is stored. Held while a parcel of that copy is merged.
    pub(super) cursors: Vec<Mutex<(Cursor, u64)>>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) is_whole: bool,
    /// Rises whenever somebody needs what the others hold as of now.
    pub(super) round: u64,
    /// The latest round that a request has waited for in vain.
    pub(super) overdue: u64,
    /// By their number, without this copy.
    pub(super) peers: FxHashMap<u32, Peer>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Peer {
    pub(super) state: State,
    /// It has durably merged all that this copy held at this time.
    pub(super) merged: u64,
    /// All that it held when this round began is merged here.
    pub(super) round: u64,
    /// The latest such round in which it was whole.
    pub(super) whole_round: u64,
    pub(super) intake: Intake,
}

/// How a peer took the latest push.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Intake {
    #[default]
    Away,
    /// More than a parcel was waiting for it.
    Behind,
    InStep,
}

/// What a copy says of itself in each message.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(super) origin: Origin,
    pub(super) is_whole: bool,
    /// Its node, if the disk there takes no new data.
    pub(super) full: Option<NodeId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) to: GroupId,
    from: (u32, NodeId),
    state: State,
    wish: Wish,
}

#[derive(Serialize, Deserialize)]
enum Wish {
    Pull(Cursor),
    /// `None` only asks for the cursor.
    Push(Option<Parcel>),
    /// Put all that is merged into tables, where damage to the log cannot undo it.
    Flush,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Pulled(State, Parcel),
    Pushed(State, Cursor),
    Flushed(State),
}

impl Peer {
    fn hear(&mut self, state: State) {
        if self.state.origin != state.origin {
            self.merged = 0;
        }
        self.state = state;
    }
}

impl Exchange {
    pub(super) fn id_of(&self, copy: u32) -> GroupId {
        GroupId { index: copy, ..self.group.id() }
    }

    /// Never returns.
    pub(super) async fn keep_pulling(&self, gate: &Gate<'_>, copy: u32) {
        let (mut progress, mut pause) = (self.progress.subscribe(), FIRST_PAUSE);
        loop {
            let due = progress.wait_for(|it| it.round > it.peers[&copy].round).await.map(|it| it.round);
            let Ok(round) = due else { return };
            let pulled = self.pull(gate, copy).await;
            if let Ok(state) = pulled {
                self.note(copy, state, |peer| {
                    (peer.round, peer.whole_round) = (round, if state.is_whole { round } else { peer.whole_round });
                });
            }
            self.pace(gate.host, copy, pulled.err(), &mut pause).await;
        }
    }

    /// Never returns.
    pub(super) async fn keep_pushing(&self, gate: &Gate<'_>, copy: u32) {
        let (mut progress, mut latest) = (self.progress.subscribe(), self.latest.clone());
        let (mut reader, mut pause) = (None, FIRST_PAUSE);
        loop {
            let merged = progress.borrow_and_update().peers[&copy].merged;
            if *latest.borrow_and_update() <= merged {
                tokio::select! {
                    Ok(()) = latest.changed() => {}
                    _ = progress.changed() => {}
                }
                continue;
            }
            // After a failure the peer is only asked, so that one that takes nothing costs no parcels.
            let pushed = self.push(gate, copy, reader).await;
            let has_taken = reader.is_some() || pushed.is_err();
            reader = pushed.as_ref().ok().copied();
            if pushed.is_err() {
                self.progress.send_modify(|progress| progress.peers.entry(copy).or_default().intake = Intake::Away);
            }
            if has_taken {
                self.pace(gate.host, copy, pushed.err(), &mut pause).await;
            }
        }
    }

    /// Gives the peer's state as of the last parcel.
    async fn pull(&self, gate: &Gate<'_>, copy: u32) -> Result<State, Failure> {
        loop {
            let cursor = self.cursors[copy as usize].lock().await.0;
            let Reply::Pulled(state, parcel) = self.call(gate, copy, Wish::Pull(cursor)).await? else {
                return Err(Failure::Unknown);
            };
            let cursor = self.merge(gate, copy, state, &parcel).await?;
            if parcel.is_last && cursor.merged >= parcel.until {
                return Ok(state);
            }
        }
    }

    /// `reader` is the peer's origin, and how far it has read. Gives the same for the next push.
    async fn push(&self, gate: &Gate<'_>, copy: u32, reader: Option<(Origin, u64)>) -> Result<(Origin, u64), Failure> {
        let parcel = match reader {
            Some((origin, read)) => Some(self.parcel(gate, origin, read).await?),
            None => None,
        };
        let intake = if parcel.as_ref().is_none_or(|parcel| parcel.is_last) { Intake::InStep } else { Intake::Behind };
        let Reply::Pushed(state, cursor) = self.call(gate, copy, Wish::Push(parcel)).await? else {
            return Err(Failure::Unknown);
        };
        self.note(copy, state, |peer| (peer.merged, peer.intake) = (cursor.merged, intake));
        Ok((state.origin, cursor.read))
    }

    /// Tells whether all have flushed, and still had one of these origins.
    pub(super) async fn flush_others(&self, gate: &Gate<'_>, origins: &[Origin]) -> bool {
        let others = (0..self.copies() as u32).filter(|&copy| copy != self.group.id().index);
        let replies = join_all(others.map(|copy| self.call(gate, copy, Wish::Flush))).await;
        replies.iter().all(|reply| matches!(reply, Ok(Reply::Flushed(state)) if origins.contains(&state.origin)))
    }

    fn note(&self, copy: u32, state: State, change: impl FnOnce(&mut Peer)) {
        self.progress.send_modify(|progress| {
            let peer = progress.peers.entry(copy).or_default();
            peer.hear(state);
            change(peer);
        });
    }

    /// Waits after a failure: with no timer while the peer is out of reach.
    async fn pace(&self, host: &Host, copy: u32, failure: Option<Failure>, pause: &mut Duration) {
        let Some(failure) = failure else { return *pause = FIRST_PAUSE };
        tracing::debug!(group = %self.group.id(), copy, ?failure, "an exchange with another copy must wait");
        let (mut leaders, mut catalogs) = (host.leader_changes(), host.catalog_changes());
        let news = async {
            tokio::select! {
                _ = leaders.changed() => {}
                _ = catalogs.changed() => {}
            }
        };
        match holder(host, self.id_of(copy)) {
            Some(_) => drop(timeout(*pause, news).await),
            None => news.await,
        }
        *pause = MAX_PAUSE.min(2 * *pause);
    }

    async fn call(&self, gate: &Gate<'_>, copy: u32, wish: Wish) -> Result<Reply, Failure> {
        let host = gate.host;
        let (to, from) = (self.id_of(copy), (self.group.id().index, host.node()));
        let node = holder(host, to).ok_or(Failure::Unavailable)?;
        let request = Request { to, from, state: self.state(host), wish };
        // Two copies share a node while the cluster has too few.
        let reply = match host.group(to).filter(|_| node == host.node()) {
            Some(group) => Box::pin(Gate { group, ..*gate }.answer_copy(request)).await?,
            None => calls::call_copy(host, node, request).await?,
        };
        if holder(host, to) == Some(node) { Ok(reply) } else { Err(Failure::Unavailable) }
    }

    fn state(&self, host: &Host) -> State {
        let full = (host.space().level() > Level::Ample).then_some(host.node());
        State { origin: self.origin, is_whole: self.progress.borrow().is_whole, full }
    }

    /// Holds only what is committed, since the rest can be lost.
    async fn parcel(&self, gate: &Gate<'_>, to: Origin, after: u64) -> Result<Parcel, Failure> {
        let look = gate.pass_for_any(|locked, _| Ok((locked.machine::<Replica>().store.view(), *self.latest.borrow())));
        let (view, latest) = look.await?;
        let empty = Parcel::new(self.origin, to, after, latest);
        if after >= latest {
            return Ok(empty);
        }
        let parcel = empty.clone().filled(&view, INLINE_ENTRIES)?;
        if parcel.is_last {
            return Ok(parcel);
        }
        Ok(spawn_blocking(move || empty.filled(&view, MAX_ENTRIES)).await.map_err(io::Error::from)??)
    }

    async fn merge(&self, gate: &Gate<'_>, copy: u32, sender: State, parcel: &Parcel) -> Result<Cursor, Failure> {
        let (cursor, stored) = &mut *self.cursors.get(copy as usize).ok_or(Failure::Unavailable)?.lock().await;
        let Some(next) = parcel.advance(self.origin, *cursor) else { return Ok(cursor.within(parcel.from)) };
        let is_due = next.origin != cursor.origin || next.read >= *stored + CURSOR_STRIDE;
        if is_due || !parcel.items.is_empty() {
            let mut absorption = Absorption::new(&parcel.items);
            (absorption.via, absorption.cursor) = (Some(parcel.from), Some((copy, next)));
            absorption.is_cursor_due = is_due;
            // What a full copy has yet to send cannot grow, and until it is merged no delete can get a quorum.
            if sender.full.is_some() {
                absorption.need = Need::Removal;
            }
            gate.absorb(absorption).await?;
        }
        (*cursor, *stored) = (next, if is_due { next.read } else { *stored });
        Ok(next)
    }
}

impl Gate<'_> {
    pub(super) fn exchange(&self) -> Result<Arc<Exchange>, Failure> {
        self.signals.exchanges.0.read().get(&self.group.id()).cloned().ok_or(Failure::Unavailable)
    }

    /// A copy that has been replaced may not know it. It must make no quorum, and bring back no deleted document.
    pub(crate) async fn answer_copy(&self, request: Request) -> Result<Reply, Failure> {
        let (exchange, Request { from: (copy, node), state: sender, wish, .. }) = (self.exchange()?, request);
        if holder(self.host, exchange.id_of(copy)) != Some(node) {
            return Err(Failure::Unavailable);
        }
        // Taken first, so that a copy that calls itself whole has everything in its parcel.
        let state = exchange.state(self.host);
        Ok(match wish {
            Wish::Pull(cursor) => {
                Reply::Pulled(state, exchange.parcel(self, sender.origin, cursor.within(state.origin).read).await?)
            }
            Wish::Push(parcel) => {
                let nothing = || Parcel::new(sender.origin, state.origin, 0, 0);
                Reply::Pushed(state, exchange.merge(self, copy, sender, &parcel.unwrap_or_else(nothing)).await?)
            }
            Wish::Flush => self.flush_store().await.map(|()| Reply::Flushed(state))?,
        })
    }
}
