//! Events, which are a courtesy: nothing waits for one, and one that cannot be written is dropped.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::mpsc;

use super::api::{MANAGER, Trouble, call};

const QUEUE_LENGTH: usize = 256;
/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Notice {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Notice {
    pub(super) fn normal(reason: &str, note: String) -> Self {
        Self { warning: false, reason: reason.to_owned(), note }
    }

    pub(super) fn warning(reason: &str, note: String) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}

/// Writes each event as a new object. kube's recorder would fold "node 1 is lost" into an earlier "node 0 is lost".
pub(super) struct Events {
    queue: mpsc::Sender<Event>,
    pod: String,
}

impl Events {
    pub(super) fn start(client: Client, pod: String) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Event>(QUEUE_LENGTH);
        tokio::spawn(async move {
            let mut trouble = Trouble::default();
            while let Some(event) = waiting.recv().await {
                let events = Api::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
                trouble.check("write an event", call(events.create(&PostParams::default(), &event)).await);
            }
        });
        Self { queue, pod }
    }

    pub(super) fn publish(&self, regarding: ObjectReference, Notice { warning, reason, mut note }: Notice) {
        let [kind, namespace, name] =
            [&regarding.kind, &regarding.namespace, &regarding.name].map(|part| part.clone().unwrap_or_default());
        tracing::info!("{kind} {namespace}/{name}: {reason}: {note}");
        note.truncate(note.floor_char_boundary(NOTE_BYTES));
        let _ = self.queue.try_send(Event {
            metadata: ObjectMeta {
                namespace: Some(namespace),
                generate_name: Some(format!("{MANAGER}-")),
                ..ObjectMeta::default()
            },
            type_: Some(if warning { "Warning" } else { "Normal" }.to_owned()),
            action: Some("Reconcile".to_owned()),
            reason: Some(reason),
            note: Some(note),
            regarding: Some(regarding),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(MANAGER.to_owned()),
            reporting_instance: Some(self.pod.clone()),
            ..Event::default()
        });
    }
}
