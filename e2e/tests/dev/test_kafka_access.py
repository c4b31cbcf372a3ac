"""Kafka clients over TLS: logging in, losing access, and what a stranger may use."""

import itertools
import random
import select
import struct
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from harness import apps, manifests, tools
from harness.clients import Addresses, consume, produce
from harness.dev import DevCluster
from harness.kafka_access import TlsConnection, consumer_group_describe, consumer_group_heartbeat, request
from harness.processes import run
from harness.waiting import wait_for
from harness.wire import KafkaConnection, fetch_request, record_batch, values

TOPIC_DENIED, UNSUPPORTED_MECHANISM, ILLEGAL_SASL_STATE, LOGIN_FAILED = 29, 33, 34, 58
numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    manifest = manifests.storage_cluster(1, security={}, kafka={"config": {"group.initial.rebalance.delay.ms": 0}})
    with DevCluster(tmp_path_factory.mktemp("secure"), manifest) as cluster:
        yield cluster


def grant(kind, pattern, access="Read"):
    return {kind: pattern, "access": access}


@pytest.fixture
def name(cluster):
    """Of a topic, and of a user who may write to it and use the group and the transactional id of that name."""
    name = f"app-{next(numbers)}"
    grants = [grant("topic", name, "Write"), grant("group", name), grant("transactionalId", name, "Write")]
    cluster.apply(manifests.topic(name) + manifests.user(name, *grants))
    return name


@pytest.fixture
def connect(cluster):
    with ExitStack() as stack:
        yield lambda user="admin": stack.enter_context(TlsConnection(cluster.kafka_port, cluster.secret(user)))


def expect_hangup(connection):
    with pytest.raises(ConnectionError):
        connection.read(1)


