//! Builds a cluster's Pods, claims and Services.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ballast_control::catalog::Endpoint;
use ballast_crds::{PodOverrides, Security, StorageCluster};
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::MANAGER;
use super::spread::Spread;
use crate::credentials::{self, nodes_secret};

pub(super) const KAFKA_PORT: u16 = 9092;
/// Clients that come in here are told the external addresses.
pub(super) const EXTERNAL_KAFKA_PORT: u16 = 9094;
pub(super) const MONGO_PORT: u16 = 27017;
pub(super) const PEER_PORT: u16 = 7400;
const METRICS_PORT: u16 = 7402;
pub(super) const CLUSTER_LABEL: &str = "ballast.dev/cluster";
pub(super) const NODE_LABEL: &str = "ballast.dev/node";
pub(super) const TEMPLATE_LABEL: &str = "ballast.dev/template";
/// On the Pods that the disruption budget selects.
pub(super) const GUARD_LABEL: &str = "ballast.dev/guarded";
pub(super) const HOST_LABEL: &str = "kubernetes.io/hostname";
/// What makes a spread constraint a rule.
pub(super) const REQUIRED: &str = "DoNotSchedule";
pub(super) const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub(super) const CATALOG: &str = "catalog";
/// The keys of [`status_secret`].
pub(super) const TOKEN_KEY: &str = "token";
pub(super) const OPERATOR_NAMESPACE_KEY: &str = "operator-namespace";
const AGENT: &str = "agent";
const DATA_DIR: &str = "/data";
const KEYS_DIR: &str = "/keys";
/// For leaders to leave and running requests to end.
const GRACE_SECONDS: u32 = 60;
/// The image's user and group.
const USER: u32 = 65532;

pub(super) type Labels = BTreeMap<String, String>;

/// What all agents of this operator have in common.
#[derive(Clone)]
pub(super) struct Installation {
    pub image: String,
    pub pull_policy: String,
    pub pull_secrets: Vec<String>,
    /// The operator's own.
    pub namespace: String,
    /// The unspecified address of the Pod network's family. A Pod's own address would shut out port forwarding.
    pub listen: IpAddr,
    /// What follows a Service's namespace in its DNS name, such as `svc.cluster.local`.
    pub service_domain: String,
}

/// The kubelet puts `svc.<cluster domain>` on a Pod's search list. Without it, clients must complete the name.
pub(super) fn service_domain(resolv_conf: &str) -> String {
    let searched = resolv_conf.lines().filter_map(|line| line.strip_prefix("search")).flat_map(str::split_whitespace);
    // The first entry, <namespace>.svc.<cluster domain>, begins the same way in a namespace named "svc".
    let domain = searched.skip(1).find(|domain| domain.starts_with("svc."));
    domain.map_or("svc", |domain| domain.trim_end_matches('.')).to_owned()
}

