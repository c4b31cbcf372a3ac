"""Every API that a node advertises: with no login, without each grant that it needs, and with just those."""

import itertools
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache

import pytest
from kafka.protocol.api_key import ApiKey

from harness import manifests
from harness.dev import DevCluster
from harness.kafka_access import TlsConnection, consumer_group_describe, consumer_group_heartbeat, request
from harness.tools import REPOSITORY
from harness.waiting import wait_for
from harness.wire import fetch_request, produce_request, record_batch

TOPIC, GROUP, TXN, CLUSTER = "topic", "group", "transactionalId", "cluster"
READ, WRITE, ADMIN = LADDER = ("Read", "Write", "Admin")
DENIALS = {TOPIC: 29, GROUP: 30, CLUSTER: 31, TXN: 53}
UNKNOWN_MEMBER, ILLEGAL_SASL_STATE, NO_ELECTION, NO_REASSIGNMENT, UNKNOWN_TOPIC_ID = 25, 34, 84, 85, 100
UNKNOWN_TOPIC, INVALID_REQUEST, NO_LEADER = 3, 42, 5
SILENCE = 0


@dataclass
class Scene:
    """A topic with one record, a group with an offset in it, and an open transaction, which all have this name."""

    name: str
    topic_id: object = None
    producer_id: int = 1


@dataclass
class Case:
    api: str
    needs: dict[str, str]
    build: Callable[[Scene], object]
    #: Where lacking a kind of grant does not give its usual code. SILENCE is for a listing, which leaves the name out.
    denials: dict[str, int] = field(default_factory=dict)
    #: The errors that remain with the grants.
    granted: frozenset[int] = frozenset()
    #: What admin sends first.
    before: Callable[[Scene], object] | None = None


def case(api, version, needs, fields, granted=(), before=None, **denials):
    return Case(api, needs, lambda s: request(api, version, **fields(s)), denials, frozenset(granted), before)


def partitions(s, key="name", **partition):
    return [{key: s.name, "partitions": [partition]}]


def offsets(s, offset=1):
    return partitions(s, partition_index=0, committed_offset=offset, committed_metadata="")


def indexes(s):
    return [{"name": s.name, "partition_indexes": [0]}]


def member(s):
    return {"group_id": s.name, "member_id": "stranger"}


def writer(s, prefix=""):
    fields = {"transactional_id": s.name, "producer_id": s.producer_id, "producer_epoch": 0}
    return {prefix + name: value for name, value in fields.items()}


def enrolment(s):
    return {**writer(s, "v3_and_below_"), "v3_and_below_topics": [{"name": s.name, "partitions": [0]}]}


def resource(kind, name, **fields):
    return {"resources": [{"resource_type": kind, "resource_name": name, **fields}]}


def setting(name="retention.ms", **fields):
    return [{"name": name, "value": "99999999", **fields}]


def new_topic(name):
    return {"topics": [{"name": name, "num_partitions": 1, "replication_factor": 1}], "timeout_ms": 30_000}


def join(s):
    protocols = [{"name": "range", "metadata": b""}]
    timeouts = {"session_timeout_ms": 60_000, "rebalance_timeout_ms": 60_000}
    return {"group_id": s.name, "member_id": "", "protocol_type": "test", "protocols": protocols, **timeouts}


def transactional_produce(s):
    asked = produce_request(s.name, record_batch([b"more"], s.producer_id, 0, transactional=True))
    asked.transactional_id = s.name
    return asked


def joining(s):
    return consumer_group_heartbeat(s.name, topic=s.name)


def marker(s):
    return {"markers": [{"producer_id": s.producer_id, "transaction_result": False, "topics": indexes(s)}]}


def offset_fetch(s, topics):
    return {"groups": [{"group_id": s.name, "member_epoch": -1, "topics": topics}]}


