"""What the two modes with a leader promise when the network is cut, and what they give up."""

import itertools
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from pymongo import ReadPreference
from pymongo.errors import ExecutionTimeout, OperationFailure, PyMongoError
from pymongo.read_preferences import Nearest

from harness import manifests
from harness.clients import mongo_client, partition_leaders, produce
from harness.cuts import OPERATOR
from harness.derived import derived
from harness.linearizability import violations
from harness.registers import Registers
from harness.replicas import on_followers, reading, server_of, writing
from harness.waiting import wait_for

MANIFEST = manifests.storage_cluster(shards=1)
NODES = range(3)
FAILED_TO_SATISFY_READ_PREFERENCE = 133
numbers = itertools.count()


class Scene:
    """A new collection, through the agent on each node. Every replica has applied its `{_id: "stock", n: 0}`."""

    def __init__(self, cluster, clients):
        self.cluster, name = cluster, f"cut-{next(numbers)}"
        self.via = [client[manifests.DATABASE][name] for client in clients]
        self.via[0].insert_one({"_id": "stock", "n": 0})
        self.settle()

    def settle(self):
        self.cluster.wait_until_balanced()

        def is_settled():
            (self.leader, *others) = {server_of(self.cluster, collection) for collection in self.via}
            self.followers = [node for node in NODES if node != self.leader]
            copies = (on_followers(self.via[node], node) for node in self.followers)
            return not others and all(stock(copy, max_time_ms=1000) == stock(self.via[0]) for copy in copies)

        wait_for("the replicas to agree", is_settled, 60, ignore=(PyMongoError, TypeError))

    @contextmanager
    def leader_cut_off_after(self, act):
        """Cuts the leader off, and acts on it in the 1.5 s before it notices. Starts again if that was too late."""
        for _ in range(5):
            with self.cluster.isolated(self.leader):
                try:
                    act(self.via[self.leader])
                except OperationFailure:
                    pass
                else:
                    yield self.via[self.leader], self.via[self.followers[0]]
                    return
            self.settle()
        pytest.fail("the leader never answered after the cut")


@pytest.fixture
def scene(cuttable):
    with ExitStack() as stack:
        yield Scene(cuttable, [stack.enter_context(mongo_client(cuttable.mongo_uri_of(node))) for node in NODES])


def stock(collection, **options):
    return collection.find_one({"_id": "stock"}, **options)["n"]


def set_stock(collection, n, **options):
    collection.update_one({"_id": "stock"}, {"$set": {"n": n}}, **options)


def is_refused(request):
    """Whether a request with a time limit runs into it, or finds no server."""
    with pytest.raises(OperationFailure) as refusal:
        request()
    return refusal.value.code in (6, 50, 64, FAILED_TO_SATISFY_READ_PREFERENCE)


def is_refused_now(collection):
    try:
        collection.find_one(max_time_ms=300)
    except ExecutionTimeout:
        return True
    return False


def insert_briefly(collection, identifier, **concern):
    reply = collection.database.command(
        "insert", collection.name, documents=[{"_id": identifier}], writeConcern=concern, maxTimeMS=500
    )
    for error in [*reply.get("writeErrors", []), *filter(None, [reply.get("writeConcernError")])]:
        raise OperationFailure(error["errmsg"], error["code"])


def test_eager_loses_nothing_and_is_never_stale_but_the_minority_is_unavailable(scene):
    minority, majority = scene.via[scene.leader], scene.via[scene.followers[0]]
    set_stock(minority, 1)
    with scene.cluster.isolated(scene.leader):
        assert is_refused(lambda: insert_briefly(minority, "unconfirmed", w="majority"))
        assert stock(majority) == 1
        set_stock(majority, 2)
        for collection in (minority, reading(minority, "majority"), reading(minority, "linearizable")):
            assert is_refused(lambda collection=collection: stock(collection, max_time_ms=300))
    scene.settle()
    assert [list(collection.find()) for collection in scene.via] == [[{"_id": "stock", "n": 2}]] * 3


