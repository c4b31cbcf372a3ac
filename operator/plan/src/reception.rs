//! Takes agents' requests from arrival to answer, as a state machine with no I/O.
//!
//! The store is probed first, because an edit that is queued lands whenever the store returns, long after its client
//! was told that it failed.

use std::collections::BTreeMap;
use std::mem;

use ballast_control::catalog::{Catalog, Edit, Namespace, PageId, Topic};
use ballast_control::messages::{
    Answer, Change, CollectionChange, DatabaseChange, Outcome, Parcel, Record, Request, ToAgent, ToOperator, Undecided,
};
use ballast_control::{Moment, NodeId};

use crate::Declared;
use crate::layout::Clerk;
use crate::retries::Retries;

const MAX_CASES: usize = 1024;
const MAX_BYTES: usize = 16 << 20;

type Versions = BTreeMap<PageId, u64>;

#[derive(Default)]
pub struct Reception {
    /// In the order of their arrival.
    cases: Vec<Case>,
    /// What each node that is up serves clients from.
    applied: BTreeMap<NodeId, Versions>,
    is_probing: bool,
    retries: Retries,
    answers: Vec<(NodeId, ToAgent)>,
}

/// What the owner of a [`Reception`] must do.
#[derive(Debug, Default)]
pub struct Turn {
    pub edits: Vec<Edit>,
    pub answers: Vec<(NodeId, ToAgent)>,
    /// Read from the store, and give the result to [`Reception::probed`].
    pub must_probe: bool,
}

struct Case {
    node: NodeId,
    number: u64,
    bytes: usize,
    request: Request,
    expiry: Moment,
    stage: Stage,
}

enum Stage {
    Arrived,
    Probing,
    Cleared,
    Storing(Vec<Outcome>),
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
        let expiry = now + request.patience;
        self.cases.push(Case { node, number: parcel.number, bytes, request, expiry, stage: Stage::Arrived });
        Ok(())
    }

    pub fn lost(&mut self, node: NodeId) {
        self.applied.remove(&node);
        self.cases.retain(|case| case.node != node);
    }

    pub fn probed(&mut self, result: Result<(), String>) {
        self.is_probing = false;
        for case in self.cases.iter_mut().filter(|case| matches!(case.stage, Stage::Probing)) {
            case.stage = result.clone().map_or_else(Stage::unavailable, |()| Stage::Cleared);
        }
    }

    /// `intended` has every edit that `declared` calls for. Either is `None` while the operator starts.
    pub fn step(
        &mut self,
        declared: Option<&Declared>,
        stored: &Catalog,
        intended: Option<&Catalog>,
        now: Moment,
    ) -> Turn {
        let mut turn = Turn { answers: mem::take(&mut self.answers), ..Turn::default() };
        self.cases.retain(|case| now < case.expiry);
        if let Some((declared, intended)) = declared.zip(intended) {
            // First, while `intended` has nothing yet from the cases that waited for these.
            self.follow(stored, intended);
            turn.edits = self.decide(declared, stored, intended);
            if turn.edits.is_empty() {
                self.follow(stored, intended);
                turn.edits = self.retries.due(intended, now);
            }
            turn.edits.extend(rename_steps(stored, intended));
        }
        self.cases.retain(|case| {
            let Stage::Closed(closing) = &case.stage else { return true };
            turn.answers.push(answer(case.node, case.number, closing));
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
    fn decide(&mut self, declared: &Declared, stored: &Catalog, intended: &Catalog) -> Vec<Edit> {
        let is_due =
            |case: &&mut Case| matches!(case.stage, Stage::Cleared) && is_stored(&case.request, stored, intended);
        let due: Vec<_> = self.cases.iter_mut().filter(is_due).collect();
        let down = intended.nodes().map(|node| node.id).filter(|node| !self.applied.contains_key(node));
        let Some(mut clerk) = (!due.is_empty()).then(|| Clerk::new(declared, intended, down.collect())).flatten()
        else {
            return Vec::new();
        };
        for case in due {
            if is_stored(&case.request, stored, clerk.catalog()) {
                case.stage = clerk.decide(&case.request).map_or_else(Stage::unavailable, Stage::Storing);
            }
        }
        clerk.into_edits()
    }

    fn follow(&mut self, stored: &Catalog, intended: &Catalog) {
        for Case { request, stage, .. } in &mut self.cases {
            if let Stage::Storing(outcomes) = stage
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
    let is_settled =
        |name| stored.collection(name) == intended.collection(name) && renamed().all(|other| other != name);
    request.changes.iter().all(|change| match change {
        Change::Topic(name, _) => stored.topic(name) == intended.topic(name),
        Change::Collection(old, CollectionChange::Rename { to, .. }) => is_settled(old) && is_settled(to),
        Change::Collection(name, _) => is_settled(name),
        Change::Chunks(..) | Change::Balancer(_) => true,
        Change::Database(name, DatabaseChange::Pin(_)) => stored.database(name) == intended.database(name),
        Change::Database(name, DatabaseChange::Drop) => {
            stored.database(name) == intended.database(name)
                && stored.collections_in(name).eq(intended.collections_in(name))
                && renamed().all(|other| other.database != *name)
        }
    })
}

/// A rename's two names may be on two pages, so each step waits until the one before is stored. If both were written at
/// once, a crash could leave the collection with no name.
fn rename_steps(stored: &Catalog, intended: &Catalog) -> Vec<Edit> {
    let begun = stored.renames().filter(|&rename| intended.renames().any(|other| other == rename));
    let step = |(old, new): (&Namespace, &Namespace)| {
        // A resource may have taken the old name, in a write that outlived the one which ended the rename.
        let is_moved = |id| intended.collection(new).is_some_and(|it| it.id == id) || intended.is_deleted(id);
        let lingers = |catalog: &Catalog| catalog.collection(old).is_some_and(|it| is_moved(it.id));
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
        let min_in_sync = |id| Some(stored.group(id)?.membership.as_ref()?.min_in_sync);
        topic.groups().all(|id| min_in_sync(id) == Some(topic.replication.min_in_sync))
    })
}
