//! Takes agents' requests from arrival to answer, as a state machine with no I/O.
//!
//! The store is probed first, because an edit that is queued lands whenever the store returns, long after its client
//! was told that it failed.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use ballast_control::catalog::{Catalog, Collection, Edit, Namespace, PageId, Topic};
use ballast_control::messages::{
    Answer, Change, ChunkChange, CollectionChange, DatabaseChange, Outcome, Parcel, Record, Request, ToAgent,
    ToOperator, TopicChange, Undecided,
};
use ballast_control::{Moment, NodeId};

use crate::Declared;
use crate::coordinator::Gauges;
use crate::layout::{Backdrop, Clerk};
use crate::retries::Retries;
use crate::turnstile::Turnstile;

const MAX_CASES: usize = 1024;
const MAX_BYTES: usize = 16 << 20;
/// Between tries of a request whose denial is likely to pass.
const RETRY_DELAY: Duration = Duration::from_millis(20);

type Versions = BTreeMap<PageId, u64>;

#[derive(Default)]
pub struct Reception {
    /// In the order of their arrival.
    cases: Vec<Case>,
    /// What each node that is up serves clients from.
    applied: BTreeMap<NodeId, Versions>,
    is_probing: bool,
    retries: Retries,
    turnstile: Turnstile,
    /// The sum of the versions of the pages with chunks, when segments were last looked at.
    segments_seen: u64,
    answers: Vec<(NodeId, ToAgent)>,
}

/// All that a step looks at. `declared` and `intended` are `None` while the operator starts.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub declared: Option<&'a Declared>,
    pub stored: &'a Catalog,
    /// With every edit that `declared` calls for.
    pub intended: Option<&'a Catalog>,
    pub gauges: &'a Gauges,
    pub now: Moment,
    /// In milliseconds.
    pub wall_clock: i64,
}

/// What the owner of a [`Reception`] must do.
#[derive(Debug, Default)]
pub struct Turn {
    pub edits: Vec<Edit>,
    pub answers: Vec<(NodeId, ToAgent)>,
    /// Read from the store, and give the result to [`Reception::probed`].
    pub must_probe: bool,
    /// Status must show the stored catalog before the answers go, since one of them tells of a move that has only begun,
    /// or of a deletion or a replacement, which `ballast undelete` must find.
    pub must_publish: bool,
}

struct Case {
    node: NodeId,
    number: u64,
    bytes: usize,
    request: Request,
    arrival: Moment,
    stage: Stage,
}

enum Stage {
    Arrived,
    Probing,
    /// To be decided from this moment on.
    Cleared(Moment),
    /// Until the store has what the request names, and this many edits of chunks on each page.
    Storing(Vec<Outcome>, Versions),
    /// Until the nodes have these pages.
    Spreading(Vec<Outcome>, Versions),
    Closed(Answer),
}

impl Reception {
    /// Sees all that the coordinator does.
    pub fn heard(&mut self, node: NodeId, message: &ToOperator, now: Moment) {
        match message {
            ToOperator::Welcome(_) => drop(self.applied.insert(node, Versions::new())),
            ToOperator::Applied(versions) => drop(self.applied.insert(node, versions.clone())),
            ToOperator::Request(parcel) => {
                if let Err(cause) = self.admit(node, parcel, now) {
                    self.answers.push(answer(node, parcel.number, &Err(Undecided::Unavailable(cause))));
                }
            }
            _ => {}
        }
    }

    fn admit(&mut self, node: NodeId, parcel: &Parcel, now: Moment) -> Result<(), String> {
        let bytes = parcel.sealed.len();
        if self.cases.len() >= MAX_CASES || self.cases.iter().map(|case| case.bytes).sum::<usize>() + bytes > MAX_BYTES
        {
            return Err("the operator has too many requests".to_owned());
        }
        let request: Request =
            parcel.open().map_err(|error| format!("the operator cannot read the request: {error}"))?;
        self.cases.push(Case { node, number: parcel.number, bytes, request, arrival: now, stage: Stage::Arrived });
        Ok(())
    }

    pub fn lost(&mut self, node: NodeId) {
        self.applied.remove(&node);
        self.cases.retain(|case| case.node != node);
    }

    pub fn probed(&mut self, result: Result<(), String>) {
        self.is_probing = false;
        for case in self.cases.iter_mut().filter(|case| matches!(case.stage, Stage::Probing)) {
            case.stage = result.clone().map_or_else(Stage::unavailable, |()| Stage::Cleared(case.arrival));
        }
    }

    /// Whether the balancer may make this edit. It gives way to a client who waits to move a chunk.
    pub fn admits(&self, edit: &Edit) -> bool {
        self.turnstile.admits(edit)
    }

