"""Single requests to the group coordinator, for the answers that clients hide. Kafka gives the same ones."""

import struct
import uuid
from contextlib import ExitStack

import pytest
from kafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    OffsetCommitRequest,
    OffsetDeleteRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest
from kafka.protocol.producer import AddOffsetsToTxnRequest, EndTxnRequest, InitProducerIdRequest, TxnOffsetCommitRequest

from harness.waiting import wait_for
from harness.wire import KafkaConnection

UNKNOWN_TOPIC, METADATA_TOO_LARGE, ILLEGAL_GENERATION, INCONSISTENT, UNKNOWN_MEMBER = 3, 12, 22, 23, 25
BAD_SESSION, REBALANCING, UNSUPPORTED_VERSION, INVALID_REQUEST, NOT_EMPTY, NOT_FOUND = 26, 27, 35, 42, 68, 69
ID_REQUIRED, FENCED_INSTANCE, SUBSCRIBED, UNSTABLE, UNKNOWN_TOPIC_ID = 79, 82, 86, 88, 100
FENCED_EPOCH, UNRELEASED_INSTANCE, BAD_ASSIGNOR, STALE_EPOCH, BAD_PATTERN = 110, 111, 112, 113, 128
NO_COORDINATOR, NOT_COORDINATOR = 15, 16
LOADING = (14, NO_COORDINATOR, NOT_COORDINATOR, 51)


def settled(request):
    """The first answer that is not a coordinator's request to try again."""
    return wait_for("a coordinator", lambda: (answer := request()).error_code not in LOADING and answer)


