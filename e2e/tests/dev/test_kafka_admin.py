"""Topics and settings through Kafka's admin requests, and the Topic resources that mirror them."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions, NewTopic
from kafka.protocol.admin import (
    AlterConfigsRequest,
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
    DescribeConfigsRequest,
    IncrementalAlterConfigsRequest,
    ListConfigResourcesRequest,
)
from kafka.protocol.metadata import MetadataRequest

from harness import manifests
from harness.admin import Admin
from harness.clients import consume, produce
from harness.waiting import wait_for
from harness.wire import KafkaConnection, record_batch

UNKNOWN_TOPIC, TIMED_OUT, TOO_LARGE, INVALID_CONFIG, INVALID_REQUEST, UNKNOWN_TOPIC_ID = 3, 7, 10, 40, 42, 100
TOPIC, BROKER = 2, 4


@pytest.fixture
def admin(shared):
    with Admin(shared.bootstrap) as admin:
        yield admin


@pytest.fixture
def name():
    """One that Kubernetes would not allow."""
    return f"Topic_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def nodes(shared):
    connections = [KafkaConnection(shared.kafka_port + node) for node in range(3)]
    yield connections
    for connection in connections:
        connection.socket.close()


def resources(cluster):
    """The name of each topic's resource."""
    return {topic["name"]: topic.get("resource") for topic in cluster.status()["topics"]}


def resource_names(cluster):
    return {report["name"] for report in cluster.status()["resources"]}


def mirror_of(cluster, name):
    return wait_for(f"a mirror of {name}", lambda: resources(cluster).get(name))


def create(node, *names, version=7, timeout_ms=20_000, config=()):
    new = CreateTopicsRequest.CreatableTopic
    configs = [new.CreatableTopicConfig(name=key, value=value) for key, value in config]
    topics = [new(name=it, num_partitions=2, replication_factor=-1, assignments=[], configs=configs) for it in names]
    return node.call(CreateTopicsRequest(version=version, topics=topics, timeout_ms=timeout_ms)).topics


def delete(node, version=6, **topic):
    topics = {"topics": [DeleteTopicsRequest.DeleteTopicState(**{"name": None, **topic})]}
    fields = topics if version == 6 else {"topic_names": [topic["name"]]}
    return node.call(DeleteTopicsRequest(version=version, timeout_ms=20_000, **fields)).responses[0]


def describe(node, name, version=4, kind=TOPIC):
    asked = DescribeConfigsRequest.DescribeConfigsResource(
        resource_type=kind, resource_name=name, configuration_keys=None
    )
    return node.call(DescribeConfigsRequest(version=version, resources=[asked], include_synonyms=True)).results[0]


def setting(node, name, key, version=4):
    return next(entry for entry in describe(node, name, version).configs if entry.name == key)


@pytest.mark.parametrize("step", range(6))
def test_at_every_version_the_next_request_to_any_node_sees_the_change(nodes, name, step):
    made = create(nodes[step % 3], name, version=2 + step, config=[("max.message.bytes", "100")])[0]
    assert made.error_code == 0
    leader = nodes[nodes[(step + 1) % 3].partition(name).leader_id]
    assert leader.produce(name, record_batch([b"x"])).error_code == 0
    assert leader.produce(name, record_batch([bytes(200)])).error_code == TOO_LARGE
    if step == 5:
        assert (made.num_partitions, made.replication_factor) == (2, 3)
        assert made.topic_id == nodes[0].metadata(name).topics[0].topic_id
        assert {entry.name: entry.value for entry in made.configs if entry.config_source == 1} == {
            "max.message.bytes": "100"
        }

    def entry(request, version, **fields):
        resource = request.AlterConfigsResource
        configs = [resource.AlterableConfig(name="retention.ms", **fields)]
        return request(version=version, resources=[resource(resource_type=TOPIC, resource_name=name, configs=configs)])

    assert nodes[0].call(entry(AlterConfigsRequest, step % 3, value="-1")).responses[0].error_code == 0
    assert leader.produce(name, record_batch([bytes(200)])).error_code == 0
    request = entry(IncrementalAlterConfigsRequest, step % 2, config_operation=0, value="70000")
    assert nodes[1].call(request).responses[0].error_code == 0
    assert [setting(node, name, "retention.ms", 1 + step % 4).value for node in nodes] == ["70000"] * 3

    more = [CreatePartitionsRequest.CreatePartitionsTopic(name=name, count=5, assignments=None)]
    request = CreatePartitionsRequest(version=step % 4, topics=more, timeout_ms=20_000)
    assert nodes[2].call(request).results[0].error_code == 0
    assert all(node.partition(name, 4).leader_id >= 0 for node in nodes)

    assert delete(nodes[step % 3], 1 + step, name=name).error_code == 0
    assert [node.metadata(name).topics[0].error_code for node in nodes] == [UNKNOWN_TOPIC] * 3


