//! Decides whether something in the bin can return under a name.

use ballast_control::catalog::{Binned, BinnedData, Collection, Edit, Namespace, PageId, Replication, Topic};
use ballast_control::settings::INTERNAL_TOPICS;
use ballast_crds::{CollectionSpec, Resource, validate};

use super::Clerk;
use crate::layout::replay::check_return;
use crate::layout::streams::check_returning_feed;

const TAKEN: &str = "choose another name with --as";

impl Clerk<'_> {
    /// The edits, or why it cannot.
    pub(crate) fn restoration(mut self, binned: &Binned, name: &str) -> Result<Vec<Edit>, String> {
        let edits = match binned.data {
            BinnedData::Topic(topic) => self.restored_topic(topic, name)?,
            BinnedData::Collection(collection) => self.restored_collection(collection, name, name != binned.name())?,
        };
        // What would give way may be the very thing that is to return.
        match self.layout.room.purges.is_empty() {
            true => Ok(edits),
            false => Err(format!("the catalog page of {name} is full; {TAKEN}")),
        }
    }

    /// The record in the bin goes with this write, or after it if that is on another page.
    fn restored_topic(&mut self, topic: &Topic, name: &str) -> Result<Vec<Edit>, String> {
        if self.catalog.topic(name).is_some() || INTERNAL_TOPICS.contains(&name) {
            return Err(format!("the topic {name} exists; {TAKEN}"));
        }
        self.check_name(name).map_err(|denial| denial.message)?;
        let nodes = self.layout.declared_node_count().try_into().unwrap_or(u8::MAX);
        let replication = Replication { replicas: topic.replication.replicas.min(nodes), ..topic.replication };
        let replication = self.layout.configured(replication, &topic.config);
        let restored = Topic { name: name.to_owned(), replication, ..topic.clone() };
        self.layout.room.take(restored.partitions, replication.replicas)?;
        if PageId::of_topic(name) != PageId::of_topic(&topic.name) {
            self.fit_into_page(&restored).map_err(|denial| denial.message)?;
        }
        Ok(vec![Edit::PutTopic(restored)])
    }

    /// It is a rename, from the hidden name.
    fn restored_collection(&mut self, binned: &Collection, name: &str, is_new: bool) -> Result<Vec<Edit>, String> {
        let (database, collection) = name.split_once('.').ok_or("a collection's name is DATABASE.COLLECTION")?;
        let namespace = Namespace { database: database.to_owned(), collection: collection.to_owned() };
        if is_new {
            check_name(&namespace)?;
        }
        if self.catalog.record(&namespace).is_some() {
            return Err(format!("the collection {name} exists; {TAKEN}"));
        }
        let used = self.catalog.collections().map(|it| &it.namespace.database);
        let mut databases = used.chain(self.catalog.databases().map(|it| &it.name));
        if let Some(other) = databases.find(|other| *other != database && other.eq_ignore_ascii_case(database)) {
            return Err(format!("the database {other} differs from {database} only in case; {TAKEN}"));
        }
        check_return(&self.catalog, binned)?;
        check_returning_feed(&self.catalog, binned)?;
        let carried = self.catalog.chunks(binned).carry_to(&namespace);
        let is_beside = PageId::of_collection(&namespace) == PageId::of_collection(&binned.namespace);
        let restored = Collection { namespace, version: binned.version + 1, deletion: None, ..binned.clone() };
        self.layout.room.fit(&self.catalog, is_beside.then_some(binned), &restored)?;
        Ok([Edit::BeginRename(binned.namespace.clone(), restored)].into_iter().chain(carried).collect())
    }
}

/// A new name is one that a manifest could declare.
fn check_name(namespace: &Namespace) -> Result<(), String> {
    if namespace.is_temporary() {
        return Err(format!("the name {namespace} is reserved"));
    }
    let spec = CollectionSpec {
        cluster: "any".to_owned(),
        database: namespace.database.clone(),
        name: Some(namespace.collection.clone()),
        ..CollectionSpec::default()
    };
    validate(&Resource::Collection(ballast_crds::Collection::new("name", spec)), None)
        .map_err(|error| error.to_string())
}