    pub fn step(&mut self, outlook: Outlook) -> Turn {
        let Outlook { declared, stored, intended, now, .. } = outlook;
        let mut turn = Turn { answers: mem::take(&mut self.answers), ..Turn::default() };
        self.cases.retain(|case| now < case.arrival + case.request.patience);
        if let Some((declared, intended)) = declared.zip(intended) {
            // First, while `intended` has nothing yet from the cases that waited for these.
            self.follow(stored, intended);
            turn.edits = self.decide(declared, intended, outlook);
            self.turnstile.follow(stored, &turn.edits, now);
            if turn.edits.is_empty() {
                self.follow(stored, intended);
                turn.edits = self.retries.due(intended, now);
            }
            if turn.edits.is_empty() {
                turn.edits = self.segment_steps(stored, intended);
            }
            turn.edits.extend(rename_steps(stored, intended));
        }
        self.cases.retain(|case| {
            let Stage::Closed(closing) = &case.stage else { return true };
            turn.answers.push(answer(case.node, case.number, closing));
            turn.must_publish |= case.request.changes.iter().any(|change| {
                matches!(
                    change,
                    Change::Partition(..)
                        | Change::Topic(_, TopicChange::Delete(_))
                        | Change::Collection(_, CollectionChange::Drop(_) | CollectionChange::Rename { .. })
                        | Change::Database(_, DatabaseChange::Drop)
                )
            });
            false
        });
        if !self.is_probing {
            for case in self.cases.iter_mut().filter(|case| matches!(case.stage, Stage::Arrived)) {
                (case.stage, self.is_probing, turn.must_probe) = (Stage::Probing, true, true);
            }
        }
        turn
    }

    /// A request waits until what it names is stored. So no refusal rests on an edit that may be lost, and an edit
    /// that undoes another cannot pass for stored.
    fn decide(&mut self, declared: &Declared, intended: &Catalog, outlook: Outlook) -> Vec<Edit> {
        let Outlook { stored, gauges, now, wall_clock, .. } = outlook;
        let is_due = |case: &&mut Case| {
            matches!(case.stage, Stage::Cleared(from) if from <= now) && is_stored(&case.request, stored, intended)
        };
        let due: Vec<_> = self.cases.iter_mut().filter(is_due).collect();
        let down = intended.nodes().map(|node| node.id).filter(|node| !self.applied.contains_key(node));
        let Some(mut clerk) = (!due.is_empty()).then(|| Clerk::new(declared, intended, down.collect())).flatten()
        else {
            return Vec::new();
        };
        clerk.backdrop = Backdrop { stored: stored.clone(), gauges: gauges.clone(), wall_clock };
        for case in due {
            if is_stored(&case.request, stored, clerk.catalog()) {
                case.decide(&mut clerk, now);
            }
        }
        clerk.awaited.iter().for_each(|&shards| self.turnstile.keep(shards, now));
        clerk.into_edits()
    }

    /// Every step waits for a write of collections or segments, so none can be due before the next.
    fn segment_steps(&mut self, stored: &Catalog, intended: &Catalog) -> Vec<Edit> {
        let pages = stored.pages.iter().filter(|(id, _)| matches!(id, PageId::Collections(_) | PageId::Chunks(_)));
        let writes = pages.map(|(_, page)| page.version).sum();
        if mem::replace(&mut self.segments_seen, writes) == writes {
            Vec::new()
        } else {
            intended.segment_edits(stored)
        }
    }

    fn follow(&mut self, stored: &Catalog, intended: &Catalog) {
        for Case { request, stage, .. } in &mut self.cases {
            if let Stage::Storing(outcomes, marks) = stage
                && marks.iter().all(|(id, &due)| stored.pages.get(id).map_or(0, |page| page.chunk_edits) >= due)
                && is_stored(request, stored, intended)
                && (request.is_trial || outcomes.iter().flatten().all(|record| is_in_force(record, stored)))
            {
                let versions = stored.pages.iter().map(|(&id, page)| (id, page.version)).collect();
                *stage = Stage::Spreading(mem::take(outcomes), versions);
            }
            if let Stage::Spreading(outcomes, versions) = stage
                && self.applied.values().all(|applied| versions.iter().all(|(id, due)| applied.get(id) >= Some(due)))
            {
                *stage = Stage::Closed(Ok(mem::take(outcomes)));
            }
        }
    }
}