def test_a_topic_that_is_made_again_is_empty_and_safe_from_its_old_id(shared, nodes, name):
    old = create(nodes[0], name)[0].topic_id
    produce(shared.bootstrap, name, [{"value": b"old", "partition": 0}])
    assert delete(nodes[1], topic_id=old).name == name
    assert create(nodes[2], name)[0].topic_id != old
    assert delete(nodes[0], topic_id=old).error_code == UNKNOWN_TOPIC_ID
    assert consume(shared.bootstrap, name, [0]) == {0: []}


def test_each_topic_of_a_request_gets_its_own_result(nodes, name):
    results = create(nodes[0], "orders", name, "twice", "a b", "twice")
    assert {it.name: it.error_code for it in results} == {"orders": 36, name: 0, "twice": INVALID_REQUEST, "a b": 17}
    assert create(nodes[0], "null", config=[("retention.ms", None)])[0].error_code == INVALID_CONFIG


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ({"num_partitions": 10_001}, "INVALID_PARTITIONS.*10000"),
        ({"num_partitions": 1, "replication_factor": 4}, "INVALID_REPLICATION_FACTOR.*has 3"),
        ({"num_partitions": 1, "replica_assignment": [[0, 7]]}, "INVALID_REPLICA_ASSIGNMENT.*broker 7"),
        ({"config": {"no.such": "1"}}, "INVALID_CONFIG.*no.such"),
        ({"config": {"unclean.leader.election.enable": "true"}}, "INVALID_CONFIG.*unclean.leader"),
    ],
    ids=lambda value: value.partition(".")[0] if isinstance(value, str) else "",
)
def test_a_topic_that_cannot_be_made_is_refused_with_its_cause(admin, name, topic, cause):
    with pytest.raises(KafkaException, match=cause):
        admin.client.create_topics([NewTopic(name, **topic)])[name].result(60)
    assert name not in admin.partitions()


def test_a_request_for_too_many_topics_is_refused_as_a_whole(nodes, name):
    results = create(nodes[0], *(f"{name}-{number}" for number in range(10_001)))
    assert {(it.error_code, it.error_message) for it in results} == {
        (44, "at most 10000 topics or partitions a request")
    }


def test_partitions_go_where_the_client_assigns_them(admin, nodes, name):
    admin.client.create_topics([NewTopic(name, 2, replica_assignment=[[2, 0], [2, 1]])])[name].result(60)
    admin.client.create_partitions([NewPartitions(name, 3, replica_assignment=[[1, 0]])])[name].result(60)
    assert [it.replica_nodes for it in nodes[0].metadata(name).topics[0].partitions] == [[2, 0], [2, 1], [1, 0]]


def test_topics_are_made_and_written_while_a_node_is_down(own):
    with own.frozen(2), KafkaConnection(own.kafka_port) as node:
        wait_for("the node to be missed", lambda: not own.node(2)["up"])
        new = CreateTopicsRequest.CreatableTopic
        topics = [
            new(name=f"copies-{count}", num_partitions=3, replication_factor=count, assignments=[], configs=[])
            for count in (1, 2, 3)
        ]
        # Shorter than a new group's wait for a node that the operator has yet to reach.
        made = node.call(CreateTopicsRequest(version=7, topics=topics, timeout_ms=7_000)).topics
        assert [(it.error_code, it.error_message) for it in made] == [(0, None)] * 3
        for topic in topics:
            with own.connect_to_leader(topic.name) as leader:
                assert leader.produce(topic.name, record_batch([b"x"])).error_code == 0
    with KafkaConnection(own.kafka_port) as node:
        wait_for("the node to join", lambda: len(node.partition("copies-3").isr_nodes) == 3)