BEFORE_LOGIN = [
    case("ApiVersions", 3, {}, lambda s: {"client_software_name": "e2e", "client_software_version": "1"}),
    case("SaslHandshake", 1, {}, lambda s: {"mechanism": "SCRAM-SHA-256"}, [ILLEGAL_SASL_STATE]),
]
CASES = [
    *BEFORE_LOGIN,
    case("SaslAuthenticate", 2, {}, lambda s: {"auth_bytes": b"n,,n=admin,r=1"}, [ILLEGAL_SASL_STATE]),
    case("DescribeCluster", 1, {}, lambda s: {"endpoint_type": 1}),
    case("Metadata", 12, {TOPIC: READ}, lambda s: {"topics": [{"name": s.name}]}),
    case("Metadata", 12, {TOPIC: READ}, lambda s: {"topics": None}, topic=SILENCE),
    case(
        "Metadata",
        12,
        {TOPIC: READ},
        lambda s: {"topics": [{"name": None, "topic_id": s.topic_id}]},
        topic=UNKNOWN_TOPIC_ID,
    ),
    case(
        "Metadata",
        12,
        {TOPIC: WRITE},
        lambda s: {"topics": [{"name": f"{s.name}-new"}], "allow_auto_topic_creation": True},
        [UNKNOWN_TOPIC, NO_LEADER],
    ),
    case("DescribeTopicPartitions", 0, {TOPIC: READ}, lambda s: {"topics": [{"name": s.name}], "cursor": None}),
    case("DescribeTopicPartitions", 0, {TOPIC: READ}, lambda s: {"topics": [], "cursor": None}, topic=SILENCE),
    Case("Produce", {TOPIC: WRITE}, lambda s: produce_request(s.name, record_batch([b"more"]))),
    Case(
        "Produce",
        {TOPIC: WRITE},
        lambda s: produce_request("", record_batch([b"more"]), version=13, topic_id=s.topic_id),
    ),
    Case("Produce", {TXN: WRITE, TOPIC: WRITE}, transactional_produce),
    Case("Fetch", {TOPIC: READ}, lambda s: fetch_request(s.name, 0)),
    Case(
        "Fetch",
        {TOPIC: READ},
        lambda s: fetch_request("", 0, version=13, topic_id=s.topic_id),
        {TOPIC: UNKNOWN_TOPIC_ID},
    ),
    case("ListOffsets", 7, {TOPIC: READ}, lambda s: {"topics": partitions(s, timestamp=-1)}),
    case("OffsetForLeaderEpoch", 4, {TOPIC: READ}, lambda s: {"topics": partitions(s, "topic", leader_epoch=0)}),
    case("DescribeProducers", 0, {TOPIC: READ}, lambda s: {"topics": indexes(s)}),
    case("CreateTopics", 7, {TOPIC: ADMIN}, lambda s: new_topic(f"{s.name}-new")),
    case("DeleteTopics", 5, {TOPIC: ADMIN}, lambda s: {"topic_names": [s.name]}),
    case("DeleteTopics", 6, {TOPIC: ADMIN}, lambda s: {"topics": [{"name": None, "topic_id": s.topic_id}]}),
    case(
        "CreatePartitions", 3, {TOPIC: ADMIN}, lambda s: {"topics": [{"name": s.name, "count": 2, "assignments": None}]}
    ),
    case("DeleteRecords", 2, {TOPIC: ADMIN}, lambda s: {"topics": partitions(s, offset=1), "timeout_ms": 30_000}),
    case("DescribeConfigs", 4, {TOPIC: READ}, lambda s: resource(2, s.name)),
    case("DescribeConfigs", 4, {CLUSTER: READ}, lambda s: resource(4, "0")),
    case("DescribeConfigs", 4, {GROUP: READ}, lambda s: resource(32, s.name)),
    case("AlterConfigs", 2, {TOPIC: ADMIN}, lambda s: resource(2, s.name, configs=setting())),
    case("AlterConfigs", 2, {GROUP: ADMIN}, lambda s: resource(32, s.name, configs=setting()), [INVALID_REQUEST]),
    case("IncrementalAlterConfigs", 1, {TOPIC: ADMIN}, lambda s: resource(2, s.name, configs=setting())),
    case(
        "IncrementalAlterConfigs",
        1,
        {CLUSTER: ADMIN},
        lambda s: resource(4, "0", configs=setting("leader.replication.throttled.rate", config_operation=1)),
    ),
    case("FindCoordinator", 3, {GROUP: READ}, lambda s: {"key": s.name}),
    case("FindCoordinator", 4, {TXN: READ}, lambda s: {"key_type": 1, "coordinator_keys": [s.name]}),
    case("JoinGroup", 3, {GROUP: READ}, join),
    case("SyncGroup", 5, {GROUP: READ}, member, [UNKNOWN_MEMBER]),
    case("Heartbeat", 4, {GROUP: READ}, member, [UNKNOWN_MEMBER]),
    case("LeaveGroup", 2, {GROUP: READ}, member, [UNKNOWN_MEMBER]),
    case("DescribeGroups", 6, {GROUP: READ}, lambda s: {"groups": [s.name]}),
    case("ListGroups", 5, {GROUP: READ}, lambda s: {}, group=SILENCE),
    Case("ConsumerGroupHeartbeat", {GROUP: READ, TOPIC: READ}, joining),
    Case(
        "ConsumerGroupDescribe", {GROUP: READ, TOPIC: READ}, lambda s: consumer_group_describe(s.name), before=joining
    ),
    case("OffsetCommit", 8, {GROUP: READ, TOPIC: READ}, lambda s: {"group_id": s.name, "topics": offsets(s)}),
    case(
        "OffsetCommit",
        10,
        {GROUP: READ, TOPIC: READ},
        lambda s: {"group_id": s.name, "topics": [{**offsets(s)[0], "topic_id": s.topic_id}]},
        topic=UNKNOWN_TOPIC_ID,
    ),
    case("OffsetFetch", 1, {GROUP: READ, TOPIC: READ}, lambda s: {"group_id": s.name, "topics": indexes(s)}),
    case("OffsetFetch", 7, {GROUP: READ, TOPIC: READ}, lambda s: {"group_id": s.name, "topics": None}, topic=SILENCE),
    case(
        "OffsetFetch",
        10,
        {GROUP: READ, TOPIC: READ},
        lambda s: offset_fetch(s, [{"topic_id": s.topic_id, "partition_indexes": [0]}]),
        topic=UNKNOWN_TOPIC_ID,
    ),
    case(
        "OffsetDelete",
        0,
        {GROUP: ADMIN, TOPIC: READ},
        lambda s: {"group_id": s.name, "topics": partitions(s, partition_index=0)},
    ),
    case("DeleteGroups", 2, {GROUP: ADMIN}, lambda s: {"groups_names": [s.name]}),
    case("InitProducerId", 4, {TXN: WRITE}, lambda s: {"transactional_id": s.name, "transaction_timeout_ms": 60_000}),
    case("InitProducerId", 4, {TOPIC: WRITE}, lambda s: {"transactional_id": None}, topic=DENIALS[CLUSTER]),
    case("AddPartitionsToTxn", 3, {TXN: WRITE, TOPIC: WRITE}, enrolment),
    case("AddOffsetsToTxn", 3, {TXN: WRITE, GROUP: READ}, lambda s: {**writer(s), "group_id": s.name}),
    case(
        "TxnOffsetCommit",
        5,
        {TXN: WRITE, GROUP: READ, TOPIC: READ},
        lambda s: {**writer(s), "group_id": s.name, "topics": offsets(s)},
    ),
    case("EndTxn", 3, {TXN: WRITE}, lambda s: {**writer(s), "committed": True}),
    case("DescribeTransactions", 0, {TXN: READ}, lambda s: {"transactional_ids": [s.name]}),
    case("ListTransactions", 1, {TXN: READ}, lambda s: {}, transactionalId=SILENCE),
    case("DescribeLogDirs", 4, {CLUSTER: READ, TOPIC: READ}, lambda s: {"topics": None}, topic=SILENCE),
    case("ListConfigResources", 1, {CLUSTER: READ, TOPIC: READ}, lambda s: {"resource_types": [2]}, topic=SILENCE),
    case("ListPartitionReassignments", 0, {CLUSTER: READ}, lambda s: {"topics": None}),
    case(
        "AlterPartitionReassignments",
        0,
        {CLUSTER: ADMIN, TOPIC: READ},
        lambda s: {"topics": partitions(s, replicas=None)},
        [NO_REASSIGNMENT],
    ),
    case(
        "ElectLeaders",
        2,
        {CLUSTER: ADMIN, TOPIC: READ},
        lambda s: {"topic_partitions": [{"topic": s.name, "partitions": [0]}]},
        [NO_ELECTION],
    ),
    case("WriteTxnMarkers", 1, {CLUSTER: ADMIN, TOPIC: READ}, marker, before=transactional_produce),
]