fn identity(cluster: &str, component: &str) -> Labels {
    [(CLUSTER_LABEL, cluster), (COMPONENT_LABEL, component)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

/// None of the user's labels is copied: a tool that tracks the StorageCluster by one would prune whatever has it.
pub(super) fn labels(cluster: &str, component: &str) -> Labels {
    let common = [("app.kubernetes.io/name", "ballast"), ("app.kubernetes.io/managed-by", MANAGER)];
    identity(cluster, component)
        .into_iter()
        .chain(common.map(|(key, value)| (key.to_owned(), value.to_owned())))
        .collect()
}

pub(super) fn selector(cluster: &str, component: &str) -> String {
    identity(cluster, component).iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// What a cluster's operator and agents greet each other with. A new agent has nothing else to go by, and its address
/// may be one that a cluster of the same name in another namespace still dials.
pub(super) fn peer_name(namespace: &str, cluster: &str) -> String {
    format!("{namespace}/{cluster}")
}

/// What `ballast status` needs to ask the operator. Of documents, it shows only the keys at which chunks begin.
pub(super) fn status_secret(cluster: &str) -> String {
    format!("{cluster}.status")
}

pub(super) fn security(cluster: &StorageCluster) -> Security {
    cluster.spec.security.as_deref().cloned().unwrap_or_default()
}

/// The labels that select the cluster's Pods.
pub(super) fn agents(cluster: &StorageCluster) -> Labels {
    identity(&cluster.name_any(), AGENT)
}

/// Of the headless Service and the disruption budget.
pub(super) fn nodes_name(cluster: &str) -> String {
    format!("{cluster}-nodes")
}

pub(super) fn claim_name(cluster: &StorageCluster, slot: &Slot) -> String {
    format!("data-{}", slot.name(&cluster.name_any()))
}

/// By the Pod's name in DNS.
pub(super) fn endpoint(cluster: &StorageCluster, slot: &Slot, installation: &Installation) -> Endpoint {
    let (pod, namespace) = (slot.name(&cluster.name_any()), cluster.namespace().unwrap_or_default());
    let host = format!("{pod}.{}.{namespace}.{}", nodes_name(&cluster.name_any()), installation.service_domain);
    Endpoint { host, kafka_port: KAFKA_PORT, mongo_port: MONGO_PORT }
}

/// The Service and any Pod, in each form that DNS completes, and the near end of `kubectl port-forward`.
pub(super) fn client_names(cluster: &StorageCluster, installation: &Installation) -> Vec<String> {
    let (namespace, domain) = (cluster.namespace().unwrap_or_default(), &installation.service_domain);
    let endings =
        [String::new(), format!(".{namespace}"), format!(".{namespace}.svc"), format!(".{namespace}.{domain}")];
    let starts = [cluster.name_any(), format!("*.{}", nodes_name(&cluster.name_any()))];
    let names = starts.iter().flat_map(|start| endings.iter().map(move |ending| format!("{start}{ending}")));
    names.chain(["localhost", "127.0.0.1"].map(String::from)).collect()
}

pub(super) fn metadata(cluster: &StorageCluster, name: String, slot: Option<&Slot>) -> ObjectMeta {
    let mut labels = labels(&cluster.name_any(), AGENT);
    if let Some(slot) = slot {
        labels.extend(slot.labels());
        labels.insert(NODE_LABEL.to_owned(), slot.id.to_string());
    }
    ObjectMeta { name: Some(name), namespace: cluster.namespace(), labels: Some(labels), ..ObjectMeta::default() }
}

pub(super) fn owned(cluster: &StorageCluster, metadata: ObjectMeta) -> ObjectMeta {
    let mut owner = cluster.controller_owner_ref(&());
    // Some API servers ask for a further permission to set this, and nothing here needs it.
    owner.iter_mut().for_each(|owner| owner.block_owner_deletion = None);
    ObjectMeta { owner_references: owner.map(|owner| vec![owner]), ..metadata }
}

pub(super) fn typed<K: DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).expect("the builders follow the schema")
}

/// The Service that clients start from, and the headless one that gives each Pod its name.
pub(super) fn services(cluster: &StorageCluster) -> [Service; 2] {
    [(cluster.name_any(), false), (nodes_name(&cluster.name_any()), true)].map(|(name, is_headless)| {
        typed(json!({
            "metadata": owned(cluster, metadata(cluster, name, None)),
            "spec": {
                "clusterIP": is_headless.then_some("None"),
                // Clients learn a node's name before its probe has passed, and would cache a failed lookup.
                "publishNotReadyAddresses": is_headless,
                "selector": agents(cluster),
                "ports": [{"name": "kafka", "port": KAFKA_PORT}, {"name": "mongodb", "port": MONGO_PORT}],
            },
        }))
    })
}

pub(super) fn budget(cluster: &StorageCluster, minimum: usize) -> PodDisruptionBudget {
    let mut guarded = agents(cluster);
    guarded.insert(GUARD_LABEL.to_owned(), "true".to_owned());
    typed(json!({
        "metadata": owned(cluster, metadata(cluster, nodes_name(&cluster.name_any()), None)),
        "spec": {"minAvailable": minimum, "selector": {"matchLabels": guarded}, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
    }))
}

/// It has no owner, so it outlives the StorageCluster.
pub(super) fn claim(cluster: &StorageCluster, slot: &Slot) -> PersistentVolumeClaim {
    let storage = cluster.spec.storage_of(&slot.pool);
    typed(json!({
        "metadata": metadata(cluster, claim_name(cluster, slot), Some(slot)),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": storage.storage_class_name,
            "resources": {"requests": {"storage": storage.size.to_string()}},
        },
    }))
}

pub(super) fn pod(cluster: &StorageCluster, slot: &Slot, installation: &Installation, rule: Option<Spread>) -> Pod {
    let mut pod: Pod = typed(blueprint(cluster, slot, installation, rule));
    pod.metadata = owned(cluster, pod.metadata);
    pod.labels_mut().insert(TEMPLATE_LABEL.to_owned(), template(cluster, slot, installation));
    pod
}

fn blueprint(cluster: &StorageCluster, slot: &Slot, installation: &Installation, rule: Option<Spread>) -> Value {
    let name = slot.name(&cluster.name_any());
    let mut metadata = metadata(cluster, name.clone(), Some(slot));
    let overrides = overrides(cluster, slot, installation);
    metadata.labels.get_or_insert_default().extend(overrides.labels);
    metadata.annotations = Some(overrides.annotations);
    let mut affinity = overrides.affinity.unwrap_or_default();
    let apart = json!({"topologyKey": HOST_LABEL, "labelSelector": {"matchLabels": agents(cluster)}});
    let apart = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]});
    affinity.pod_anti_affinity.get_or_insert_with(|| typed(apart));
    let mut pool = agents(cluster);
    pool.insert(ballast_plan::POOL_LABEL.to_owned(), slot.pool.clone());
    let pool = json!({"matchLabels": pool});
    // By default a tainted machine counts as a place to go, so a rule waits for one that is not ready.
    let spread = |label, otherwise| json!({"topologyKey": label, "maxSkew": 1, "whenUnsatisfiable": otherwise, "labelSelector": pool});
    let mut constraints = vec![spread(cluster.spec.zone_label(), "ScheduleAnyway")];
    constraints.extend(rule.map(|rule| spread(rule.label(cluster), REQUIRED)));
    json!({
        "metadata": metadata,
        "spec": {
            "hostname": name,
            "subdomain": nodes_name(&cluster.name_any()),
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "topologySpreadConstraints": constraints,
            "affinity": affinity,
            "nodeSelector": overrides.node_selector,
            "tolerations": overrides.tolerations,
            "imagePullSecrets": overrides.image_pull_secrets,
            "priorityClassName": overrides.priority_class_name,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "containers": [container(cluster, slot, installation)],
            "volumes": [
                {"name": "data", "persistentVolumeClaim": {"claimName": claim_name(cluster, slot)}},
                {"name": "keys", "secret": {"secretName": nodes_secret(&cluster.name_any()), "defaultMode": 0o440}},
            ],
        },
    })
}

