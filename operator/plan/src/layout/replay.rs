//! Keeps what a Replay collection is rebuilt from.

use ballast_control::catalog::{Catalog, Collection, Deletion, ShardKind, Topic};
use ballast_control::settings::{Config, TOPIC};
use ballast_crds::{Kind, ResourceKey};

use super::{Effect, Hold, Layout, namespace_of};
use crate::status::NEEDED_FOR_REPLAY;

/// A rebuild stops if tombstones are purged ahead of it, so it gets a day, which is Kafka's default.
const MIN_DELETE_RETENTION_MS: i64 = 86_400_000;

/// Compaction alone keeps each key's last record, which is all that a rebuild needs.
pub(super) fn check_retention(topic: &str, config: &Config) -> Result<(), String> {
    let policy = TOPIC.get::<String>(config, "cleanup.policy");
    if policy.contains("compact") && TOPIC.get::<i64>(config, "delete.retention.ms") < MIN_DELETE_RETENTION_MS {
        return Err(format!(
            "delete.retention.ms could drop deletions of {topic} that recovery: Replay needs; \
             set it to at least {MIN_DELETE_RETENTION_MS}"
        ));
    }
    let deletes = policy.contains("delete");
    let limit =
        ["retention.ms", "retention.bytes"].into_iter().find(|name| deletes && TOPIC.get::<i64>(config, name) >= 0);
    limit.map_or(Ok(()), |limit| {
        Err(format!(
            "{limit} could drop records of {topic} that recovery: Replay needs; set it to -1, or cleanup.policy to compact"
        ))
    })
}

/// Refuses settings that could take records from a Replay collection.
pub(super) fn check_new_config(catalog: &Catalog, topic: &Topic, config: &Config) -> Result<(), String> {
    let Some(why) = check_retention(&topic.name, config).err().filter(|_| *config != topic.config) else {
        return Ok(());
    };
    check_unneeded(catalog, topic).map_err(|need| format!("{need}: {why}"))
}

pub(super) fn check_unneeded(catalog: &Catalog, topic: &Topic) -> Result<(), String> {
    let need = |it: &Collection| Err(format!("the collection {} is rebuilt from {}", it.namespace, topic.name));
    catalog.replayer(topic.id).map_or(Ok(()), need)
}

/// Nothing has guarded the topic of a collection in the bin.
pub(super) fn check_return(catalog: &Catalog, binned: &Collection) -> Result<(), String> {
    let Some(source) = binned.source.as_ref().filter(|_| binned.kind == ShardKind::Replay) else { return Ok(()) };
    let topic = catalog.topics().find(|topic| topic.id == source.topic);
    let topic = topic.ok_or("the topic that it is rebuilt from is deleted; undelete that first")?;
    check_retention(&topic.name, &topic.config)
}

impl Layout<'_> {
    pub(crate) fn held_deletion(&self, key: &ResourceKey) -> Option<&Hold> {
        self.holds.get(key)?.iter().find(|hold| hold.reason == NEEDED_FOR_REPLAY && hold.effect == Effect::Blocks)
    }

    /// It waits for as long as a Replay collection needs the topic.
    pub(super) fn delete_topic(&mut self, key: &ResourceKey, topic: &Topic) {
        let Self { declared, catalog, .. } = *self;
        let Err(need) = check_unneeded(catalog, topic) else {
            return self.edit(key, self.topic_deletion(topic, Deletion::UNDATED));
        };
        let is_going = |replayer: &Collection| {
            let mut own = declared.collections.iter().filter(|it| namespace_of(it) == replayer.namespace);
            own.any(|it| declared.deletions.contains(&Kind::Collection.key(&it.metadata)))
        };
        if catalog.replayer(topic.id).is_some_and(is_going) {
            self.changing.insert(key.clone());
        } else {
            self.hold(key, Effect::Blocks.because(NEEDED_FOR_REPLAY, format!("{need}; delete that collection first")));
        }
    }
}