class Group(ExitStack):
    """A new group with a topic of two partitions."""

    def __init__(self, cluster, topic):
        super().__init__()
        self.cluster, self.topic, self.name = cluster, topic, f"group-{uuid.uuid4()}"
        self.wire = self.connect()
        self.topic_id = wait_for("the topic", lambda: self.wire.metadata(topic).topics[0].topic_id)
        settled(lambda: self.wire.call(ListGroupsRequest(version=0)))

    def connect(self, key=None, key_type=0):
        with KafkaConnection(self.cluster.kafka_port) as first:
            found = settled(
                lambda: first.call(FindCoordinatorRequest(version=2, key=key or self.name, key_type=key_type))
            )
        return self.enter_context(KafkaConnection(found.port))

    def join_request(self, member="", version=3, protocols=("p",), metadata=b"m", **fields):
        offers = [JoinGroupRequest.JoinGroupRequestProtocol(name=name, metadata=metadata) for name in protocols]
        usual = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000, "protocol_type": "connect"}
        return JoinGroupRequest(
            version=version, group_id=self.name, member_id=member, protocols=offers, **usual | fields
        )

    def join(self, *arguments, **fields):
        return self.wire.call(self.join_request(*arguments, **fields))

    def start_join(self, **fields):
        """A new member on its own connection. Returns the function that awaits its answer."""
        wire, request, size = self.connect(), self.join_request(**fields), len(self.describe().members)
        wire.send(request)
        wait_for("the join to arrive", lambda: len(self.describe().members) > size)
        return lambda: wire.receive(request)

    def sync(self, joined, shares=None, version=5, **fields):
        share = SyncGroupRequest.SyncGroupRequestAssignment
        assignments = [share(member_id=member, assignment=data) for member, data in (shares or {}).items()]
        usual = {"protocol_type": "connect", "protocol_name": "p", **self.caller(joined)}
        return self.wire.call(SyncGroupRequest(version=version, assignments=assignments, **usual | fields))

    def caller(self, joined):
        return {"group_id": self.name, "generation_id": joined.generation_id, "member_id": joined.member_id}

    def stable(self, **fields):
        joined = self.join(**fields)
        assert self.sync(joined, {joined.member_id: b"a"}, version=3).error_code == 0
        return joined

    def heartbeat(self, joined, version=4, **fields):
        return self.wire.call(HeartbeatRequest(version=version, **self.caller(joined) | fields)).error_code

    def leave(self, member, version=5, instance=None):
        members = [LeaveGroupRequest.MemberIdentity(member_id=member, group_instance_id=instance)] * (version >= 3)
        only = member if version < 3 else ""
        answer = self.wire.call(LeaveGroupRequest(version=version, group_id=self.name, member_id=only, members=members))
        return answer.error_code or (answer.members[0].error_code if version >= 3 else 0)

    def describe(self, version=5, **fields):
        return self.wire.call(DescribeGroupsRequest(version=version, groups=[self.name], **fields)).groups[0]

    def listed(self, version=5, **filters):
        groups = self.wire.call(ListGroupsRequest(version=version, **filters)).groups
        return next((group for group in groups if group.group_id == self.name), None)

    def delete(self, version=2):
        return self.wire.call(DeleteGroupsRequest(version=version, groups_names=[self.name])).results[0].error_code

    def commit(self, offset, member="", epoch=-1, version=9, partition=0, metadata="", **fields):
        topic = OffsetCommitRequest.OffsetCommitRequestTopic
        wish = topic.OffsetCommitRequestPartition(
            partition_index=partition, committed_offset=offset, committed_leader_epoch=0, committed_metadata=metadata
        )
        topics = [topic(partitions=[wish], **{"name": self.topic, "topic_id": self.topic_id} | fields)]
        request = OffsetCommitRequest(
            version=version, group_id=self.name, member_id=member, generation_id_or_member_epoch=epoch, topics=topics
        )
        return self.wire.call(request).topics[0].partitions[0].error_code

    def fetch(self, version=9, partitions=(0,), require_stable=False, topic_id=None, **member):
        """The answer for the group. `partitions` of None asks for all."""
        if version < 8:
            topic = OffsetFetchRequest.OffsetFetchRequestTopic
            topics = partitions and [topic(name=self.topic, partition_indexes=list(partitions))]
            return self.wire.call(OffsetFetchRequest(version=version, group_id=self.name, topics=topics))
        group = OffsetFetchRequest.OffsetFetchRequestGroup
        names = {"name": self.topic, "topic_id": topic_id or self.topic_id}
        topics = partitions and [group.OffsetFetchRequestTopics(partition_indexes=list(partitions), **names)]
        groups = [group(group_id=self.name, topics=topics, **member)]
        return self.wire.call(OffsetFetchRequest(version=version, groups=groups, require_stable=require_stable)).groups[
            0
        ]

    def offset(self, **fields):
        found = self.fetch(**fields).topics[0].partitions[0]
        return found.committed_offset, found.error_code

    def delete_offset(self, partition=0):
        topic = OffsetDeleteRequest.OffsetDeleteRequestTopic
        topics = [topic(name=self.topic, partitions=[topic.OffsetDeleteRequestPartition(partition_index=partition)])]
        answer = self.wire.call(OffsetDeleteRequest(version=0, group_id=self.name, topics=topics))
        return answer.error_code or answer.topics[0].partitions[0].error_code

    def beat(self, member, epoch, owned=None, instance=None, pattern=None, assignor=None):
        """ConsumerGroupHeartbeat v1, which kafka-python lacks. Returns the error, the epoch and the partitions."""

        def string(text):
            return b"\0" if text is None else bytes([len(text) + 1]) + text.encode()

        body = string(self.name) + string(member) + struct.pack(">i", epoch) + string(instance) + string(None)
        body += struct.pack(">i", 30_000) + b"\2" + string(self.topic) if epoch == 0 else b"\xff\xff\xff\xff\0"
        body += string(pattern) + string(assignor)
        if owned:
            body += b"\2" + self.topic_id.bytes + struct.pack(f">B{len(owned)}iB", len(owned) + 1, *owned, 0)
        else:
            body += b"\1" if epoch == 0 or owned == [] else b"\0"
        frame = struct.pack(">hhihB", 68, 1, 7, -1, 0) + body + b"\0"
        self.wire.socket.sendall(struct.pack(">i", len(frame)) + frame)
        reply = self.wire.read_frame()[9:]
        if error := int.from_bytes(reply[:2]):
            return error, None, None
        rest = reply[3 + max(reply[3], 1) :]  # After a null message and the member's id.
        epoch, _, has_assignment = struct.unpack(">iib", rest[:9])
        count = rest[26] - 1 if has_assignment > 0 and rest[9] > 1 else 0
        return 0, epoch, sorted(struct.unpack(f">{count}i", rest[27 : 27 + 4 * count])) if has_assignment > 0 else None

    def beat_until(self, member, epoch, count, **fields):
        """The epoch and the partitions, once the member is told that it has `count` of them."""
        state = [epoch]

        def probe():
            error, state[0], partitions = self.beat(member, state[0], **fields)
            assert error == 0
            return partitions is not None and len(partitions) == count and (state[0], partitions)

        return wait_for(f"{count} partitions", probe)