@pytest.mark.parametrize(("mechanism", "protocol"), [("SCRAM-SHA-256", "classic"), ("SCRAM-SHA-512", "consumer")])
def test_librdkafka_commits_a_transaction_and_reads_it_in_a_group(cluster, name, mechanism, protocol):
    settings = Addresses.of(cluster.secret(name)).kafka | {"sasl.mechanism": mechanism}
    producer = Producer(settings | {"transactional.id": name})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(name, b"hello")
    producer.commit_transaction(30)
    group = {"group.id": name, "group.protocol": protocol, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
    with closing(Consumer(settings | group)) as consumer:
        consumer.subscribe([name])
        assert consumer.poll(30).value() == b"hello"
        assert [found.offset for found in consumer.commit(asynchronous=False)] in ([1], [2])
    with pytest.raises(KafkaException) as refusal:
        produce(settings, "not-granted", [{"value": b"x", "partition": 0}])
    assert refusal.value.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED


def test_kcat_writes_and_reads(cluster, name):
    settings = Addresses.of(cluster.secret(name)).kafka
    kcat = [tools.program("kcat", "kcat"), "-t", name, *(f"-X{key}={value}" for key, value in settings.items())]
    run(*kcat, "-P", stdin="one\ntwo\n")
    assert run(*kcat, "-C", "-c2", "-q") == "one\ntwo\n"


@pytest.mark.slow
def test_kafkas_tools_need_only_the_secrets_properties(cluster, name):
    def tool(main, *arguments, stdin=""):
        login = [
            "--bootstrap-server",
            cluster.bootstrap,
            "--command-config",
            cluster.secret(name) / "client.properties",
        ]
        return run(*apps.java(f"org.apache.kafka.tools.{main}"), *login, *arguments, stdin=stdin, seconds=120)

    assert tool("TopicCommand", "--list").split() == [name]
    tool("ConsoleProducer", "--topic", name, stdin="hello\n")
    read = ("--topic", name, "--group", name, "--from-beginning", "--max-messages", "1")
    assert tool("consumer.ConsoleConsumer", *read) == "hello\n"


@pytest.mark.slow
@pytest.mark.parametrize("client", ["franz-go", "kafkajs", "kafka-python"])
def test_other_libraries_log_in(cluster, name, client):
    command = ["env", f"SECRET={cluster.secret(name)}", *apps.CLIENTS[client](), cluster.bootstrap]
    run(*command, "commit", name, stdin="key:value\n")
    assert run(*command, "consume", name, name, "1") == "key:value\n"


def test_a_large_fetch_arrives_whole(cluster, name, connect):
    generator = random.Random(1)
    sent = [generator.randbytes(size) for size in [1, 65_536, 20_000, *[900_001] * 12, 3]]
    connection = connect(name).log_in()
    assert [connection.produce(name, record_batch([value])).error_code for value in sent] == [0] * len(sent)
    # Several at once, so that short replies share a buffer with a long one, which must also wait for its reader.
    asked = [request("ApiVersions", 0), fetch_request(name, 0, max_bytes=50 << 20), fetch_request(name, 2, max_bytes=1)]
    for each in asked:
        connection.send(each)
    _, whole, part = (connection.receive(each) for each in asked)
    assert values(whole.responses[0].partitions[0]) == sent
    assert values(part.responses[0].partitions[0]) == sent[2:3]
    assert [message.value() for message in consume(cluster.addresses.kafka, name, [0])[0]] == sent


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_each_handshake_and_mechanism_logs_in(connect, mechanism, version):
    assert not connect().log_in(mechanism, version).ask(request("Metadata", 12, topics=[])).codes


def test_a_wrong_password_and_an_unknown_user_get_one_answer(cluster, connect):
    refusals = set()
    for login in [("admin", "a-wrong-password"), ("unknown", "a-wrong-password")]:
        connection = connect()
        connection.user, connection.password = login
        with pytest.raises(PermissionError) as refusal:
            connection.log_in()
        refusals.add(refusal.value.args)
        expect_hangup(connection)
    assert refusals == {(LOGIN_FAILED, "Authentication failed: the user or the password is wrong")}


def test_a_login_goes_in_order_and_only_with_scram(connect):
    plain = connect()
    reply = plain.call(request("SaslHandshake", 1, mechanism="PLAIN"))
    assert (reply.error_code, reply.mechanisms) == (UNSUPPORTED_MECHANISM, ["SCRAM-SHA-256", "SCRAM-SHA-512"])
    expect_hangup(plain)

    halfway = connect()
    halfway.call(request("SaslHandshake", 1, mechanism="SCRAM-SHA-256"))
    assert halfway.call(request("SaslAuthenticate", 2, auth_bytes=b"n,,n=admin,r=1")).error_code == 0
    halfway.send(request("Metadata", 12, topics=None))
    expect_hangup(halfway)


def test_a_cluster_without_login_refuses_one(shared):
    with KafkaConnection(shared.kafka_port) as node:
        assert node.call(request("SaslHandshake", 1, mechanism="SCRAM-SHA-256")).error_code == ILLEGAL_SASL_STATE


def test_a_removed_grant_stops_a_waiting_fetch_and_a_session(cluster, name, connect):
    waiting, in_session = connect(name).log_in(), connect(name).log_in()
    session = in_session.call(fetch_request(name, 0, session_epoch=0)).session_id
    assert session
    polls = {
        waiting: fetch_request(name, 0, wait_ms=30_000),
        in_session: fetch_request(name, {}, wait_ms=30_000, session_id=session, session_epoch=1),
    }
    for connection, poll in polls.items():
        connection.send(poll)
    cluster.apply(manifests.user(name))
    probe = connect(name).log_in()
    wait_for("the grant to go", lambda: probe.fetch(name, 0).error_code == TOPIC_DENIED)
    assert connect().log_in().produce(name, record_batch([b"too late"])).error_code == 0
    for connection, poll in polls.items():
        fetched = connection.receive(poll).responses[0].partitions[0]
        assert (fetched.error_code, values(fetched)) == (TOPIC_DENIED, [])

    cluster.apply(manifests.user(name, grant("topic", name)))
    wait_for("the grant to be back", lambda: values(waiting.fetch(name, 0)) == [b"too late"])


@pytest.mark.parametrize("change", ["removal", "password"])
def test_a_removed_user_or_a_new_password_closes_connections(cluster, name, connect, change):
    idle, polling, other = connect(name).log_in(), connect(name).log_in(), connect().log_in()
    polling.send(fetch_request(name, 0, wait_ms=30_000))
    returning = connect(name)
    if change == "removal":
        cluster.delete(manifests.user(name))
    else:
        (cluster.secret(name) / "password").write_text("another-long-password-0123456789")
    expect_hangup(idle)
    expect_hangup(polling)
    with pytest.raises(PermissionError):
        returning.log_in()
    assert other.fetch(name, 0).error_code == 0


def test_a_fetch_session_is_closed_to_other_users(name, connect):
    session = connect().log_in().call(fetch_request(name, 0, session_epoch=0)).session_id
    assert connect(name).log_in().call(fetch_request(name, {}, session_id=session, session_epoch=1)).error_code == 70


def test_a_pattern_matches_only_what_its_user_may_read(cluster, name, connect):
    member, admin, hidden = connect(name).log_in(), connect().log_in(), f"{name}-hidden"
    cluster.apply(manifests.topic(hidden))

    def assigned():
        assert not member.ask(consumer_group_heartbeat(name, pattern=".*")).codes
        described = admin.ask(consumer_group_describe(name)).text
        return {topic for topic in (hidden, "__consumer_offsets") if topic in described}

    assert assigned() == set()
    cluster.apply(manifests.user(name, grant("topic", "*"), grant("group", name)))
    wait_for("the new grant to widen the pattern", lambda: assigned() == {hidden})
    cluster.apply(manifests.user(name, grant("topic", name), grant("group", name)))
    wait_for("the pattern to narrow", lambda: assigned() == set())


def test_the_internal_topics_need_a_grant_on_the_cluster_too(cluster, name, connect):
    connection = connect(name).log_in()
    cluster.apply(manifests.user(name, grant("topic", "*", "Admin")))
    wait_for("the grant", lambda: connection.metadata("any").topics[0].error_code != TOPIC_DENIED)
    assert connection.fetch("__consumer_offsets", 0).error_code == TOPIC_DENIED
    assert "__" not in connection.ask(request("Metadata", 12, topics=None)).text
    cluster.apply(manifests.user(name, grant("topic", "*"), grant("cluster", True)))
    wait_for("the internal topic", lambda: connection.fetch("__consumer_offsets", 0).error_code == 0)


def test_authorized_operations_follow_the_grants(name, connect):
    def operations(user):
        asked = request("Metadata", 10, topics=[{"name": name}], include_topic_authorized_operations=True)
        return connect(user).log_in().call(asked).topics[0].authorized_operations

    assert operations(name) == {3, 4, 8, 10}
    assert operations("admin") == {3, 4, 5, 6, 7, 8, 10, 11}


def test_a_stranger_gets_only_small_frames(connect):
    connection = connect()
    connection.socket.sendall(struct.pack(">ihh", 8193, 18, 0))
    expect_hangup(connection)


def test_a_crowd_of_strangers_keeps_no_user_out(cluster, name, connect):
    early = connect(name).log_in()
    with ExitStack() as stack:
        crowd = [stack.enter_context(KafkaConnection(cluster.kafka_port)) for _ in range(700)]
        assert connect(name).log_in().fetch(name, 0).error_code == 0
        assert early.fetch(name, 0).error_code == 0
        crowd[0].socket.settimeout(3)
        expect_hangup(crowd[0])


def test_probes_are_not_logged(cluster, connect):
    def logged():
        return sum(log.read_bytes().count(b"Kafka connection") for log in cluster.folder.rglob("*.log"))

    earlier = logged()
    with KafkaConnection(cluster.kafka_port), connect():
        pass
    with KafkaConnection(cluster.kafka_port) as plain:
        plain.send(request("ApiVersions", 0))
        wait_for("a client without TLS to be logged", lambda: logged() > earlier)
    assert logged() == earlier + 1


@pytest.mark.slow
def test_a_stranger_has_ten_seconds_however_busy_it_is(cluster, connect):
    began, talker, user = time.monotonic(), connect(), connect().log_in()

    def talk():
        while time.monotonic() < began + 30:
            talker.call(request("ApiVersions", 0))
            select.select([talker.socket], [], [], 0.5)

    with KafkaConnection(cluster.kafka_port) as silent:
        with pytest.raises(OSError, match=r"closed|EOF|reset|pipe"):
            talk()
        assert time.monotonic() - began >= 10
        expect_hangup(silent)
    assert not user.ask(request("Metadata", 12, topics=[])).codes