impl Case {
    fn decide(&mut self, clerk: &mut Clerk, now: Moment) {
        let changes = &self.request.changes;
        self.stage = match clerk.decide(&self.request) {
            Err(cause) => Stage::unavailable(cause),
            // Of several changes, the others would be made twice.
            Ok(_) if changes.len() == 1 && now < self.arrival + clerk.patience => Stage::Cleared(now + RETRY_DELAY),
            Ok(outcomes) => {
                let has_chunks = changes.iter().any(|change| matches!(change, Change::Chunks(..)));
                let pages = clerk.catalog().pages.iter().filter(|_| has_chunks);
                Stage::Storing(outcomes, pages.map(|(&id, page)| (id, page.chunk_edits)).collect())
            }
        };
    }
}

impl Stage {
    fn unavailable(cause: String) -> Self {
        Self::Closed(Err(Undecided::Unavailable(cause)))
    }
}

fn answer(node: NodeId, number: u64, answer: &Answer) -> (NodeId, ToAgent) {
    (node, ToAgent::Answer(Parcel::new(number, answer)))
}

fn is_stored(request: &Request, stored: &Catalog, intended: &Catalog) -> bool {
    let renamed = || stored.renames().chain(intended.renames()).flat_map(|(old, new)| [old, new]);
    let is_settled = |name| stored.record(name) == intended.record(name) && renamed().all(|other| other != name);
    let is_droppable = |collection: &Collection| has_stored_migrations(collection, stored, intended);
    let may_go = |name| is_settled(name) && intended.collection(name).is_none_or(is_droppable);
    request.changes.iter().all(|change| match change {
        Change::Topic(name, _) => stored.topic(name) == intended.topic(name),
        Change::Partition(name, index, _) => {
            intended.topic(name).is_none_or(|it| stored.group(it.group(*index)) == intended.group(it.group(*index)))
        }
        Change::Collection(old, CollectionChange::Rename { to, .. }) => may_go(old) && may_go(to),
        Change::Collection(name, CollectionChange::Drop(_)) => may_go(name),
        Change::Collection(name, _) => is_settled(name),
        Change::Chunks(id, change) => match (stored.record_with_id(*id), intended.record_with_id(*id)) {
            (Some(old), Some(new)) if old.deletion == new.deletion => match change {
                ChunkChange::Tag { .. } | ChunkChange::Configure { .. } => is_settled(&new.namespace),
                // The balancer may never pause long enough for a whole map to be stored.
                _ => renamed().all(|other| *other != old.namespace),
            },
            (old, new) => old == new,
        },
        Change::Balancer(_) => stored.balancing() == intended.balancing() && stored.shards().eq(intended.shards()),
        Change::Database(name, DatabaseChange::Pin(_)) => stored.database(name) == intended.database(name),
        Change::Database(name, DatabaseChange::Drop) => {
            stored.database(name) == intended.database(name)
                && stored.collections_in(name).eq(intended.collections_in(name))
                && intended.collections_in(name).all(is_droppable)
                && renamed().all(|other| other.database != *name)
        }
    })
}

/// A drop frees the shards of a migration, and so must not overtake the write that began it.
pub(crate) fn has_stored_migrations(collection: &Collection, stored: &Catalog, intended: &Catalog) -> bool {
    intended.chunks(collection).migrations().all(|new| stored.migrations().any(|old| old.id == new.id))
}

/// A rename's two names may be on two pages, so each step waits until the one before is stored. If both were written at
/// once, a crash could leave the collection with no name.
pub(crate) fn rename_steps(stored: &Catalog, intended: &Catalog) -> Vec<Edit> {
    let begun = stored.renames().filter(|&rename| intended.renames().any(|other| other == rename));
    let step = |(old, new): (&Namespace, &Namespace)| {
        // A resource may have taken the old name, in a write that outlived the one which ended the rename.
        let is_moved = |id| intended.collection(new).is_some_and(|it| it.id == id) || intended.is_deleted(id);
        let lingers = |catalog: &Catalog| catalog.record(old).is_some_and(|it| is_moved(it.id));
        match (lingers(intended), lingers(stored)) {
            (true, _) => Some(Edit::ForgetName(old.clone())),
            (false, true) => None,
            (false, false) => Some(Edit::EndRename(new.clone())),
        }
    };
    begun.filter_map(step).collect()
}

/// Whether all its groups have voters, who commit by its minInSync. A deleted topic has nothing to wait for.
fn is_in_force(record: &Record, stored: &Catalog) -> bool {
    let Record::Topic(Topic { name, .. }) = record else { return true };
    stored.topic(name).is_none_or(|topic| {
        topic.groups().all(|id| stored.group(id).is_some_and(|it| it.commits_by(topic.replication.min_in_sync)))
    })
}