def test_an_agent_that_has_missed_a_new_collection_does_not_call_it_empty(scene):
    behind, other = (scene.via[node].database for node in scene.followers)
    with scene.cluster.cut({scene.followers[0]}, {OPERATOR}):
        other.unheard.insert_one({"_id": "stock", "n": 1})
        wait_for("the agent to miss the operator", lambda: is_refused_now(behind.unheard))
        delete = {"delete": "unheard", "deletes": [{"q": {}, "limit": 1}], "maxTimeMS": 300}
        assert is_refused(lambda: behind.command(delete))
        assert reading(behind.unheard, "local").find_one() is None
        assert is_refused_now(behind.unheard.with_options(read_preference=Nearest(max_staleness=90)))
        assert behind.never_made.find_one() is None
    assert wait_for("the collection", behind.unheard.find_one) == {"_id": "stock", "n": 1}


def test_lazy_writes_need_only_the_leader_and_are_lost_with_it(scene):
    doomed = {}

    def write(leader):
        for j in (False, True):
            doomed[j] = f"doomed-{next(numbers)}"
            insert_briefly(leader, doomed[j], w=1, j=j)

    def survivors(collection):
        return set(doomed.values()) & set(reading(collection, "local").distinct("_id"))

    with scene.leader_cut_off_after(write) as (minority, majority):
        set_stock(majority, 1)
        assert len(survivors(minority)) == 2
        assert stock(reading(minority, "local")) == 0
        assert stock(minority.with_options(read_preference=ReadPreference.PRIMARY_PREFERRED)) == 0
        # Once it has noticed, even one copy is more than it will promise.
        assert is_refused(lambda: insert_briefly(minority, "late", w=1))
    scene.settle()
    for collection in scene.via:
        assert stock(reading(collection, "local")) == 1
        assert not survivors(collection)


def test_lazy_reads_go_on_at_a_cut_off_follower_and_are_stale(scene):
    follower = scene.followers[0]
    alone = scene.via[follower]
    with scene.cluster.isolated(follower):
        set_stock(scene.via[scene.leader], 1)
        assert is_refused(lambda: stock(alone, max_time_ms=2000))
        modes = ("PRIMARY_PREFERRED", "SECONDARY", "SECONDARY_PREFERRED", "NEAREST")
        for mode, level in itertools.product(modes, ("local", "available", "majority")):
            assert stock(reading(alone, level).with_options(read_preference=getattr(ReadPreference, mode))) == 0
    wait_for("the follower to catch up", lambda: stock(on_followers(alone, follower)) == 1)


def test_a_causal_session_passes_over_a_stale_follower_or_fails(scene):
    stale, fresh = scene.followers
    collection = scene.via[fresh]
    with scene.cluster.cut({scene.leader}, {stale}), collection.database.client.start_session() as session:
        set_stock(collection, 1, session=session)
        assert stock(on_followers(collection, stale, fresh)) == 0
        assert stock(on_followers(collection, stale, fresh), session=session) == 1
        assert is_refused(lambda: stock(on_followers(collection, stale), session=session, max_time_ms=500))


def test_a_cursor_changes_replica_but_never_to_an_older_one(scene):
    stale, fresh = scene.followers
    documents = [{"_id": n, "pad": "x" * 20_000} for n in range(60)]
    with scene.cluster.cut({scene.leader}, {stale}):
        scene.via[fresh].insert_many(documents)
        wait_for("a follower to apply", lambda: on_followers(scene.via[fresh], fresh).count_documents({}) == 61)
        cursor = on_followers(scene.via[stale], fresh, stale).find({"pad": {"$exists": True}}, batch_size=5)
        found = [next(cursor)]
        scene.cluster.split({scene.leader, fresh}, {stale})
        # Only the stale replica is left for the cursor, and after a while it can catch up.
        healing = threading.Timer(3, scene.cluster.split, [{fresh}, {stale}])
        healing.start()
        try:
            found += cursor
        finally:
            healing.join()
    assert found == documents


