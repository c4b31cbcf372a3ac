//! A local copy of what matters about one kind of object, kept current by a watch.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::api::{RETRY, Trouble, WATCH_SECONDS, explain, quietly};

/// A namespace, empty for a kind that has none, and a name.
pub(super) type Key = (String, String);
pub(super) type Objects<T> = BTreeMap<Key, Arc<T>>;
/// `None` until the first list is complete.
pub(super) type Mirror<T> = watch::Receiver<Option<Objects<T>>>;

/// Watches for as long as the process runs. An empty selector matches everything.
/// An object that `digest` cannot read keeps its last readable form.
pub(super) fn mirror<K, T>(api: Api<K>, selector: &str, digest: fn(K) -> Option<T>) -> Mirror<T>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    T: PartialEq + Send + Sync + 'static,
{
    let (objects, mirror) = watch::channel(None);
    let config = watcher::Config::default().labels(selector).timeout(WATCH_SECONDS);
    let events = watcher(api, config);
    tokio::spawn(async move {
        let (mut events, mut listing, mut trouble) = (pin!(events), Objects::new(), Trouble::default());
        let work = format!("watch {}", K::plural(&()));
        while let Some(event) = quietly(events.next()).await {
            let event = match event {
                // The watch is too old to resume, as after a restart of the API server. A new list follows.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                // A list that fails begins again with `Init`, which is therefore no sign of recovery.
                Ok(Event::Init) => Some(Event::Init),
                other => trouble.check(&work, other.map_err(explain)),
            };
            match event {
                Some(event) => drop(objects.send_if_modified(|objects| apply(event, digest, &mut listing, objects))),
                None => tokio::time::sleep(RETRY).await,
            }
        }
    });
    mirror
}

/// Returns whether `objects` changed. A new list replaces them only once it is whole.
fn apply<K: Resource, T: PartialEq>(
    event: Event<K>,
    digest: fn(K) -> Option<T>,
    listing: &mut Objects<T>,
    objects: &mut Option<Objects<T>>,
) -> bool {
    let key = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
    let entry = |object: K| {
        let key = key(&object);
        let value = digest(object).map(Arc::new).or_else(|| objects.as_ref()?.get(&key).cloned())?;
        Some((key, value))
    };
    match event {
        Event::Init => listing.clear(),
        Event::InitApply(object) => listing.extend(entry(object)),
        Event::InitDone => {
            *objects = Some(std::mem::take(listing));
            return true;
        }
        Event::Apply(object) => {
            let update = entry(object).zip(objects.as_mut());
            return update.is_some_and(|((key, value), objects)| objects.insert(key, value.clone()) != Some(value));
        }
        Event::Delete(object) => {
            return objects.as_mut().is_some_and(|objects| objects.remove(&key(&object)).is_some());
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    use super::*;

    fn pod(name: &str, generation: Option<i64>) -> Pod {
        serde_json::from_value(json!({"metadata": {"name": name, "generation": generation}})).unwrap()
    }

    #[test]
    fn a_broken_list_or_an_unreadable_object_hides_nothing() {
        let steps = [
            (Event::Init, None, false),
            (Event::InitApply(pod("a", Some(1))), None, false),
            (Event::InitApply(pod("unreadable", None)), None, false),
            (Event::InitDone, Some("a1"), true),
            (Event::Apply(pod("b", Some(2))), Some("a1b2"), true),
            (Event::Apply(pod("b", Some(2))), Some("a1b2"), false),
            (Event::Apply(pod("b", None)), Some("a1b2"), false),
            (Event::Init, Some("a1b2"), false),
            (Event::InitApply(pod("c", Some(3))), Some("a1b2"), false),
            (Event::Init, Some("a1b2"), false),
            (Event::InitApply(pod("b", None)), Some("a1b2"), false),
            (Event::InitDone, Some("b2"), true),
            (Event::Delete(pod("b", None)), Some(""), true),
        ];
        let (mut listing, mut objects) = (Objects::new(), None);
        for (event, expected, expected_change) in steps {
            let changed = apply(event, |pod: Pod| pod.metadata.generation, &mut listing, &mut objects);
            let shown =
                objects.as_ref().map(|all| all.iter().map(|(key, it)| format!("{}{it}", key.1)).collect::<String>());
            assert_eq!((shown.as_deref(), changed), (expected, expected_change));
        }
    }
}