fn overrides(cluster: &StorageCluster, slot: &Slot, installation: &Installation) -> PodOverrides {
    let mut overrides = cluster.spec.pod_of(&slot.pool).cloned().unwrap_or_default();
    overrides.image_pull_secrets.extend(installation.pull_secrets.iter().map(|name| typed(json!({"name": name}))));
    overrides
}

/// A checksum of what the Pod is built from. The stored one cannot be compared, since admission may have changed it.
pub(super) fn template(cluster: &StorageCluster, slot: &Slot, installation: &Installation) -> String {
    checksum(&blueprint(cluster, slot, installation, None))
}

/// Fit for a label.
pub(super) fn checksum(value: &Value) -> String {
    format!("{:08x}", crc_fast::crc32_iscsi(value.to_string().as_bytes()))
}

pub(super) fn image<'a>(cluster: &'a StorageCluster, installation: &'a Installation) -> &'a str {
    cluster.spec.image.as_ref().unwrap_or(&installation.image)
}

fn container(cluster: &StorageCluster, slot: &Slot, installation: &Installation) -> Value {
    let resources = cluster.spec.resources_of(&slot.pool);
    let mut args = vec![
        AGENT.to_owned(),
        format!("--cluster={}", peer_name(&cluster.namespace().unwrap_or_default(), &cluster.name_any())),
        format!("--node={}", slot.id),
        format!("--dir={DATA_DIR}"),
        format!("--listen={}", installation.listen),
        format!("--kafka-port={KAFKA_PORT}"),
        format!("--mongo-port={MONGO_PORT}"),
        format!("--peer-port={PEER_PORT}"),
        format!("--external-kafka-port={EXTERNAL_KAFKA_PORT}"),
        format!("--metrics-port={METRICS_PORT}"),
        format!("--keys={KEYS_DIR}"),
    ];
    args.extend(credentials::agent_flags(&security(cluster)).map(String::from));
    args.extend(resources.and_then(|resources| resources.memory_limit()).map(|bytes| format!("--memory={bytes}")));
    // A Pod that requests nothing is the first to be evicted.
    let modest = json!({"requests": {"cpu": "100m", "memory": "256Mi"}});
    json!({
        "name": AGENT,
        "image": image(cluster, installation),
        "imagePullPolicy": installation.pull_policy,
        "args": args,
        "ports": [
            {"name": "kafka", "containerPort": KAFKA_PORT},
            {"name": "mongodb", "containerPort": MONGO_PORT},
            {"name": "peer", "containerPort": PEER_PORT},
            {"name": "kafka-external", "containerPort": EXTERNAL_KAFKA_PORT},
            {"name": "metrics", "containerPort": METRICS_PORT},
        ],
        // An agent opens this port once it has a catalog. No probe restarts it: elections deal with one that hangs.
        "readinessProbe": {"tcpSocket": {"port": KAFKA_PORT}, "periodSeconds": 1, "timeoutSeconds": 2},
        "resources": resources.map_or(modest, |resources| json!(resources.requirements())),
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": DATA_DIR}, {"name": "keys", "mountPath": KEYS_DIR, "readOnly": true}],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::fixtures::{cluster, installation, slot};
    use crate::kubernetes::snapshot::AgentPod;

    #[test]
    fn the_cluster_domain_comes_from_the_search_list() {
        let cases = [
            ("search ops.svc.corp.example svc.corp.example corp.example\nnameserver 10.0.0.10\n", "svc.corp.example"),
            ("nameserver 10.0.0.10\nsearch svc.svc.cluster.local. svc.cluster.local.\n", "svc.cluster.local"),
            ("nameserver 10.0.0.10\n", "svc"),
        ];
        for (resolv_conf, expected) in cases {
            assert_eq!(service_domain(resolv_conf), expected);
        }
    }

    #[test]
    fn a_claim_has_no_owner_and_nothing_has_the_users_labels() {
        let mut cluster = cluster(json!({"nodes": 3}));
        cluster.labels_mut().insert("app.kubernetes.io/instance".into(), "tracked".into());
        let (claim, pod) = (claim(&cluster, &slot(0)), pod(&cluster, &slot(0), &installation(), None));
        assert_eq!((claim.owner_references().len(), pod.owner_references().len()), (0, 1));
        assert!(!json!([claim, pod, services(&cluster)]).to_string().contains("tracked"));
    }

    #[test]
    fn a_pool_pod_gets_its_own_name_id_memory_and_volume() {
        let pool =
            json!({"name": "eu", "nodes": 1, "storage": {"size": "5Gi"}, "resources": {"limits": {"memory": "1Gi"}}});
        let cluster = cluster(json!({"nodes": 1, "pools": [pool]}));
        let slot = Slot { pool: "eu".into(), ordinal: 0, ..slot(1000) };
        let (pod, claim) = (pod(&cluster, &slot, &installation(), None), json!(claim(&cluster, &slot)));
        let spec = json!(pod.spec);
        let args = spec["containers"][0]["args"].as_array().unwrap();
        assert!(args.contains(&json!("--node=1000")) && args.contains(&json!("--memory=1073741824")), "{args:?}");
        assert!(args.contains(&json!("--cluster=shop/demo")), "{args:?}");
        assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "5Gi");
        assert_eq!(spec["volumes"][0]["persistentVolumeClaim"]["claimName"], claim["metadata"]["name"]);
        assert_eq!(endpoint(&cluster, &slot, &installation()).host, "demo-eu-0.demo-nodes.shop.svc.cluster.local");
        assert_eq!(
            (&spec["hostname"], &spec["subdomain"]),
            (&json!("demo-eu-0"), &json!(services(&cluster)[1].name_any()))
        );
        assert_eq!(AgentPod::of(pod).unwrap().slot, slot);
    }
}