@pytest.fixture
def group(shared, new_topic):
    with Group(shared, new_topic(2)) as created:
        yield created


@pytest.mark.parametrize("version", range(10))
def test_every_version_of_a_members_life(group, version):
    joined = group.join(version=version)
    if version >= 4:
        assert (joined.error_code, joined.generation_id) == (ID_REQUIRED, -1)
        joined = group.join(joined.member_id, version=version)
    me = joined.member_id
    assert (joined.error_code, joined.generation_id, joined.leader, joined.protocol_name) == (0, 1, me, "p")
    assert [(member.member_id, member.metadata) for member in joined.members] == [(me, b"m")]
    assert group.sync(joined, {me: b"a"}, version=min(version, 5)).assignment == b"a"
    assert group.heartbeat(joined, version=min(version, 4)) == 0
    found = group.describe(version=min(version, 6))
    assert (found.group_state, found.protocol_type, found.protocol_data) == ("Stable", "connect", "p")
    shown = [(m.member_id, m.client_id, m.client_host, m.member_metadata, m.member_assignment) for m in found.members]
    assert shown == [(me, "e2e", "/127.0.0.1", b"m", b"a")]
    assert group.listed(version=min(version, 5)).protocol_type == "connect"
    assert [group.leave(me, version=min(version, 5)) for _ in range(2)] == [0, UNKNOWN_MEMBER]
    assert [group.delete(version=min(version, 2)) for _ in range(2)] == [0, NOT_FOUND]


def test_every_version_of_a_commit_and_a_fetch(group):
    for version in range(1, 11):
        assert group.commit(version, version=max(version, 2), metadata=f"é{version}") == 0
        done, missing = group.fetch(version, partitions=(0, 1)).topics[0].partitions
        assert (done.committed_offset, done.metadata, done.error_code) == (version, f"é{version}", 0)
        assert version < 6 or done.committed_leader_epoch == 0
        assert (missing.committed_offset, missing.metadata, missing.error_code) == (-1, "", 0)
        if version >= 2:
            assert [len(topic.partitions) for topic in group.fetch(version, partitions=None).topics] == [1]


def test_a_group_that_does_not_exist(group):
    assert (group.describe(5).error_code, group.describe(5).group_state) == (0, "Dead")
    assert (group.describe(6).error_code, group.describe(6).group_state) == (NOT_FOUND, "Dead")
    assert [group.commit(1, "m", 1, version=version) for version in (8, 9)] == [ILLEGAL_GENERATION, NOT_FOUND]
    assert [group.join("m").error_code, group.leave("m"), group.leave("m", version=0)] == [UNKNOWN_MEMBER] * 3
    assert [group.delete_offset(), group.delete(), group.beat("m", 1)[0], group.beat("m", -1)[0]] == [NOT_FOUND] * 4
    assert (group.offset(), group.listed()) == ((-1, 0), None)


def test_bad_commits(group):
    assert [group.commit(1, partition=2), group.commit(1, name="missing")] == [UNKNOWN_TOPIC] * 2
    assert group.commit(1, version=10, topic_id=uuid.uuid4()) == UNKNOWN_TOPIC_ID
    assert group.offset(version=10, topic_id=uuid.uuid4()) == (-1, UNKNOWN_TOPIC_ID)
    assert [group.commit(size, metadata="x" * size) for size in (4096, 4097)] == [0, METADATA_TOO_LARGE]
    assert group.offset() == (4096, 0)