@pytest.mark.slow
def test_max_staleness_rules_out_a_follower_that_has_been_cut_off_for_that_long(scene):
    stale, fresh = scene.followers
    bounded, unbounded = (on_followers(scene.via[stale], stale, max_staleness=limit) for limit in (90, -1))
    # The group is idle, so only its links can show that the follower is current.
    time.sleep(20)
    with scene.cluster.isolated(stale):
        began = time.monotonic()
        set_stock(scene.via[fresh], 1)
        while time.monotonic() < began + 30:
            assert stock(bounded) == 0
            time.sleep(1)
        time.sleep(began + 90 - time.monotonic())
        assert is_refused(lambda: stock(bounded, max_time_ms=1000))
        assert stock(unbounded) == 0
    wait_for("the follower to serve again", lambda: stock(bounded) == 1)


@pytest.mark.slow
def test_max_staleness_rules_out_a_local_read_on_a_leader_that_was_replaced(scene):
    local, tags = reading(scene.via[scene.leader], "local"), [{"node": str(scene.leader)}]
    bounded, unbounded = (local.with_options(read_preference=Nearest(tags, limit)) for limit in (90, -1))
    assert stock(bounded) == 0
    with scene.cluster.isolated(scene.leader):
        set_stock(scene.via[scene.followers[0]], 1)
        time.sleep(90)
        assert is_refused(lambda: stock(bounded, max_time_ms=1000))
        assert stock(unbounded) == 0
    wait_for("the replica to serve again", lambda: stock(bounded) == 1)


def test_a_follower_that_has_missed_the_end_of_a_build_is_passed_over(scene):
    cluster, fresh = scene.cluster, scene.leader
    while fresh == scene.leader:
        name = f"built-{next(numbers)}"
        cluster.apply(manifests.topic(name, replication={"replicas": 1, "minInSync": 1}))
        fresh = partition_leaders(cluster.bootstrap, name)[0]
    (stale,) = set(scene.followers) - {fresh}
    produce(cluster.bootstrap, name, [{"key": "a", "value": "{}"}])
    collection = scene.via[stale].database[name]
    # The build cannot reach its topic.
    with cluster.cut({scene.leader}, {fresh}):
        cluster.apply(derived(name, name))
        assert is_refused_now(collection)
        set_stock(scene.via[stale], 1)
        wait_for("a follower to apply", lambda: stock(on_followers(scene.via[stale], stale)) == 1)
        cluster.split({scene.leader}, {stale})
        wait_for("the build", lambda: not is_refused_now(on_followers(collection, fresh)), 60)
        assert is_refused_now(on_followers(collection, stale))
        assert on_followers(collection, stale, fresh).find_one() == {"_id": "a"}


def test_the_default_mode_is_linearizable_under_cuts_kills_and_freezes(scene):
    cluster, registers = scene.cluster, Registers(scene.via[0], 3)

    @contextmanager
    def killed(node):
        cluster.kill_node(node)
        yield

    def half_cut(node):
        """The leader keeps its quorum, and is the only one that the operator cannot reach."""
        return cluster.cut({node}, {(node + 1) % 3, OPERATOR})

    with registers.raced([cluster.mongo_uri_of(node) for node in NODES]) as advance:
        for fault in (cluster.isolated, cluster.frozen, killed, half_cut):
            advance(*NODES)
            leader = server_of(cluster, scene.via[0])
            with fault(leader):
                advance((leader + 2) % 3)
            cluster.wait_until_balanced()
        advance(*NODES)
    assert violations(registers.history) == []
    kinds = {(operation.kind, operation.ended is not None) for operation in registers.history}
    assert kinds >= {("read", True), ("write", True), ("swap", True), ("mismatch", True)}
    assert any(operation.ended is None for operation in registers.history)


def test_the_checker_rejects_follower_reads(scene):
    follower, registers = scene.followers[0], Registers(writing(scene.via[0], 3), 1)
    copy = on_followers(scene.via[follower], follower)
    wait_for("the follower to apply", lambda: copy.find_one(0))
    with scene.cluster.isolated(follower):
        registers.write(scene.via[scene.leader], 0)
        registers.read(scene.via[scene.leader], 0)
        assert violations(registers.history) == []
        registers.read(copy, 0)
    assert [found.operation for found in violations(registers.history)] == registers.history[-1:]
