"""A topic is deleted and made again under a live Java producer and consumer, so its leader epoch goes down."""

from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import apps, manifests
from harness.clients import committed_offsets, partition_leaders, produce
from harness.processes import run
from harness.waiting import wait_for

TOPIC = manifests.topic("orders")
# Otherwise the clients would make the topic again themselves.
CONFIG = {"auto.create.topics.enable": False, "group.initial.rebalance.delay.ms": 0}


def identity(cluster):
    """The topic's ID and its leader epoch."""
    with cluster.connect_to_leader("orders") as leader:
        topic = leader.metadata("orders").topics[0]
        return topic.topic_id, topic.partitions[0].leader_epoch


@pytest.mark.manifest(manifests.storage_cluster(kafka={"config": CONFIG}) + TOPIC)
@pytest.mark.parametrize("client", ["java", pytest.param("java-consumer", marks=pytest.mark.slow)])
def test_live_clients_recover(own, tmp_path, client):
    java, sent = [*apps.CLIENTS[client](), own.bootstrap], []
    with (
        apps.Background(tmp_path, "producer", *java, "produce", "orders") as producer,
        apps.Background(tmp_path, "consumer", *java, "consume", "orders", "live", "1000") as consumer,
    ):

        def exchange(count):
            records = [f"key:{len(sent) + number}" for number in range(count)]
            sent.extend(records)
            producer.write(records)
            consumer.wait_for("the new records", lambda: len(consumer.printed()) >= len(sent))
            assert consumer.printed() == sent
            own.wait_until_balanced()
            return identity(own)

        history = [exchange(20)]
        run(*apps.CLIENTS["librdkafka"](), own.bootstrap, "consume", "orders", "idle", "20")
        own.kill_node(partition_leaders(own.bootstrap, "orders")[0])
        history.append(exchange(20))
        own.kill_everything()
        own.start()
        history.append(exchange(20))
        (old_id,) = {topic_id for topic_id, _ in history}
        assert history[0][1] < history[1][1] < history[2][1]
        assert committed_offsets(own.bootstrap, "idle") == {("orders", 0): 20}

        own.delete(TOPIC)
        own.apply(TOPIC)
        # Fewer than the old topic had: as with Kafka, a consumer notices only a position that is past the end.
        new_id, new_epoch = exchange(10)
        assert new_id != old_id
        assert new_epoch < history[2][1]
        wait_for("the old commit to go", lambda: committed_offsets(own.bootstrap, "idle") == {})
        consumer.wait_for("a new commit", lambda: committed_offsets(own.bootstrap, "live") == {("orders", 0): 10})
        assert producer.finish() == 0, producer.log()


def test_a_commit_from_a_deleted_topic_does_not_stall_the_next_consumer(shared, new_topic):
    """A live consumer retries its commit until the name exists again. Above, that is a race."""
    topic = group = new_topic()
    produce(shared.bootstrap, topic, [{"key": "key", "value": "new"}])
    with closing(Consumer({"bootstrap.servers": shared.bootstrap, "group.id": group})) as late:
        late.commit(offsets=[TopicPartition(topic, 0, 60, leader_epoch=5)], asynchronous=False)
    assert run(*apps.CLIENTS["java"](), shared.bootstrap, "consume", topic, group, "1") == "key:new\n"