def test_bad_joins(group):
    assert [group.join(session_timeout_ms=ms).error_code for ms in (-1, 499, 1_800_001)] == [BAD_SESSION] * 3
    assert [group.join(protocols=()).error_code, group.join(protocol_type="").error_code] == [INCONSISTENT] * 2
    joined = group.stable()
    assert [group.join(protocols="q").error_code, group.join(protocol_type="other").error_code] == [INCONSISTENT] * 2
    assert group.sync(joined, protocol_name="q").error_code == INCONSISTENT
    assert group.heartbeat(joined, generation_id=2) == ILLEGAL_GENERATION
    assert group.heartbeat(joined, member_id="m") == UNKNOWN_MEMBER
    assert (group.beat("m", 0)[0], group.delete(), group.delete_offset()) == (NOT_FOUND, NOT_EMPTY, NOT_EMPTY)
    assert group.heartbeat(joined) == 0


def test_commits_through_a_rebalance(group):
    first = group.stable()
    me = first.member_id
    assert [group.commit(1), group.commit(1, me, 2), group.commit(1, me, 1)] == [UNKNOWN_MEMBER, ILLEGAL_GENERATION, 0]
    second = group.start_join()
    assert (group.heartbeat(first), group.sync(first).error_code, group.commit(2, me, 1)) == (REBALANCING,) * 2 + (0,)
    first = group.join(me)
    assert (len(first.members), second().members, group.describe().group_state) == (2, [], "CompletingRebalance")
    assert (group.heartbeat(first), group.commit(3, me, 2)) == (0, REBALANCING)
    assert (group.sync(first).assignment, group.commit(4, me, 2), group.offset()) == (b"", 0, (4, 0))


def test_the_protocol_is_the_shared_one_that_most_prefer(group):
    first = group.stable(protocols="xpq")
    others = [group.start_join(protocols="yqp") for _ in range(2)]
    assert group.join(first.member_id, protocols="xpq").protocol_name == "q"
    assert [other().protocol_name for other in others] == ["q", "q"]


@pytest.mark.parametrize("timeout", ["session_timeout_ms", "rebalance_timeout_ms"])
def test_a_silent_member_is_dropped(group, timeout):
    silent = group.stable(**{timeout: 1000})
    joined = group.join(rebalance_timeout_ms=1000 if timeout == "rebalance_timeout_ms" else 60_000)
    assert [member.member_id for member in joined.members] == [joined.member_id]
    assert group.heartbeat(silent) == UNKNOWN_MEMBER


def test_a_rebalance_waits_for_a_member_that_was_given_an_id(group):
    first, invited = group.stable(), group.join(version=5).member_id
    other = group.start_join()
    assert group.leave(first.member_id) == 0
    assert group.join(invited, version=5).generation_id == other().generation_id == 2


@pytest.mark.parametrize("version", [5, 9])
def test_a_static_leader_is_replaced_without_a_new_assignment(group, version):
    old = group.stable(version=version, group_instance_id="i")
    new = group.join(version=version, group_instance_id="i")
    assert (new.generation_id, new.leader) == (1, new.member_id if version == 9 else old.member_id)
    assert version < 9 or new.skip_assignment
    assert group.sync(new, group_instance_id="i").assignment == b"a"
    assert group.heartbeat(old, group_instance_id="i") == FENCED_INSTANCE
    assert [group.leave("", instance=instance) for instance in "ji"] == [UNKNOWN_MEMBER, 0]


def test_offsets_and_groups_are_listed_and_deleted(group):
    assert [group.commit(5, partition=partition) for partition in (0, 1)] == [0, 0]
    found = group.listed(states_filter=["EMPTY"], types_filter=["Classic"])
    assert (found.protocol_type, found.group_state, found.group_type) == ("", "Empty", "classic")
    assert group.listed(states_filter=["Stable"]) is group.listed(types_filter=["consumer"]) is None
    assert group.describe(include_authorized_operations=True).authorized_operations == {3, 6, 8, 10, 11}
    subscription = struct.pack(">hih", 0, 1, len(group.topic)) + group.topic.encode() + struct.pack(">i", -1)
    joined = group.stable(protocol_type="consumer", metadata=subscription)
    assert (group.delete_offset(), group.leave(joined.member_id)) == (SUBSCRIBED, 0)
    assert (group.delete_offset(), group.delete_offset(partition=2)) == (0, UNKNOWN_TOPIC)
    assert (group.offset(), group.offset(partitions=[1])) == ((-1, 0), (5, 0))
    assert (group.delete(), group.offset(partitions=[1]), group.listed()) == (0, (-1, 0), None)