def all_but(kind, access):
    """The most that a user can have without `access` to this kind."""
    lower = LADDER[: LADDER.index(access)]
    return {other: ADMIN for other in DENIALS if other != kind} | ({kind: lower[-1]} if lower else {})


def user_with(grants):
    return "-".join(["u", *(f"{kind[:2]}{access[0]}" for kind, access in sorted(grants.items()))]).lower()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    wanted = [it.needs for it in CASES] + [all_but(*need) for it in CASES for need in it.needs.items()]
    manifest = manifests.storage_cluster(1, security={}, kafka={"config": {"group.initial.rebalance.delay.ms": 0}})
    for name, grants in {user_with(grants): grants for grants in wanted}.items():
        listed = [{kind: kind == CLUSTER or "scene-*", "access": access} for kind, access in grants.items()]
        # A grant on other names must not help.
        listed += [{kind: "other-*", "access": READ if kind == TOPIC else ADMIN} for kind in (TOPIC, GROUP, TXN)]
        manifest += manifests.user(name, *listed)
    with DevCluster(tmp_path_factory.mktemp("access"), manifest) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def as_user(cluster):
    with ExitStack() as stack:
        yield cache(lambda user: stack.enter_context(TlsConnection(cluster.kafka_port, cluster.secret(user))).log_in())


