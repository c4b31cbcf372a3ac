"""Kafka's own command-line tools. Each call starts a JVM, so librdkafka checks most of their effects."""

import json
import re

import pytest
from confluent_kafka import KafkaException, Producer

from harness import apps
from harness.admin import Admin
from harness.clients import committed_offsets, consume, partition_leaders, produce
from harness.processes import CommandError, run
from harness.waiting import wait_for


def command(cluster, name, arguments):
    server = f"--bootstrap-server {cluster.bootstrap}"
    # ClusterTool wants the server after its subcommand, and TransactionsCommand before.
    line = f"{arguments} {server}" if name == "ClusterTool" else f"{server} {arguments}"
    return [*apps.java(f"org.apache.kafka.tools.{name}"), *line.split()]


@pytest.fixture
def tool(shared):
    def call(name, arguments, stdin=""):
        printed = run(*command(shared, name, arguments), stdin=stdin)
        # Several tools report a failure and then exit with 0.
        assert not re.search("Error|Exception", printed), printed
        return printed

    return call


def table(printed):
    """The rows under a line of headings, none of whose cells holds a space."""
    headings, *rows = (line.split() for line in printed.strip().splitlines())
    return [dict(zip(headings, row, strict=True)) for row in rows]


def fill(cluster, topic, counts):
    records = [{"partition": index, "key": "k", "value": "v"} for index, n in enumerate(counts) for _ in range(n)]
    produce(cluster.bootstrap, topic, records)


def test_topics(shared, tool):
    def topics(arguments):
        return tool("TopicCommand", f"{arguments} --topic from-the-tool")

    create = "--create --partitions 2 --replication-factor 3 --config retention.ms=3600000"
    assert topics(create) == "Created topic from-the-tool.\n"
    with pytest.raises(CommandError, match="already exists"):
        topics(create)
    topics("--alter --partitions 4")
    assert "from-the-tool" in tool("TopicCommand", "--list").splitlines()
    summary, *partitions = topics("--describe").splitlines()
    assert re.search(r"PartitionCount: 4\tReplicationFactor: 3\tConfigs: .*retention.ms=3600000", summary)
    assert [re.search(r"Partition: (\d)\tLeader: \d\tReplicas: \d,\d,\d\t", row)[1] for row in partitions] == [*"0123"]
    topics("--delete")
    wait_for("the topic to go", lambda: "from-the-tool" not in Admin(shared.bootstrap).partitions())


def test_configs(shared, tool):
    topic = "configured-by-the-tool"
    Admin(shared.bootstrap).create(topic, config={"retention.ms": "3600000"})

    def configs(arguments):
        return dict(re.findall(r"^  (\S+?)=(\S*) sensitive=false", tool("ConfigCommand", arguments), re.MULTILINE))

    configs(f"--topic {topic} --alter --add-config cleanup.policy=[compact,delete] --delete-config retention.ms")
    assert configs(f"--topic {topic} --describe") == {"cleanup.policy": "compact,delete"}
    assert configs(f"--topic {topic} --describe --all")["retention.ms"] == "604800000"
    assert configs("--broker 0 --describe --all")["group.initial.rebalance.delay.ms"] == "0"


@pytest.mark.parametrize("client", ["franz-go", pytest.param("franz-go-consumer", marks=pytest.mark.slow)])
def test_consumer_groups(shared, new_topic, tool, tmp_path, client):
    topic = group = new_topic(partitions=2)
    consumer = [*apps.CLIENTS[client](), shared.bootstrap, "consume", topic, group]

    def groups(arguments):
        return tool("consumer.group.ConsumerGroupCommand", arguments)

    fill(shared, topic, [5, 7])
    with apps.Background(tmp_path, "member", *consumer, "13") as member:
        member.wait_for("the records", lambda: len(member.printed()) == 12)
        assert {"GROUP": group, "STATE": "Stable"} in table(groups("--list --state stable"))
        (row,) = table(groups(f"--describe --group {group} --members"))
        assert (row["HOST"], row["CLIENT-ID"], row["#PARTITIONS"]) == ("/127.0.0.1", "kgo", "2")
        fill(shared, topic, [1])
        assert member.finish() == 0

    fill(shared, topic, [3, 4])
    rows = table(groups(f"--describe --group {group}"))
    found = {row["PARTITION"]: (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) for row in rows}
    assert found == {"0": ("6", "9", "3"), "1": ("7", "11", "4")}
    groups(f"--reset-offsets --group {group} --topic {topic} --shift-by -2 --execute")
    assert committed_offsets(shared.bootstrap, group) == {(topic, 0): 4, (topic, 1): 5}
    assert "was successful" in groups(f"--delete --group {group}")
    assert committed_offsets(shared.bootstrap, group) == {}