def test_a_request_for_many_groups_answers_each_once_and_in_order(group):
    assert group.commit(5) == 0
    names = [f"{group.name}-{number}" for number in range(1500)] + [group.name]
    asked = [OffsetFetchRequest.OffsetFetchRequestGroup(group_id=name, topics=None) for name in names * 2]
    fetched = group.wire.call(OffsetFetchRequest(version=8, groups=asked, require_stable=False)).groups
    described = group.wire.call(DescribeGroupsRequest(version=5, groups=names * 2)).groups
    deleted = group.wire.call(DeleteGroupsRequest(version=2, groups_names=names * 2)).results
    for answers in (fetched, described, deleted):
        assert ([answer.group_id for answer in answers], answers[-1].error_code) == (names, 0)
    assert (fetched[-1].topics[0].partitions[0].committed_offset, described[-1].group_state) == (5, "Empty")
    assert {result.error_code for result in deleted[:-1]} == {NOT_COORDINATOR, NOT_FOUND}


def test_a_coordinator_that_is_cut_off_answers_the_joins_that_wait(own):
    with Group(own, "orders") as group:
        patient = {"session_timeout_ms": 600_000, "rebalance_timeout_ms": 600_000}
        group.stable(**patient)
        answer = group.start_join(**patient)
        coordinator = group.wire.call(FindCoordinatorRequest(version=2, key=group.name, key_type=0)).node_id
        with own.frozen(*own.node_pids().keys() - {coordinator}):
            assert answer().error_code in (NO_COORDINATOR, NOT_COORDINATOR)


class Transaction:
    def __init__(self, group):
        name = f"transaction-{uuid.uuid4()}"
        self.group, self.wire = group, group.connect(name, key_type=1)
        request = InitProducerIdRequest(version=1, transactional_id=name, transaction_timeout_ms=60_000)
        given = settled(lambda: self.wire.call(request))
        self.ids = {"transactional_id": name, "producer_id": given.producer_id, "producer_epoch": given.producer_epoch}

    def commit(self, offset, version=3, enrols=True, **member):
        if enrols:
            request = AddOffsetsToTxnRequest(version=1, group_id=self.group.name, **self.ids)
            assert settled(lambda: self.wire.call(request)).error_code == 0
        topic = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic
        wish = topic.TxnOffsetCommitRequestPartition(partition_index=0, committed_offset=offset, committed_metadata="")
        topics = [topic(name=self.group.topic, partitions=[wish])]
        request = TxnOffsetCommitRequest(version=version, group_id=self.group.name, topics=topics, **self.ids, **member)
        return settled(lambda: self.group.wire.call(request).topics[0].partitions[0]).error_code

    def end(self, commits):
        """Returns the group's offset once it is stable."""
        assert settled(lambda: self.wire.call(EndTxnRequest(version=1, committed=commits, **self.ids))).error_code == 0
        return wait_for("the marker", lambda: (found := self.group.offset(require_stable=True))[1] == 0 and found)[0]


def test_an_offset_in_a_transaction_counts_from_its_marker(group):
    transaction = Transaction(group)
    assert [transaction.commit(1, version, enrols=False) for version in (3, 4)] == [48, 120]
    for version in range(5):
        assert transaction.commit(version, version) == 0
        assert (group.offset(), group.offset(require_stable=True)) == ((version - 1, 0), (-1, UNSTABLE))
        assert transaction.end(True) == version
    assert (transaction.commit(9), transaction.end(False)) == (0, 4)


def test_the_later_offset_wins_whenever_its_transaction_ends(group):
    transaction = Transaction(group)
    assert (transaction.commit(1), group.commit(2), group.offset(require_stable=True)) == (0, 0, (-1, UNSTABLE))
    assert transaction.end(True) == 2


