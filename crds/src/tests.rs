use std::path::Path;
use std::{env, fs};

use serde_json::json;

use super::*;

fn manifest(kind: &str, name: &str, spec: &str) -> String {
    format!("apiVersion: ballast.dev/v1alpha1\nkind: {kind}\nmetadata:\n  name: {name}\nspec: {{{spec}}}\n")
}

/// The refusal, or an empty string.
fn apply(kind: &str, name: &str, spec: &str, old_spec: Option<&str>) -> String {
    let old = old_spec.map(|spec| parse_manifest(&manifest(kind, name, spec)).unwrap().remove(0));
    let outcome = parse_manifest(&manifest(kind, name, spec)).and_then(|new| validate(&new[0], old.as_ref()));
    outcome.err().map(|error| error.to_string()).unwrap_or_default()
}

fn assert_outcome(outcome: &str, expected: &str, given: &str) {
    assert!(outcome.contains(expected) && outcome.is_empty() == expected.is_empty(), "{given} gave {outcome:?}");
}

#[test]
fn the_chart_holds_the_generated_crds() {
    for kind in Kind::ALL {
        let mut definition = kind.definition();
        definition.metadata.annotations = Some([("helm.sh/resource-policy".to_owned(), "keep".to_owned())].into());
        let yaml = serde_saphyr::to_string(&definition).unwrap();
        assert_eq!(serde_saphyr::from_str::<serde_json::Value>(&yaml).unwrap(), json!(definition));
        assert!(!yaml.contains("{{"), "Helm would take this for a template action");
        let heading = format!("# Generated from crds/src by `{UPDATE_COMMAND}`. Do not edit.\n");
        let generated = ["{{ if .Values.crds.install -}}\n", &heading, &yaml, "{{- end }}\n"].concat();
        assert_generated(&format!("charts/ballast/templates/crd-{}.yaml", definition.spec.names.plural), &generated);
    }
}

pub(crate) const UPDATE_COMMAND: &str = "UPDATE_CRDS=1 cargo test -p ballast-crds";

pub(crate) fn assert_generated(file: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file);
    if env::var_os("UPDATE_CRDS").is_some() {
        fs::write(&path, generated).unwrap();
    }
    assert!(
        fs::read_to_string(&path).is_ok_and(|stored| stored == generated),
        "{file} is stale: run `{UPDATE_COMMAND}`"
    );
}

#[test]
fn a_grant_names_one_thing() {
    let cases = [
        ("{topic: 'Order_*', access: Write}, {collection: '*', access: Read}, {cluster: true, access: Admin}", ""),
        ("{group: g, access: Read}, {transactionalId: t, access: Write}, {collection: shop.a.b, access: Read}", ""),
        ("{access: Read}", "exactly one of"),
        ("{cluster: false, access: Read}", "exactly one of"),
        ("{topic: a, group: a, access: Read}", "exactly one of"),
        ("{topic: a}", "access: required"),
        ("{topic: a, access: read}", "must be Read or Write or Admin"),
        ("{collection: orders, access: Read}", "as database.collection"),
    ];
    for (grants, expected) in cases {
        assert_outcome(
            &apply("StorageUser", "me", &format!("cluster: demo, grants: [{grants}]"), None),
            expected,
            grants,
        );
    }
}

