"""librdkafka's consumers share a topic in a group, under each protocol and through faults."""

import json
import uuid
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import OFFSET_INVALID, Consumer, ConsumerGroupType, TopicPartition
from confluent_kafka.admin import AdminClient

from harness import manifests, tools
from harness.clients import produce
from harness.processes import run
from harness.waiting import wait_for

CLASSIC = {"heartbeat.interval.ms": 100, "session.timeout.ms": 20_000}
PROTOCOLS = {
    "eager": {**CLASSIC, "partition.assignment.strategy": "range"},
    "cooperative": {**CLASSIC, "partition.assignment.strategy": "cooperative-sticky"},
    "consumer": {"group.protocol": "consumer"},
}
BRISK = {"group.initial.rebalance.delay.ms": 0, "group.consumer.heartbeat.interval.ms": 200}
OWN = manifests.storage_cluster(kafka={"config": BRISK}) + manifests.topic("events", 6)


class Member:
    """A consumer that counts the partitions that it was given or lost, and those that another still had."""

    def __init__(self, group, protocol, settings):
        self.group, self.owned, self.moves, self.overlaps, self.values = group, set(), 0, 0, []
        self.consumer = Consumer(
            {
                "bootstrap.servers": group.cluster.bootstrap,
                "group.id": group.name,
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 50,
                "reconnect.backoff.max.ms": 200,
                "topic.metadata.refresh.interval.ms": 500,
                "metadata.max.age.ms": 900_000,
                "log_level": 2,
                **PROTOCOLS[protocol],
                **settings,
            }
        )
        self.consumer.subscribe([group.topic], on_assign=self.gain, on_revoke=self.lose, on_lost=self.lose)

    def gain(self, _, partitions):
        gained = {(partition.topic, partition.partition) for partition in partitions}
        self.overlaps += sum(len(gained & other.owned) for other in self.group.members)
        self.owned |= gained
        self.moves += len(gained)

    def lose(self, _, partitions):
        self.owned -= {(partition.topic, partition.partition) for partition in partitions}
        self.moves += len(partitions)

    def poll(self):
        self.values += [message.value() for message in self.consumer.consume(1000, 0.01) if not message.error()]

    def close(self):
        self.group.members.remove(self)
        self.consumer.close()


class Group(ExitStack):
    def __init__(self, cluster, topic):
        super().__init__()
        self.cluster, self.topic, self.name, self.members = cluster, topic, f"group-{uuid.uuid4()}", []
        self.callback(lambda: [member.close() for member in list(self.members)])

    def join(self, protocol, instance=None, **settings):
        if instance:
            settings["group.instance.id"] = instance
        self.members.append(Member(self, protocol, settings))
        return self.members[-1]

    def until(self, what, condition):
        def probe():
            for member in self.members:
                member.poll()
            return condition()

        wait_for(what, probe, interval=0)

    def settle(self, *loads):
        self.until(f"loads of {loads}", lambda: sorted(len(member.owned) for member in self.members) == sorted(loads))

    def deliver(self, tag, partitions):
        """Sends a record to each partition, and has the members read and commit exactly these."""
        sent = [f"{tag}-{partition}".encode() for partition in range(partitions)]
        produce(self.cluster.bootstrap, self.topic, [{"partition": at, "value": v} for at, v in enumerate(sent)])
        self.until("the records", lambda: sum(len(member.values) for member in self.members) >= partitions)
        assert sorted(value for member in self.members for value in member.values) == sorted(sent)
        for member in self.members:
            if member.values:
                assert not any(partition.error for partition in member.consumer.commit(asynchronous=False))
            member.values.clear()

    def describe(self):
        # A new client, since librdkafka keeps asking the coordinator that it first found, and does not retry.
        admin = AdminClient({"bootstrap.servers": self.cluster.bootstrap, "log_level": 2})
        return admin.describe_consumer_groups([self.name])[self.name].result(30)

    def committed(self, partitions):
        with closing(Consumer({"bootstrap.servers": self.cluster.bootstrap, "group.id": self.name})) as consumer:
            found = consumer.committed([TopicPartition(self.topic, at) for at in range(partitions)], 30)
        return [partition.offset for partition in found]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_members_share_a_topic_and_go_on_from_each_others_commits(shared, new_topic, protocol):
    with Group(shared, new_topic(6)) as group:
        first = group.join(protocol)
        group.settle(6)
        group.deliver("alone", 6)
        second = group.join(protocol)
        group.settle(3, 3)
        assert second.overlaps == 0
        # Only an eager member gives up the partitions that it keeps.
        assert first.moves == (6 + 6 + 3 if protocol == "eager" else 6 + 3)
        group.deliver("together", 6)
        first.close()
        group.settle(6)
        group.deliver("after", 6)
        assert group.committed(6) == [3] * 6


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_static_member_restarts_without_a_rebalance(shared, new_topic, protocol):
    with Group(shared, new_topic(4)) as group:
        restarting, staying = group.join(protocol, "a"), group.join(protocol, "b")
        group.settle(2, 2)
        owned, moves = set(restarting.owned), staying.moves
        restarting.close()
        restarted = group.join(protocol, "a")
        group.settle(2, 2)
        group.deliver("restarted", 4)
        assert (restarted.owned, staying.moves) == (owned, moves)


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_new_partitions_are_assigned(shared, new_topic, protocol):
    with Group(shared, new_topic(2)) as group:
        group.join(protocol), group.join(protocol)
        group.settle(1, 1)
        shared.apply(manifests.topic(group.topic, 6))
        group.settle(3, 3)
        group.deliver("grown", 6)