def test_a_transaction_ends_during_a_rebalance_and_fences_old_generations(group):
    transaction, me = Transaction(group), group.stable().member_id
    assert transaction.commit(1, member_id=me, generation_id=0) == ILLEGAL_GENERATION
    assert transaction.commit(1, member_id="m", generation_id=1) == UNKNOWN_MEMBER
    assert (transaction.commit(1), transaction.commit(2, member_id=me, generation_id=1)) == (0, 0)
    group.start_join()
    assert (transaction.end(True), group.describe().group_state) == (2, "PreparingRebalance")


def test_pending_offsets_survive_the_coordinator(own):
    with Group(own, "orders") as group:
        transaction = Transaction(group)
        assert (group.commit(1), transaction.commit(2)) == (0, 0)
        own.kill_everything()
        own.start()
        own.wait_until_balanced()
        group.wire, transaction.wire = group.connect(), group.connect(transaction.ids["transactional_id"], 1)
        assert (group.offset(), group.offset(require_stable=True)) == ((1, 0), (-1, UNSTABLE))
        assert transaction.end(True) == 2


def test_a_partition_moves_only_once_it_is_released(group):
    old, both = group.beat_until("a", 0, 2)
    joined, _ = group.beat_until("b", 0, 0)
    epoch, kept = group.beat_until("a", old, 1, owned=both)
    (moved,) = set(both) - set(kept)
    _, joined, given = group.beat("b", joined)
    assert (epoch, given or [], group.listed().group_state) == (old, [], "Reconciling")
    assert group.commit(1, "a", old, partition=moved) == 0

    _, new, _ = group.beat("a", old, owned=kept)
    assert (new > old, group.beat_until("b", joined, 1)) == (True, (new, [moved]))
    assert (group.listed().group_state, group.listed().group_type) == ("Stable", "consumer")
    # An old epoch is good for a partition that has stayed, and for a heartbeat whose reply was lost.
    assert [group.commit(2, "a", old, partition=at) for at in (*kept, moved)] == [0, STALE_EPOCH]
    assert group.beat("a", old, owned=kept)[:2] == (0, new)
    assert [group.beat("a", old, owned=both)[0], group.beat("a", new + 1)[0]] == [FENCED_EPOCH] * 2
    assert [group.commit(2, "a", new + 1), group.commit(2, "a", new, version=8)] == [STALE_EPOCH, UNSUPPORTED_VERSION]
    assert [group.fetch(member_id=m, member_epoch=old).error_code for m in "ac"] == [STALE_EPOCH, UNKNOWN_MEMBER]
    assert (group.commit(2), group.delete_offset(), group.describe(6).error_code) == (25, SUBSCRIBED, NOT_FOUND)


def test_a_static_consumer_keeps_its_partitions_while_it_is_away(group):
    epoch, both = group.beat_until("a", 0, 2, instance="i")
    assert group.beat("b", 0, instance="i")[0] == UNRELEASED_INSTANCE
    assert group.beat("a", -2, instance="i")[:2] == (0, -2)
    assert group.beat("b", 0, instance="i") == (0, epoch, both)
    assert group.beat("a", epoch, instance="i")[0] == FENCED_INSTANCE
    assert (group.leave("", instance="i"), group.listed().group_state) == (0, "Empty")


def test_bad_heartbeats(group):
    assert [group.beat("", 0)[0], group.beat("a", -2)[0], group.beat("a", -3)[0]] == [INVALID_REQUEST] * 3
    assert [group.beat("a", 0, owned=[0])[0], group.beat("a", 0, instance="")[0]] == [INVALID_REQUEST] * 2
    assert group.beat("a", 0, assignor="sticky")[0] == BAD_ASSIGNOR
    assert [group.beat("a", 0, pattern=pattern)[0] for pattern in ("[", "a)|(b")] == [BAD_PATTERN] * 2
    assert (group.beat("a", 0)[0], group.beat("b", 1)[0], group.beat("b", -1)[0]) == (0, UNKNOWN_MEMBER, UNKNOWN_MEMBER)