def test_validation_changes_nothing_and_counts_partitions_against_the_limit(admin, name):
    admin.create(name, 10_000, validate_only=True)
    assert name not in admin.partitions()
    both = admin.client.create_topics([NewTopic(name + end, 10_000) for end in "ab"], validate_only=True)
    with pytest.raises(KafkaException, match=r"POLICY_VIOLATION.*memory allows 16384"):
        [future.result(60) for future in both.values()]


def test_settings_have_sources_and_lists_can_be_edited(admin, name):
    admin.create(name, config={"segment.jitter.ms": "5"})
    admin.alter(name, "cleanup.policy", "compact", "APPEND")
    admin.alter(name, "min.insync.replicas", "3")
    assert admin.settings(name) == {
        "cleanup.policy": "delete,compact",
        "min.insync.replicas": "3",
        "segment.jitter.ms": "5",
    }
    admin.alter(name, "cleanup.policy", "delete", "SUBTRACT")
    admin.alter(name, "min.insync.replicas", None, "DELETE")
    entries = admin.describe(name)
    assert len(entries) == 37
    assert (entries["min.insync.replicas"].value, entries["retention.ms"].is_default) == ("2", True)
    synonyms = {key: entry.value for key, entry in entries["cleanup.policy"].synonyms.items()}
    assert synonyms == {"cleanup.policy": "compact", "log.cleanup.policy": "delete"}


def test_brokers_and_groups_describe_the_clusters_settings_and_keep_them(admin, nodes):
    broker = {key: entry.value for key, entry in admin.describe("1", "BROKER").items()}
    expected = {
        "broker.rack": "zone-2",
        "default.replication.factor": "3",
        "group.initial.rebalance.delay.ms": "0",
        "message.max.bytes": "1048588",
    }
    assert expected.items() <= broker.items()
    assert admin.describe("any", "GROUP")["consumer.heartbeat.interval.ms"].value == "200"
    resource = IncrementalAlterConfigsRequest.AlterConfigsResource
    configs = [resource.AlterableConfig(name="num.partitions", config_operation=0, value="2")]
    resources = [resource(resource_type=BROKER, resource_name="0", configs=configs)]
    refusal = nodes[0].call(IncrementalAlterConfigsRequest(version=1, resources=resources)).responses[0]
    assert (refusal.error_code, "spec.kafka.config" in refusal.error_message) == (INVALID_REQUEST, True)
    listed = nodes[0].call(ListConfigResourcesRequest(version=1, resource_types=[])).config_resources
    assert {(BROKER, "2"), (TOPIC, "orders")} <= {(it.resource_type, it.resource_name) for it in listed}


def test_the_internal_topics_are_marked_and_protected(nodes):
    for name in ("__consumer_offsets", "__transaction_state"):
        assert nodes[0].metadata(name).topics[0].is_internal
        assert "internal" in delete(nodes[0], name=name).error_message


def test_metadata_creates_a_topic_only_if_the_client_allows_it(shared, admin, name):
    with pytest.raises(KafkaException, match="UNKNOWN_TOPIC"):
        admin.describe(name)
    produce(shared.bootstrap, name, [{"value": b"first"}])
    assert admin.partitions()[name] == 1
    with KafkaConnection(shared.kafka_port) as node:
        assert node.metadata(name + "x").topics[0].error_code == UNKNOWN_TOPIC
    assert name + "x" not in admin.partitions()