def test_a_pattern_follows_topics_as_they_come_and_go(shared):
    with Group(shared, "^matched-[0-9]+") as group:
        shared.apply(manifests.topic("matched-1", 2) + manifests.topic("matched-1-not", 1))
        member = group.join("consumer")
        group.settle(2)
        shared.apply(manifests.topic("matched-2", 3))
        group.settle(5)
        shared.delete(manifests.topic("matched-1", 2))
        group.settle(3)
        assert {topic for topic, _ in member.owned} == {"matched-2"}


def test_the_range_assignor_keeps_equal_partitions_together(shared):
    with Group(shared, "^joined-.*") as group:
        shared.apply(manifests.topic("joined-left", 3) + manifests.topic("joined-right", 3))
        members = [group.join("consumer", **{"group.remote.assignor": "range"}) for _ in range(2)]
        group.settle(4, 2)
        assert [2 * len({index for _, index in member.owned}) for member in members] == [len(m.owned) for m in members]
        assert group.describe().partition_assignor == "range"


def test_an_empty_group_changes_protocol_and_keeps_its_offsets(shared, new_topic):
    with Group(shared, new_topic(2)) as group:
        for step, protocol in enumerate(["eager", "consumer", "cooperative"]):
            member = group.join(protocol)
            group.settle(2)
            group.deliver(step, 2)
            member.close()


@pytest.mark.parametrize("classic", ["eager", "cooperative"])
def test_a_rolling_restart_takes_a_live_group_to_the_other_protocol_and_back(shared, new_topic, classic):
    with Group(shared, new_topic(6)) as group:
        group.join(classic), group.join(classic)
        group.settle(3, 3)
        for step, protocol in enumerate(["consumer", "consumer", classic, classic]):
            group.members[0].close()
            group.join(protocol)
            group.settle(3, 3)
            group.deliver(step, 6)
            assert group.describe().type == (ConsumerGroupType.CONSUMER if step < 3 else ConsumerGroupType.CLASSIC)


@pytest.mark.manifest(OWN)
@pytest.mark.parametrize("protocol", ["cooperative", "consumer"])
@pytest.mark.parametrize("fault", ["coordinator killed", "everything killed"])
def test_a_fault_loses_no_commit_and_moves_no_partition(own, protocol, fault):
    with Group(own, "events") as group:
        members = [group.join(protocol), group.join(protocol)]
        group.settle(3, 3)
        group.deliver("before", 6)
        before, moves = group.describe(), [member.moves for member in members]
        if fault == "coordinator killed":
            own.kill_node(before.coordinator.id)
        else:
            own.kill_everything()
            own.start()
        assert group.committed(6) == [1] * 6
        # A commit succeeds only for a member that the coordinator knows, in its present generation.
        group.deliver("after", 6)
        assert {m.member_id for m in group.describe().members} == {m.member_id for m in before.members}
        assert [member.moves for member in members] == moves
        group.join(protocol)
        group.settle(2, 2, 2)


@pytest.mark.parametrize("protocol", ["eager", "consumer"])
def test_a_topic_that_is_made_again_has_no_old_commits(shared, new_topic, protocol):
    with Group(shared, new_topic(2)) as group:
        member = group.join(protocol)
        group.settle(2)
        group.deliver("old", 2)
        shared.delete(manifests.topic(group.topic, 2))
        if protocol == "consumer":
            group.settle(0)
        else:
            member.close()
            group.join(protocol)
        shared.apply(manifests.topic(group.topic, 2))
        assert group.committed(2) == [OFFSET_INVALID] * 2
        group.settle(2)
        group.deliver("new", 2)


@pytest.mark.slow
@pytest.mark.manifest(OWN)
def test_kafkas_formatter_reads_the_offset_records_and_skips_the_rest(own):
    with Group(own, "events") as group:
        for step, protocol in enumerate(["eager", "consumer"]):
            member = group.join(protocol)
            group.settle(6)
            group.deliver(step, 6)
            member.close()
    java = [tools.program("java", "default-jre-headless"), "-XX:TieredStopAtLevel=1", "-cp", tools.kafka_classpath()]
    package = "org.apache.kafka.tools.consumer"
    options = ["--bootstrap-server", own.bootstrap, "--topic", "__consumer_offsets", "--from-beginning"]
    options += ["--timeout-ms", "10000", "--formatter", f"{package}.OffsetsMessageFormatter"]
    printed, records = run(*java, f"{package}.ConsoleConsumer", *options).strip(), []
    while printed:
        record, end = json.JSONDecoder().raw_decode(printed)
        key, value, printed = record["key"]["data"], record["value"]["data"], printed[end:].strip()
        records.append((key["group"], key["topic"], key["partition"], value["offset"]))
    assert sorted(records) == [(group.name, "events", at, offset) for at in range(6) for offset in (1, 2)]
