//! What members ask for, and the topics that it comes to.

use std::collections::{BTreeMap, BTreeSet};

use ballast_control::OwnerId;
use kafka_protocol::ResponseError::InvalidRegularExpression;
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::assignors::Assignor;
use crate::error::Failure;
use crate::groups::{MAX_NAME_BYTES, Name, World};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// An owner with its number of partitions.
pub(super) type Extent = (OwnerId, u32);

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subscription {
    /// Sorted.
    pub(super) topics: Vec<Name>,
    /// Empty if there is none.
    pub(super) pattern: Name,
    /// The user who gave the pattern. It matches only what that user may read.
    pub(super) reader: Option<Name>,
    pub(super) assignor: Option<Assignor>,
}

impl Subscription {
    pub(super) fn set_topics<'a>(&mut self, topics: impl Iterator<Item = &'a str>) {
        self.topics = topics.collect::<BTreeSet<_>>().into_iter().map(Name::from).collect();
    }

    pub(super) fn bytes(&self) -> usize {
        self.pattern.len() + self.topics.iter().map(|topic| 32 + topic.len()).sum::<usize>()
    }
}

/// A group's subscriptions. Members with the same one form a class, and most groups have one class.
#[derive(Default)]
pub(super) struct Classes {
    /// All that exist and are subscribed to, sorted.
    pub(super) topics: Vec<Extent>,
    /// For each topic, its classes, sorted.
    pub(super) of_topic: Vec<Vec<usize>>,
    pub(super) of_member: Vec<usize>,
    pub(super) count: usize,
}

/// Remembers what the members' patterns match, until the topics change.
#[derive(Default)]
pub(super) struct Resolver {
    shape: u64,
    matches: BTreeMap<Name, Vec<Extent>>,
}

impl Resolver {
    pub(super) fn bytes(&self) -> usize {
        self.matches.iter().map(|(pattern, topics)| pattern.len() + size_of_val(&**topics)).sum()
    }

    /// Remembers nothing, since the member may yet be refused.
    pub(super) fn check(&self, pattern: &str) -> Result<(), Failure> {
        if pattern.is_empty() || self.matches.contains_key(pattern) { Ok(()) } else { compile(pattern).map(drop) }
    }

    fn matches(&mut self, pattern: &Name, world: &World) -> Result<&[Extent], Failure> {
        if std::mem::replace(&mut self.shape, world.shape) != world.shape {
            self.matches.clear();
        }
        if !pattern.is_empty() && !self.matches.contains_key(pattern) {
            let regex = compile(pattern)?;
            let topics = world.topics.all().iter().filter(|topic| regex.is_match(topic.name.as_bytes()));
            self.matches.insert(pattern.clone(), topics.map(|topic| (topic.owner, topic.partitions)).collect());
        }
        Ok(self.matches.get(pattern).map_or(&[], Vec::as_slice))
    }

    pub(super) fn classes<'a>(&mut self, members: impl Iterator<Item = &'a Subscription>, world: &World) -> Classes {
        let mut classes = BTreeMap::new();
        let mut topics = BTreeMap::<Extent, Vec<usize>>::new();
        let of_member = members.map(|subscription| {
            let next = classes.len();
            *classes.entry(subscription).or_insert_with(|| {
                let named = subscription.topics.iter().flat_map(|name| world.topic(name));
                let matched = self.matches(&subscription.pattern, world).unwrap_or_default().iter().copied();
                let reader = subscription.reader.as_deref();
                let matched = matched.filter(|&(topic, _)| reader.is_none_or(|user| world.may_read(user, topic)));
                for topic in named.map(|topic| (topic.owner, topic.partitions)).chain(matched).collect::<BTreeSet<_>>()
                {
                    topics.entry(topic).or_default().push(next);
                }
                next
            })
        });
        let of_member = of_member.collect();
        let patterns: BTreeSet<_> = classes.keys().map(|subscription| &subscription.pattern).collect();
        self.matches.retain(|pattern, _| patterns.contains(pattern));
        let (topics, of_topic) = topics.into_iter().unzip();
        Classes { topics, of_topic, of_member, count: classes.len() }
    }
}

/// A pattern must match a whole name. Names are ASCII, as the classes of RE2 are.
fn compile(pattern: &str) -> Result<Regex, Failure> {
    let invalid =
        |cause: String| Failure::new(InvalidRegularExpression, format!("the topic pattern is invalid: {cause:.1000}"));
    if pattern.len() > MAX_NAME_BYTES {
        return Err(invalid(format!("it is over {MAX_NAME_BYTES} bytes")));
    }
    let build = |pattern: &str| {
        let built = |unicode| RegexBuilder::new(pattern).unicode(unicode).size_limit(MAX_COMPILED_BYTES).build();
        built(false).or_else(|_| built(true)).map_err(|error| invalid(error.to_string()))
    };
    // Alone first, or `a)|(b` would pass.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$")))
}