@pytest.mark.manifest(manifests.storage_cluster(1, kafka={"config": {"num.partitions": 3}}))
def test_the_cluster_says_whether_clients_create_and_delete(own):
    def ask_for(name):
        return node.call(MetadataRequest(version=1, topics=[MetadataRequest.MetadataRequestTopic(name=name)])).topics[0]

    with KafkaConnection(own.kafka_port) as node:
        wait_for("the topic", lambda: len(ask_for("early").partitions) == 3)
        config = {"auto.create.topics.enable": False, "delete.topic.enable": False}
        own.apply(manifests.storage_cluster(1, kafka={"config": config}))
        assert ask_for("late").error_code == UNKNOWN_TOPIC
        assert delete(node, name="early").error_code == 73


def test_a_mirror_comes_and_goes_with_its_topic(shared, admin, name):
    admin.create(name)
    first = mirror_of(shared, name)
    assert first.startswith(name.lower().replace("_", "-"))
    admin.delete(name)
    wait_for("the mirror to go", lambda: first not in resource_names(shared))
    admin.create(name)
    shared.delete(manifests.topic(mirror_of(shared, name), name=name))
    assert name not in admin.partitions()


def test_a_manifest_adopts_a_topic_and_leaves_the_rest_to_clients(shared, admin, nodes, name):
    admin.create(name, config={"retention.ms": "-1"})
    produce(shared.bootstrap, name, [{"value": b"kept"}])
    mirror = mirror_of(shared, name)
    shared.apply(manifests.topic("adopter", 2, name=name, config={"segment.ms": 60_000}))
    assert (resources(shared)[name], mirror in resource_names(shared)) == ("adopter", False)
    for change in (lambda: admin.grow(name, 3), lambda: admin.alter(name, "segment.ms", "1")):
        with pytest.raises(KafkaException, match=r"POLICY_VIOLATION.*Topic adopter"):
            change()
    assert "Topic adopter" in delete(nodes[0], name=name).error_message
    admin.alter(name, "retention.bytes", "1000000")
    shared.apply(manifests.topic("adopter", 2, name=name))
    assert admin.settings(name) == {"retention.bytes": "1000000", "retention.ms": "-1"}
    assert [message.value() for message in consume(shared.bootstrap, name, [0])[0]] == [b"kept"]


def test_a_user_who_edits_a_mirror_gets_what_they_asked_for(shared, admin, name):
    admin.create(name, config={"retention.ms": "-1"})
    shared.apply(manifests.topic(mirror_of(shared, name), 4, name=name, config={"retention.ms": 90_000}))
    assert (admin.partitions()[name], admin.settings(name)) == (4, {"retention.ms": "90000"})


def test_a_manifest_wins_its_race_with_automatic_creation(shared, nodes):
    def ask_for(name):
        topics = [MetadataRequest.MetadataRequestTopic(name=name)]
        nodes[0].call(MetadataRequest(version=12, topics=topics, allow_auto_topic_creation=True))

    with ThreadPoolExecutor() as pool:
        for name in (f"raced-{number}" for number in range(6)):
            applied = pool.submit(shared.apply, manifests.topic(name, 3, replication={"replicas": 3}))
            while not applied.done():
                ask_for(name)
            applied.result()
            assert [len(it.replica_nodes) for it in nodes[1].metadata(name).topics[0].partitions] == [3, 3, 3]
            assert resources(shared)[name] == name


def test_hundreds_of_topics_are_made_at_once_and_outlast_a_crash(own):
    names = [f"many-{number}" for number in range(300)]
    with KafkaConnection(own.kafka_port) as node:
        assert {made.error_code for made in create(node, *names)} == {0}
    own.kill_everything()
    own.start()
    found = resources(own)
    assert all(found[name].startswith(name) for name in names)


def test_without_the_operator_a_change_fails_with_a_retriable_error(own):
    with KafkaConnection(own.kafka_port) as node:
        os.kill(own.pid, signal.SIGSTOP)
        try:

            def is_refused_outright():
                made = create(node, f"lost-{uuid.uuid4().hex}", timeout_ms=500)[0]
                assert made.error_code == TIMED_OUT
                return "nothing was changed" in made.error_message and made.name

            refused = wait_for("the node to miss the operator", is_refused_outright)
            assert len(node.metadata("orders").topics[0].partitions) == 12
        finally:
            os.kill(own.pid, signal.SIGCONT)
        assert create(node, refused)[0].error_code == 0