def test_the_console_producer_and_consumer(shared, tool, tmp_path):
    topic, lines = "made-by-the-console", "".join(f"key{number}\tvalue{number}\n" for number in range(20))
    tool("ConsoleProducer", f"--topic {topic} --reader-property parse.key=true", stdin=lines)
    read = f"--topic {topic} --group console --from-beginning --max-messages 20 --formatter-property print.key=true"
    assert tool("consumer.ConsoleConsumer", read) == lines

    formatter = "org.apache.kafka.tools.consumer.OffsetsMessageFormatter"
    read = f"--topic __consumer_offsets --from-beginning --formatter {formatter}"
    with apps.Background(tmp_path, "commits", *command(shared, "consumer.ConsoleConsumer", read)) as dump:
        commit = re.compile(f'"group":"console","topic":"{topic}","partition":0}}}},"value":[^}}]*"offset":20,')
        dump.wait_for("the group's commit", lambda: commit.search(dump.output()))


def test_the_performance_tools(new_topic, tool):
    options = f"--topic {new_topic(partitions=3)} --num-records 5000"
    assert "5000 records sent" in tool("ProducerPerformance", f"{options} --record-size 100 --throughput -1")
    headings, figures = tool("ConsumerPerformance", f"{options} --timeout 50000").strip().splitlines()
    assert dict(zip(headings.split(", "), figures.split(", "), strict=True))["data.consumed.in.nMsg"] == "5000"


def test_delete_records_get_offsets_and_log_dirs(shared, new_topic, tool, tmp_path):
    topic, request = new_topic(partitions=2), tmp_path / "request.json"
    fill(shared, topic, [10, 5])
    request.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 4}]}))
    assert f"{topic}-0\tlow_watermark: 4" in tool("DeleteRecordsCommand", f"--offset-json-file {request}")
    assert tool("GetOffsetShell", f"--topic {topic} --time earliest") == f"{topic}:0:4\n{topic}:1:0\n"

    brokers = json.loads(tool("LogDirsCommand", f"--describe --topic-list {topic}").splitlines()[-1])["brokers"]
    sizes = {
        (broker["broker"], replica["partition"]): replica["size"]
        for broker in brokers
        for folder in broker["logDirs"]
        for replica in folder["partitions"]
    }
    assert set(sizes) == {(node, f"{topic}-{partition}") for node in range(3) for partition in range(2)}
    assert sizes[partition_leaders(shared.bootstrap, topic)[1], f"{topic}-1"] > 0


def test_transactions(shared, new_topic, tool):
    topic = new_topic()
    producer = Producer({"bootstrap.servers": shared.bootstrap, "transactional.id": topic})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b"open")
    producer.flush(30)

    (listed,) = (row for row in table(tool("TransactionsCommand", "list")) if row["TransactionalId"] == topic)
    assert listed["TransactionState"] == "Ongoing"
    (row,) = table(tool("TransactionsCommand", f"describe --transactional-id {topic}"))
    assert (row["ProducerId"], row["TopicPartitions"]) == (listed["ProducerId"], f"{topic}-0")
    (row,) = table(tool("TransactionsCommand", f"describe-producers --topic {topic} --partition 0"))
    assert (row["ProducerId"], row["CurrentTransactionStartOffset"]) == (listed["ProducerId"], "0")

    tool("TransactionsCommand", f"forceTerminateTransaction --transactionalId {topic}")
    with pytest.raises(KafkaException, match="fenced"):
        producer.commit_transaction(30)
    produce(shared.bootstrap, topic, [{"value": b"later"}])
    wait_for("the abort", lambda: [m.value() for m in consume(shared.bootstrap, topic, [0])[0]] == [b"later"])


def test_the_cluster_id(shared, tool):
    cluster_id = Admin(shared.bootstrap).client.list_topics(timeout=10).cluster_id
    assert tool("ClusterTool", "cluster-id") == f"Cluster ID: {cluster_id}\n"
