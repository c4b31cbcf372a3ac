//! The settings of a topic, a broker or a group, each with where its value comes from.

use ballast_control::catalog::{Catalog, Node, Topic};
use ballast_control::settings::{
    BROKER, DEFAULT_REPLICAS, Kind, MIN_IN_SYNC, OFFSETS_TOPIC, Setting, TOPIC, TRANSACTIONS_TOPIC,
};

use super::resource;

/// By Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Topic = 1,
    StaticBroker = 4,
    Default = 5,
}

/// By Kafka's numbers.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

pub(super) struct Entry {
    pub(super) name: &'static str,
    pub(super) type_: Type,
    pub(super) is_read_only: bool,
    /// Never empty. The first is in effect, and hides the others.
    pub(super) synonyms: Vec<(&'static str, String, Source)>,
}

impl Entry {
    pub(super) fn value(&self) -> &str {
        &self.synonyms[0].1
    }

    pub(super) fn source(&self) -> Source {
        self.synonyms[0].2
    }

    /// A setting as the brokers have it.
    fn inherited(catalog: &Catalog, setting: &Setting) -> Self {
        let name = setting.broker_name;
        let set = catalog.broker_config().get(name).filter(|&value| name != MIN_IN_SYNC || value != setting.default);
        let set = set.map(|value| (name, value.clone(), Source::StaticBroker));
        let type_ = match setting.kind {
            Kind::Boolean => Type::Boolean,
            Kind::Word(_) => Type::Text,
            Kind::Int(..) | Kind::IntOr(..) => Type::Int,
            Kind::Long(_) => Type::Long,
            Kind::Ratio => Type::Double,
            Kind::Words(_) => Type::List,
        };
        let synonyms = set.into_iter().chain([(name, setting.default.to_owned(), Source::Default)]).collect();
        Self { name, type_, is_read_only: true, synonyms }
    }

    fn fact(name: &'static str, type_: Type, value: impl ToString) -> Self {
        Self { name, type_, is_read_only: true, synonyms: vec![(name, value.to_string(), Source::StaticBroker)] }
    }
}

pub(super) fn of_topic(catalog: &Catalog, topic: &Topic) -> impl Iterator<Item = Entry> {
    TOPIC.0.iter().map(move |setting| {
        let mut entry = Entry { name: setting.name, is_read_only: false, ..Entry::inherited(catalog, setting) };
        if let Some(own) = topic.config.get(setting.name) {
            entry.synonyms.insert(0, (setting.name, own.clone(), Source::Topic));
        }
        // It is capped by the topic's replicas, and a client must not count on more.
        if setting.name == MIN_IN_SYNC {
            entry.synonyms[0].1 = topic.replication.min_in_sync.to_string();
        }
        entry
    })
}

pub(super) fn of_broker(catalog: &Catalog, node: &Node, address: String) -> Vec<Entry> {
    let partitions = |name| catalog.topic(name).map_or(0, |topic| topic.partitions);
    let facts = [
        Entry::fact("advertised.listeners", Type::List, address),
        Entry::fact("broker.id", Type::Int, node.id),
        Entry::fact("node.id", Type::Int, node.id),
        Entry::fact("offsets.topic.num.partitions", Type::Int, partitions(OFFSETS_TOPIC)),
        Entry::fact("transaction.state.log.num.partitions", Type::Int, partitions(TRANSACTIONS_TOPIC)),
    ];
    let replicas = catalog.broker_config().get(DEFAULT_REPLICAS).map(|it| Entry::fact(DEFAULT_REPLICAS, Type::Int, it));
    let rack = crate::leaders::rack(node).map(|rack| Entry::fact("broker.rack", Type::Text, rack));
    // The other topic settings have no counterpart on Kafka's brokers, or none that tools read.
    let has_counterpart = |setting: &&Setting| {
        setting.broker_name != setting.name
            || ["compression.type", MIN_IN_SYNC, "unclean.leader.election.enable"].contains(&setting.name)
    };
    let settings = BROKER.0.iter().chain(TOPIC.0.iter().filter(has_counterpart));
    settings.map(|setting| Entry::inherited(catalog, setting)).chain(facts).chain(replicas).chain(rack).collect()
}

/// Every group has the brokers' values.
pub(super) fn of_group(catalog: &Catalog) -> impl Iterator<Item = Entry> {
    BROKER.0.iter().filter_map(|setting| {
        let name = setting.name.strip_prefix("group.").filter(|name| name.starts_with("consumer."))?;
        Some(Entry { name, ..Entry::inherited(catalog, setting) })
    })
}

pub(super) fn null_value(name: &str) -> String {
    format!("the setting {name:.100} has no value")
}

pub(super) fn unsupported(kind: i8) -> String {
    match kind {
        resource::BROKER_LOGGER => "broker loggers are not supported".to_owned(),
        resource::CLIENT_METRICS => "client metrics are not supported".to_owned(),
        other => format!("there is no resource type {other}"),
    }
}
