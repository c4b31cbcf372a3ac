"""The Kafka Streams application of apps/java/PaidOrders.java gives exact results through faults."""

import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from harness import apps, manifests
from harness.clients import IMPATIENT_KAFKA, consume, dotted

PARTITIONS = range(3)
OUTPUTS = ("paid", "counts")
MINUTE = 60_000
MOST_ORDERS = 20_000

pytestmark = pytest.mark.manifest(
    manifests.storage_cluster(kafka={"config": {"group.initial.rebalance.delay.ms": 0}})
    + "".join(manifests.topic(name, len(PARTITIONS)) for name in ("orders", "payments", *OUTPUTS))
)


class Shop:
    """Sends orders steadily. Every fifth is paid only in `settle`, which needs the application's old state."""

    def __init__(self, bootstrap):
        self._producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, **IMPATIENT_KAFKA})
        self._start = time.time_ns() // 1_000_000 - MOST_ORDERS * 500
        self._failures = []
        self.orders = 0

    @contextmanager
    def open(self):
        closed = threading.Event()

        def sell():
            while not closed.wait(0.02) and self.orders < MOST_ORDERS:
                self._send("orders", self.orders, self._customer(self.orders))
                if self.orders % 5:
                    self._send("payments", self.orders, str(self.orders))
                self.orders += 1

        with ThreadPoolExecutor(1) as thread:
            selling = thread.submit(sell)
            try:
                yield
            finally:
                closed.set()
            selling.result()

    def settle(self):
        for order in range(0, self.orders, 5):
            self._send("payments", order, str(order))
        assert (self._producer.flush(60), self._failures) == (0, [])

    def paid(self):
        return sorted((f"order{order}", f"{self._customer(order)} {order}") for order in range(self.orders))

    def counts(self):
        return Counter(f"{self._customer(n)} {self._time(n) // MINUTE * MINUTE}" for n in range(self.orders))

    def _customer(self, order):
        return f"customer{order % 7}"

    def _time(self, order):
        return self._start + 500 * order

    def _send(self, topic, order, value):
        def delivered(error, _):
            if error:
                self._failures.append(error)

        self._producer.produce(topic, value, f"order{order}", timestamp=self._time(order), on_delivery=delivered)
        self._producer.poll(0)


class Results:
    """A read_committed consumer that follows the outputs while the faults happen."""

    def __init__(self, bootstrap):
        settings = {"group.id": "unused", "enable.auto.commit": False, "isolation.level": "read_committed"}
        self._consumer = Consumer({"bootstrap.servers": bootstrap, **settings, **IMPATIENT_KAFKA})
        self._consumer.assign([TopicPartition(topic, partition, 0) for topic in OUTPUTS for partition in PARTITIONS])
        self._read = {topic: [] for topic in OUTPUTS}

    def close(self):
        self._consumer.close()

    def of(self, topic):
        for message in self._consumer.consume(10_000, 0.05):
            if message.error():
                raise KafkaException(message.error())
            self._read[message.topic()].append(pair(message))
        return self._read[topic]

    def is_repartition_purged(self):
        partitions = (TopicPartition("paid-orders-customers-repartition", partition) for partition in PARTITIONS)
        return any(self._consumer.get_watermark_offsets(partition, 30)[0] > 0 for partition in partitions)

    def counts(self):
        return {key: int(count) for key, count in self.of("counts")}


def pair(message):
    return message.key().decode(), message.value().decode()


def application(cluster, folder, name, **more):
    settings = {
        "application.id": "paid-orders",
        "bootstrap.servers": cluster.bootstrap,
        "processing.guarantee": "exactly_once_v2",
        "state.dir": folder / "state" / name,
        "session.timeout.ms": 6000,
        "heartbeat.interval.ms": 500,
        "repartition.purge.interval.ms": 1000,
        **dotted(more),
    }
    file = apps.properties(folder / f"{name}.properties", settings)
    return apps.Background(folder, name, *apps.java("PaidOrders", "info"), file)


def wait_for_progress(app, shop, results):
    """Returns once an order that is sent from now on has been joined and committed."""
    mark = shop.orders
    app.wait_for("new results", lambda: any(int(value.split()[1]) > mark for _, value in results.of("paid")))


def check_results(cluster, app, shop, results):
    shop.settle()
    app.wait_for("every order to be paid", lambda: len(dict(results.of("paid"))) >= shop.orders)
    assert sorted(results.of("paid")) == shop.paid()
    app.wait_for("every order to be counted", lambda: sum(results.counts().values()) >= shop.orders)
    assert results.counts() == shop.counts()
    for topic in OUTPUTS:
        again = [pair(m) for found in consume(cluster.bootstrap, topic, PARTITIONS).values() for m in found]
        assert sorted(again) == sorted(results.of(topic))
        assert len(set(again)) == len(again)


def test_nodes_are_killed_in_turn_and_then_the_state_folder_is_lost(own, tmp_path):
    shop = Shop(own.bootstrap)
    with closing(Results(own.bootstrap)) as results:
        # The application ends by SIGKILL amid its input, which leaves a transaction to time out.
        with shop.open(), application(own, tmp_path, "first") as app:
            wait_for_progress(app, shop, results)
            for node in range(3):
                own.kill_node(node)
                wait_for_progress(app, shop, results)
                own.wait_until_balanced()
            app.wait_for("the repartition topic to be purged", results.is_repartition_purged)
        shutil.rmtree(tmp_path / "state")

        with application(own, tmp_path, "second") as app:
            check_results(own, app, shop, results)
            stores = ("join-this-join-store", "join-other-join-store", "counts")
            assert set(app.printed()) == {f"restored {store}" for store in stores}


@pytest.mark.slow
def test_two_instances_with_standbys_outlast_killed_frozen_and_wiped_nodes(own, tmp_path):
    shop = Shop(own.bootstrap)
    with closing(Results(own.bootstrap)) as results, application(own, tmp_path, "first", num_standby_replicas=1) as app:
        with shop.open(), application(own, tmp_path, "second", num_standby_replicas=1) as second:
            wait_for_progress(app, shop, results)
            for node in range(3):
                for fault in own.kill_node, own.wipe_node:
                    fault(node)
                    wait_for_progress(app, shop, results)
                    own.wait_until_balanced()
                with own.frozen(node):
                    time.sleep(3)
                wait_for_progress(second, shop, results)
                own.wait_until_balanced()
        check_results(own, app, shop, results)