#[test]
fn a_new_cluster_is_checked() {
    let cases = [
        ("nodes: 3", ""),
        ("nodes: 3, storage: {size: 1.5Ti, storageClassName: fast}, resources: {limits: {memory: 1Gi, cpu: 2}}", ""),
        ("nodes: 3, pools: [{name: eu, nodes: 3, storage: {size: 500Gi}}], shards: 3, resources: null", ""),
        ("nodes: 5, replication: {replicas: 5, minInSync: 4, durability: Replicated}", ""),
        ("nodes: 3, kafka: {config: {auto.create.topics.enable: false, num.partitions: 6}}", ""),
        ("nodes: 3, kafka: {config: {log.dirs: /data}}", r#"spec.kafka.config: the setting "log.dirs" is not"#),
        ("nodes: 3, mongodb: {config: {ttlMonitorSleepSecs: 1, cursorTimeoutMillis: '500'}}", ""),
        ("nodes: 3, mongodb: {config: {notablescan: true}}", r#"spec.mongodb.config: the setting "notablescan" is"#),
        ("", "StorageCluster demo is invalid: spec.nodes: required"),
        ("nodes: 0", "spec.nodes: must be at least 1"),
        ("nodes: 99999999999", "spec.nodes: must be at most 1000"),
        ("nodes: '3'", r#"spec.nodes: must be an integer, not "3""#),
        ("nodes: 3, balancer: {enabled: false, bandwidth: 50Mi}, replaceLostNodeAfter: 1h30m", ""),
        ("nodes: 3, balancer: {speed: 1}", "spec.balancer.speed: unknown field"),
        ("nodes: 3, balancer: {bandwidth: 0}", "spec.balancer.bandwidth"),
        ("nodes: 3, replaceLostNodeAfter: 5 minutes", "spec.replaceLostNodeAfter"),
        ("nodes: 3, replaceLostNodeAfter: ''", "spec.replaceLostNodeAfter"),
        ("nodes: 3, security: {}, paused: true, keepDeletedFor: 0s, external: {type: NodePort, host: '{pod}.a'}", ""),
        ("nodes: 3, security: {authoritySecret: ca, certificateSecret: a.b, certificateLifetime: 1h30m}", ""),
        ("nodes: 3, security: {certificateLifetime: 9s}", "at least 10s"),
        ("nodes: 3, security: {authoritySecret: ../ca}", "spec.security.authoritySecret"),
        ("nodes: 3, security: {tls: false, certificateSecret: mine}", "no use with tls: false"),
        ("nodes: 3, pod: {labels: {team: a}, tolerations: [{key: k}], imagePullSecrets: [{name: s}]}", ""),
        ("nodes: 3, pod: {labels: {ballast.dev/node: '1'}}", "the operator sets the labels"),
        ("nodes: 3, pod: {affinity: {nodeAfinity: {}}}", "spec.pod.affinity.nodeAfinity: unknown field"),
        ("nodes: 3, external: {type: NodePort, sourceRanges: [10.0.0.0/8]}", "needs type: LoadBalancer"),
        ("nodes: 3, storage: {size: 10GB}", r#"spec.storage.size: "10GB" is not valid"#),
        ("nodes: 3, resources: {limits: {memory: 512m}}", "spec.resources.limits.memory"),
        ("nodes: 3, replication: {replicas: 2, minInSync: 3}", "minInSync cannot be above replicas"),
        ("nodes: 5, replication: {minInSync: 4}", "minInSync cannot be above replicas, which defaults to 3"),
        ("nodes: 3, replication: {durability: disk}", "must be Disk or Replicated"),
        ("nodes: 3, pools: [{name: default, nodes: 1}]", "spec.pools[0]: the pool named default"),
        ("nodes: 3, pools: [{name: EU, nodes: 1}]", "part of Pod names"),
        ("nodes: 3, pools: [{name: eu, nodes: 1}, {name: eu, nodes: 2}]", r#"spec.pools[1].name: "eu" appears twice"#),
    ];
    for (spec, expected) in cases {
        assert_outcome(&apply("StorageCluster", "demo", spec, None), expected, spec);
    }
}

#[test]
fn new_data_resources_are_checked() {
    let cases = [
        ("Topic", "name: Order_Events, partitions: 24, config: {retention.ms: -1, max.message.bytes: '5'}", ""),
        ("Topic", "name: 'a b'", "must be a Kafka topic name"),
        ("Topic", "name: '..'", "must be a Kafka topic name"),
        ("Topic", "name: __consumer_offsets", "internal topics"),
        ("Topic", "partitions: 10001", "spec.partitions: must be at most 10000"),
        ("Topic", "config: {min.insync.replicas: 1}, replication: {minInSync: 2}", "contradicts minInSync"),
        ("Topic", "config: {no.such: true}", r#""no.such" is not supported"#),
        ("Topic", "config: {cleanup.policy: keep}", r#""cleanup.policy" must be a list out of"#),
        ("Topic", "config: {retention.ms: -2}", r#""retention.ms" must be an integer of at least -1"#),
        ("Topic", "config: {max.message.bytes: [1]}", r#""max.message.bytes" must be an integer"#),
        ("Collection", "database: shop, name: paid.Orders, shardKey: [{field: a.b}, {field: _id, hashed: true}]", ""),
        ("Collection", "database: x0, chunkSize: 1Mi", ""),
        ("Collection", "database: shop, chunkSize: 1024Mi", ""),
        ("Collection", "database: shop, chunkSize: 1025Mi", "from 1Mi to 1Gi"),
        ("Collection", "database: shop, chunkSize: 512Ki", "from 1Mi to 1Gi"),
        ("Collection", "database: a.b", "must be a MongoDB database name"),
        ("Collection", r"database: 'a\b'", "must be a MongoDB database name"),
        ("Collection", "database: config", "reserved"),
        ("Collection", "database: shop, name: a$b", "must be a MongoDB collection name"),
        ("Collection", r#"database: shop, name: "a\0""#, "must be a MongoDB collection name"),
        ("Collection", "database: shop, name: system.views", "reserved"),
        ("Collection", "database: shop, shardKey: []", "spec.shardKey: must have at least 1"),
        ("Collection", "database: shop, shardKey: {_id: hashed}", "spec.shardKey: must be a list"),
        ("Collection", "database: shop, shardKey: [{field: a..b}]", "dotted path"),
        ("Collection", "database: shop, shardKey: [{field: a}, {field: a}]", "names a field twice"),
        ("Collection", "database: d, shardKey: [{field: a, hashed: true}, {field: b, hashed: true}]", "at most one"),
        ("Collection", "database: d, shardKey: [{field: a.b}, {field: a}]", "inside another"),
        ("Collection", "database: d, shardKey: [{field: ab}, {field: a}]", ""),
        ("ShardZone", "nodeSelector: {a/b: c}, ranges: [{collection: c, min: {}, max: {k: {$maxKey: 1}}}]", ""),
        ("ShardZone", "nodeSelector: {ssd: true}", "spec.nodeSelector.ssd: must be a string"),
        ("ShardZone", "ranges: [{collection: c, min: {}}]", "spec.ranges[0].max: required"),
    ];
    for (kind, spec, expected) in cases {
        assert_outcome(&apply(kind, "it", &format!("cluster: demo, {spec}"), None), expected, spec);
    }
}

#[test]
fn an_index_is_checked() {
    let cases = [
        ("keys: [{field: email}, {field: createdAt, descending: true}], name: mail, unique: true", ""),
        ("keys: [{field: _id, hashed: true}], sparse: true", ""),
        ("keys: [{field: at}], expireAfterSeconds: 0, partialFilterExpression: '{}'", ""),
        ("keys: []", "spec.indexes[0].keys: must have at least 1"),
        ("keys: [{field: $a}]", "dotted path"),
        ("keys: [{field: _id}]", "always exists"),
        ("keys: [{field: a}], name: _id_", "cannot be named"),
        ("keys: [{field: a, hashed: true, descending: true}]", "cannot be descending"),
        ("keys: [{field: a, hashed: true}, {field: b, hashed: true}]", "at most one"),
        ("keys: [{field: a, hashed: true}], unique: true", "cannot be unique"),
        ("keys: [{field: a}], sparse: true, partialFilterExpression: '{}'", "both sparse"),
        ("keys: [{field: a}, {field: b}], expireAfterSeconds: 1", "one key"),
        ("keys: [{field: a}], expireAfterSeconds: -1", "must be at least 0"),
    ];
    for (index, expected) in cases {
        let spec = format!("cluster: demo, database: d, indexes: [{{{index}}}]");
        assert_outcome(&apply("Collection", "it", &spec, None), expected, index);
    }
}

#[test]
fn names_must_fit_what_they_name() {
    let cases = [
        ("StorageCluster", "a".repeat(40), "nodes: 1", ""),
        ("StorageCluster", "a".repeat(41), "nodes: 1", "names Pods and Services"),
        ("StorageCluster", "a.b".to_owned(), "nodes: 1", "names Pods and Services"),
        ("Topic", "Orders".to_owned(), "cluster: demo", r#"metadata.name: "Orders" is not valid"#),
        ("Topic", "a".repeat(250), "cluster: demo", "at most 249"),
        ("Collection", "a".repeat(250), "cluster: demo, database: shop", ""),
        ("Collection", "a".repeat(251), "cluster: demo, database: shop", "at most 255"),
        ("ShardZone", "shard".to_owned(), "cluster: demo", "names the zone's shards"),
        ("StorageUser", "admin".to_owned(), "cluster: demo", "already has the user admin"),
        ("StorageUser", "a.b".to_owned(), "cluster: demo", "is the login"),
        ("Bucket", "mine".to_owned(), "cluster: demo", "Bucket mine is invalid: kind: must be one of"),
    ];
    for (kind, name, spec, expected) in cases {
        assert_outcome(&apply(kind, &name, spec, None), expected, &name);
    }
}

#[test]
fn changes_are_checked() {
    let keyed = "cluster: a, database: d, shardKey: [{field: k}]";
    let cases = [
        ("Topic", "cluster: a, partitions: 2", "cluster: a, partitions: 3, name: it", ""),
        ("Topic", "cluster: a, partitions: 2", "cluster: a", "partitions cannot be reduced"),
        ("Topic", "cluster: a", "cluster: b", "cluster cannot be changed"),
        ("Topic", "cluster: a", "cluster: a, name: other", "spec.name cannot be changed"),
        ("Topic", "cluster: a, name: other", "cluster: a", "spec.name cannot be changed"),
        ("Collection", "cluster: a, database: d", keyed, ""),
        ("Collection", keyed, "cluster: a, database: d, shardKey: [{field: k, hashed: false}]", ""),
        ("Collection", keyed, "cluster: a, database: d, shardKey: [{field: k, hashed: true}]", "once it is set"),
        ("Collection", keyed, "cluster: a, database: d", "once it is set"),
        ("Collection", "cluster: a, database: d", "cluster: a, database: e", "database cannot be changed"),
        ("ShardZone", "cluster: a", "cluster: b", "cluster cannot be changed"),
    ];
    for (kind, old, new, expected) in cases {
        assert_outcome(&apply(kind, "it", new, Some(old)), expected, new);
    }
}

#[test]
fn writes_source_and_change_topic_are_checked() {
    let (any, source, replay) = ("writes: AnyReplica", "source: {topic: t}", "source: {topic: t, recovery: Replay}");
    let cases = [
        (None, "writes: AnyReplica, indexes: [{keys: [{field: a}]}]", ""),
        (None, "source: {topic: t}, changeTopic: u", ""),
        (None, "writes: AnyReplica, source: {topic: t}", "takes no writes"),
        (None, "writes: AnyReplica, changeTopic: u", "different orders"),
        (None, "source: {topic: t, recovery: Replay}, changeTopic: u", "publish every change again"),
        (None, "source: {topic: t}, changeTopic: t", "feed itself"),
        (None, "writes: AnyReplica, indexes: [{keys: [{field: a}], unique: true}]", "each accept the same key"),
        (Some(""), "writes: Leader, changeTopic: u", ""),
        (Some(""), any, "writes cannot be changed"),
        (Some(any), "", "writes cannot be changed"),
        (Some(""), source, "added or removed"),
        (Some(source), "", "added or removed"),
        (Some(source), replay, "recovery cannot be changed"),
        (Some(source), "source: {topic: u, pipeline: '[]', recovery: Replicas}", ""),
        (Some(any), "writes: AnyReplica, shardKey: [{field: _id}]", "shardKey cannot be added"),
    ];
    for (old, new, expected) in cases {
        let spec = |fields| format!("cluster: a, database: d, {fields}");
        assert_outcome(&apply("Collection", "it", &spec(new), old.map(spec).as_deref()), expected, new);
    }
}

#[test]
fn a_manifest_reads_the_same_however_it_was_saved() {
    let (cluster, topic) = (manifest("StorageCluster", "demo", "nodes: 3"), manifest("Topic", "t", "cluster: demo"));
    let plain = parse_manifest(&format!("{cluster}---\n{topic}")).unwrap();
    assert_eq!(
        plain.iter().map(|resource| resource.key().to_string()).collect::<Vec<_>>(),
        ["StorageCluster demo", "Topic t"]
    );
    let saved =
        format!("\u{feff}# head\n---\n{cluster}---\n# nothing\n---\n\n--- # next\n{topic}---\n").replace('\n', "\r\n");
    assert_eq!(parse_manifest(&saved).unwrap(), plain);
    assert_eq!(serde_json::from_value::<Vec<Resource>>(json!(plain)).unwrap(), plain);
    assert_eq!(parse_manifest("").unwrap(), []);
}

#[test]
fn broken_manifests_name_the_cause() {
    let cases = [
        ("a: [".to_owned(), "not valid YAML"),
        ("[".repeat(100_000), "not valid YAML"),
        ("just words".to_owned(), "document 1 is invalid: kind"),
        ("kind: Topic".to_owned(), "metadata: required"),
        (manifest("Topic", "t", "cluster: a").replace("v1alpha1", "v1"), "apiVersion: must be ballast.dev/v1alpha1"),
        (" ".repeat(17 << 20), "larger than 16 MiB"),
    ];
    for (text, expected) in cases {
        assert_outcome(&parse_manifest(&text).unwrap_err().to_string(), expected, expected);
    }
}

#[test]
fn settings_become_kafkas_text() {
    let config = json!({"max.message.bytes": 2e6, "retention.ms": "-1", "message.timestamp.after.max.ms": i64::MAX});
    let spec: TopicSpec = serde_json::from_value(json!({"cluster": "a", "config": config})).unwrap();
    assert_eq!(spec.settings().unwrap().into_values().collect::<Vec<_>>(), ["2000000", "9223372036854775807", "-1"]);
}

#[test]
fn patience_with_a_lost_node_adds_its_units_up() {
    for (given, seconds) in [(json!(null), 300), (json!("0s"), 0), (json!("90s"), 90), (json!("1h30m5s"), 5405)] {
        let spec: StorageClusterSpec =
            serde_json::from_value(json!({"nodes": 1, "replaceLostNodeAfter": given})).unwrap();
        assert_eq!(spec.lost_node_patience().as_secs(), seconds);
    }
}

#[test]
fn a_pool_inherits_what_it_leaves_unset() {
    let spec: StorageClusterSpec = serde_json::from_value(json!({
        "nodes": 1,
        "storage": {"size": "1G", "storageClassName": "fast"},
        "resources": {"limits": {"memory": "1.5Gi", "cpu": 2}},
        "pools": [{"name": "eu", "nodes": 1, "storage": {"size": "2000Ki"}}],
    }))
    .unwrap();
    let (storage, resources) = (spec.storage_of("eu"), spec.resources_of("eu").unwrap());
    assert_eq!((storage.size.bytes(), storage.storage_class_name.as_deref()), (Some(2_048_000), Some("fast")));
    assert_eq!(spec.storage_of(DEFAULT_POOL).size.bytes(), Some(1_000_000_000));
    assert_eq!(resources.memory_limit(), Some(3 << 29));
    assert_eq!(json!(resources.requirements()), json!({"limits": {"cpu": "2", "memory": "1.5Gi"}}));
}
