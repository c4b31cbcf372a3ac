"""librdkafka, kcat and the Java clients, unchanged."""

import time

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness import apps, tools
from harness.clients import consume, produce
from harness.processes import run
from harness.waiting import wait_for
from harness.wire import batches

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def stored_codecs(cluster, topic):
    with cluster.connect_to_leader(topic) as leader:
        return {batch.compression_type for batch in batches(leader.fetch(topic, 0))}


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_records_come_back_in_order_with_each_acks(shared, new_topic, acks):
    topic = new_topic(partitions=3)
    sent = {partition: [b"%d-%d" % (partition, n) for n in range(500)] for partition in range(3)}
    records = [{"partition": partition, "value": value} for partition in sent for value in sent[partition]]
    produce(shared.bootstrap, topic, records, acks=acks, batch_num_messages=20)

    def read():
        return {index: [m.value() for m in found] for index, found in consume(shared.bootstrap, topic, sent).items()}

    if acks != "all":
        wait_for("the records to be committed", lambda: sum(map(len, read().values())) >= len(records))
    assert read() == sent


def test_keys_headers_nulls_and_timestamps_are_kept(shared, new_topic):
    topic, now = new_topic(), int(time.time() * 1000)
    records = [
        {"key": b"k", "value": None, "timestamp": now, "headers": [("h", b"1"), ("h", b"2"), ("empty", None)]},
        {"key": None, "value": b"", "timestamp": now - 5000, "headers": [("é", b"\0")]},
        {"key": b"", "value": bytes(900_000), "timestamp": now + 5000, "headers": [("h", b"")]},
    ]
    produce(shared.bootstrap, topic, records)
    read = consume(shared.bootstrap, topic, [0])[0]
    fields = [{"key": m.key(), "value": m.value(), "timestamp": m.timestamp()[1], "headers": m.headers()} for m in read]
    assert fields == records


@pytest.mark.parametrize("codec", CODECS)
def test_a_codec_is_stored_as_sent_and_searched_by_time(shared, new_topic, codec):
    topic, start = new_topic(), int(time.time() * 1000)
    records = [{"value": b"%d" % n + b"x" * 200, "timestamp": start + 10 * n} for n in range(50)]
    produce(shared.bootstrap, topic, records, compression_type=codec, linger_ms=1000)
    assert [message.value() for message in consume(shared.bootstrap, topic, [0])[0]] == [r["value"] for r in records]
    assert stored_codecs(shared, topic) == {CODECS[codec]}
    with shared.connect_to_leader(topic) as leader:
        assert [leader.list_offset(topic, start + 10 * n - 5).offset for n in range(51)] == [*range(50), -1]


def test_a_record_over_the_topics_limit_is_refused(shared, new_topic):
    topic = new_topic(config={"max.message.bytes": 1000})
    with pytest.raises(KafkaException) as refusal:
        produce(shared.bootstrap, topic, [{"value": bytes(2000)}])
    assert refusal.value.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
    assert consume(shared.bootstrap, topic, [0]) == {0: []}


@pytest.mark.parametrize("codec", CODECS)
def test_kcat_produces_lists_queries_and_consumes(shared, new_topic, codec):
    topic, kcat = new_topic(), (tools.program("kcat", "kcat"), "-b", shared.bootstrap)
    lines = "".join(f"key{number}:{'value' * 50}\n" for number in range(100))
    run(*kcat, "-P", "-t", topic, "-K", ":", "-z", codec, "-X", "linger.ms=500", stdin=lines)
    assert f'topic "{topic}" with 1 partitions' in run(*kcat, "-L")
    assert run(*kcat, "-Q", "-t", f"{topic}:0:-1").strip() == f"{topic} [0] offset 100"
    assert run(*kcat, "-C", "-t", topic, "-K", ":", "-e", "-q") == lines
    assert stored_codecs(shared, topic) == {CODECS[codec]}


def test_the_java_producer_and_consumer_with_each_codec(shared, new_topic):
    printed = run(*apps.java("RoundTrip"), shared.bootstrap, new_topic(partitions=3), seconds=180)
    assert printed == "read 1500 records from 3 partitions\n"
