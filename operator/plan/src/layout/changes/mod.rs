//! Decides the changes that clients ask for.

mod balancer;
mod chunks;
mod collections;
mod partitions;
mod reports;
mod restoration;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ballast_control::catalog::{Catalog, Deletion, Edit};
use ballast_control::messages::{Change, CollectionChange, Denial, Outcome, Record, Request, TopicChange};
use ballast_control::{NodeId, OwnerId};

use self::topics::metric_name;
use super::assignments::Holdings;
use super::{Hold, Layout, edits_around};
use crate::Declared;
use crate::coordinator::Gauges;

/// What decisions about chunks rest on, besides the intended catalog.
#[derive(Default)]
pub(crate) struct Backdrop {
    pub stored: Catalog,
    pub gauges: Gauges,
    pub wall_clock: i64,
}

/// Decides requests in turn, each on top of those before it.
pub(crate) struct Clerk<'a> {
    layout: Layout<'a>,
    catalog: Catalog,
    edits: Vec<Edit>,
    /// The topics' names, by [`metric_name`].
    names: BTreeMap<String, String>,
    holdings: Holdings,
    pub backdrop: Backdrop,
    /// How long the latest request may be tried again before its denial stands.
    pub patience: Duration,
    /// The donors and recipients of moves that were refused because one of them is busy.
    pub awaited: Vec<[OwnerId; 2]>,
}

impl<'a> Clerk<'a> {
    /// `catalog` must have no edits due. `None` until it has its cluster id.
    pub(crate) fn new(declared: &'a Declared, catalog: &'a Catalog, down: BTreeSet<NodeId>) -> Option<Self> {
        let layout = Layout { down, ..Layout::plan(declared, catalog)? };
        let mut holdings = Holdings::new();
        let binned: BTreeSet<_> = catalog.binned_topics().iter().map(|it| it.topic.id).collect();
        let groups = catalog.groups().filter(|group| !binned.contains(&group.id.owner));
        groups.flat_map(|group| &group.replicas).for_each(|&node| *holdings.entry(node).or_default() += 1);
        let names = catalog.topics().map(|topic| (metric_name(&topic.name), topic.name.clone())).collect();
        Some(Self {
            layout,
            catalog: catalog.clone(),
            edits: Vec::new(),
            names,
            holdings,
            backdrop: Backdrop::default(),
            patience: Duration::ZERO,
            awaited: Vec::new(),
        })
    }

    /// The catalog with what has been decided.
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// With the groups of new partitions.
    pub(crate) fn into_edits(mut self) -> Vec<Edit> {
        std::mem::take(&mut self.layout.room.purges).into_iter().for_each(|purge| self.edit(purge));
        if self.edits.iter().any(|edit| matches!(edit, Edit::PutTopic(_) | Edit::DeleteTopic(..))) {
            self.edits.extend(edits_around(self.layout.down, self.layout.declared, &self.catalog));
        }
        self.edits
    }

    /// Fails, with the cause, if the request has to wait.
    pub(crate) fn decide(&mut self, request: &Request) -> Result<Vec<Outcome>, String> {
        let waits = request.changes.iter().try_for_each(|change| self.can_place(change));
        waits.map_err(|hold| format!("the operator is {}", hold.message))?;
        self.patience = Duration::ZERO;
        let before = request.is_trial.then(|| (self.layout.room.clone(), self.catalog.clone(), self.edits.len()));
        let outcomes = request.changes.iter().map(|change| self.outcome(change, request.is_trial)).collect();
        if let Some((room, catalog, edits)) = before {
            (self.layout.room, self.catalog) = (room, catalog);
            self.edits.truncate(edits);
        }
        Ok(outcomes)
    }

    fn can_place(&self, change: &Change) -> Result<(), Hold> {
        match change {
            Change::Topic(_, TopicChange::Create { .. } | TopicChange::Grow { .. }) => self.layout.nodes_are_known(),
            Change::Collection(namespace, CollectionChange::Create(_)) => self.can_create(namespace),
            _ => Ok(()),
        }
    }

    fn outcome(&mut self, change: &Change, is_trial: bool) -> Outcome {
        let (record, edits) = match change {
            Change::Topic(name, change) => {
                let topic = self.changed_topic(name, change)?;
                if !is_trial {
                    self.record(change, &topic)?;
                }
                return Ok(Record::Topic(topic));
            }
            Change::Collection(namespace, change) => {
                let (collection, edits) = self.changed_collection(namespace, change)?;
                (Record::Collection(Box::new(collection)), edits)
            }
            Change::Chunks(id, change) => return self.change_chunks(*id, change).map(|()| Record::Nothing),
            Change::Balancer(change) => return self.change_balancer(change).map(|()| Record::Nothing),
            Change::Partition(name, index, change) => (Record::Nothing, self.changed_partition(name, *index, change)?),
            Change::Database(name, change) => (Record::Database, self.changed_database(name, change)?),
        };
        edits.into_iter().filter(|_| !is_trial).for_each(|edit| self.edit(edit));
        Ok(record)
    }

    fn deleted_now(&self) -> Deletion {
        Deletion { at: self.backdrop.wall_clock, is_replacement: false }
    }

    /// A denial whose cause is likely to pass.
    fn for_now(&mut self, denial: Denial, patience: Duration) -> Denial {
        self.patience = patience;
        denial
    }

    fn edit(&mut self, edit: Edit) {
        self.catalog.apply(edit.clone());
        self.edits.push(edit);
    }
}