numbers = itertools.count(1000)


def new_scene(admin):
    scene = Scene(f"scene-{next(numbers)}")
    scene.topic_id = admin.call(request("CreateTopics", 7, **new_topic(scene.name))).topics[0].topic_id
    init = request("InitProducerId", 4, transactional_id=scene.name, transaction_timeout_ms=600_000)
    scene.producer_id = wait_for("a producer id", lambda: (id_ := admin.call(init).producer_id) >= 0 and id_)
    commit = request("OffsetCommit", 8, group_id=scene.name, topics=offsets(scene, 0))
    wait_for("the group's coordinator", lambda: not admin.ask(commit).codes)
    assert not admin.ask(produce_request(scene.name, record_batch([b"confidential"]))).codes
    assert not admin.ask(request("AddPartitionsToTxn", 3, **enrolment(scene))).codes
    return scene


def state(admin, s):
    names = [{"name": s.name}, {"name": f"{s.name}-new"}]
    looks = [
        request("Metadata", 12, topics=names, allow_auto_topic_creation=False),
        request("DescribeConfigs", 4, **resource(2, s.name, configuration_keys=["retention.ms"])),
        fetch_request(s.name, 0),
        request("OffsetFetch", 7, group_id=s.name, topics=indexes(s), require_stable=True),
        request("DescribeGroups", 6, groups=[s.name]),
        consumer_group_describe(s.name),
        request("DescribeTransactions", 0, transactional_ids=[s.name]),
    ]
    return [admin.ask(look) for look in looks]


def test_the_table_and_the_manual_have_every_advertised_api(as_user):
    advertised = {ApiKey(api.api_key).name for api in as_user("admin").call(request("ApiVersions", 0)).api_keys}
    assert {it.api for it in CASES} == advertised
    section = (REPOSITORY / "docs/kafka.md").read_text().split("\n## Access\n")[1].split("\n## ")[0]
    cells = [line.split("|")[1].strip() for line in section.splitlines() if line.startswith("|")]
    assert {api for cell in cells[2:] for api in cell.split(", ")} == advertised


@pytest.mark.parametrize("it", CASES, ids=lambda it: it.api)
def test_an_api_needs_a_login_and_its_grants(cluster, as_user, it):
    admin = as_user("admin")
    scene = new_scene(admin)
    assert it.before is None or not admin.ask(it.before(scene)).codes
    earlier = state(admin, scene)

    with TlsConnection(cluster.kafka_port, cluster.secret()) as stranger:
        if it in BEFORE_LOGIN:
            assert not stranger.ask(it.build(scene)).codes
        else:
            with pytest.raises(ConnectionError):
                stranger.ask(it.build(scene))

    for kind, access in it.needs.items():
        answer = as_user(user_with(all_but(kind, access))).ask(it.build(scene))
        denial = it.denials.get(kind, DENIALS[kind])
        assert answer.codes == {denial} - {SILENCE}, f"without {kind} {access}: {answer.text}"
        assert "confidential" not in answer.text
        assert denial not in (SILENCE, UNKNOWN_TOPIC_ID) or scene.name not in answer.text.replace(
            f"'group_id': '{scene.name}'", ""
        )

    # To a user with no grant on it, the scene looks like one that was never made.
    missing, nobody = Scene("scene-none", uuid.UUID(int=1), scene.producer_id), as_user(user_with({}))
    real, unreal = (
        nobody.ask(it.build(s)).text.replace(s.name, "NAME").replace(str(s.topic_id), "ID") for s in (scene, missing)
    )
    assert real == unreal
    assert state(admin, scene) == earlier

    answer = as_user(user_with(it.needs)).ask(it.build(scene))
    assert answer.codes <= it.granted, answer.text
    assert SILENCE not in it.denials.values() or scene.name in answer.text
