"""`explain` shows the index, and which shards were asked."""

import pytest

from harness import manifests


@pytest.fixture(scope="module")
def items(shared, database):
    shared.apply(manifests.collection("explained", {"k": "hashed"}))
    database.explained.insert_many([{"_id": k, "k": k, "a": k % 10, "b": -k} for k in range(100)])
    database.explained.create_index("a")
    return database.explained


def explain(collection, command, verbosity="executionStats"):
    return collection.database.command("explain", command, verbosity=verbosity)


def stages(plan):
    """From the outermost inwards, with the index's name for its scan."""
    return [plan.get("indexName", plan["stage"]), *(stages(plan["inputStage"]) if "inputStage" in plan else [])]


def totals(reply):
    return tuple(reply["executionStats"][name] for name in ("nReturned", "totalKeysExamined", "totalDocsExamined"))


@pytest.mark.parametrize(
    ("query", "top", "plan", "returned", "examined"),
    [
        ({"filter": {"b": -5}}, "SHARD_MERGE", ["COLLSCAN"], 1, 100),
        ({"filter": {"a": 5}}, "SHARD_MERGE", ["FETCH", "a_1"], 10, 10),
        ({"filter": {"a": 5}, "hint": {"$natural": 1}}, "SHARD_MERGE", ["COLLSCAN"], 10, 100),
        ({"filter": {"k": 5}}, "SINGLE_SHARD", ["FETCH", "k_hashed"], 1, 1),
        ({"sort": {"a": -1}}, "SHARD_MERGE_SORT", ["FETCH", "a_1"], 100, 100),
        ({"sort": {"b": 1}, "limit": 3}, "SHARD_MERGE_SORT", ["LIMIT", "SORT", "COLLSCAN"], 3, 100),
    ],
)
def test_a_find_shows_its_shards_and_its_index(shared, items, query, top, plan, returned, examined):
    reply = explain(items, {"find": items.name, **query})
    winning = reply["queryPlanner"]["winningPlan"]
    asked = 1 if top == "SINGLE_SHARD" else len(shared.status()["shards"])
    assert (winning["stage"], [stages(shard["winningPlan"]) for shard in winning["shards"]]) == (top, [plan] * asked)
    assert totals(reply)[::2] == (returned, examined)


def test_verbosity_decides_whether_the_query_runs(items):
    failing = {"find": items.name, "filter": {"$expr": {"$divide": [1, "$a"]}}}
    assert "executionStats" not in explain(items, failing, "queryPlanner")
    assert "allPlansExecution" in items.find({"a": 1}).explain()["executionStats"]


def test_other_commands_are_explained_and_write_nothing(items):
    before, matches = list(items.find(sort=[("_id", 1)])), {"a": 5}
    commands = [
        ({"count": items.name, "query": matches}, "SHARD_MERGE", "COUNT"),
        ({"distinct": items.name, "key": "b", "query": matches}, "SHARD_MERGE", "FETCH"),
        ({"delete": items.name, "deletes": [{"q": matches, "limit": 0}]}, "SHARD_WRITE", "DELETE"),
        (
            {"update": items.name, "updates": [{"q": matches, "u": {"$inc": {"b": 1}}, "multi": True}]},
            "SHARD_WRITE",
            "UPDATE",
        ),
        ({"findAndModify": items.name, "query": matches, "remove": True}, "SHARD_MERGE", "DELETE"),
    ]
    for command, top, outermost in commands:
        winning = explain(items, command)["queryPlanner"]["winningPlan"]
        plan = stages(winning["shards"][0]["winningPlan"])
        assert (winning["stage"], plan[0], plan[-1]) == (top, outermost, "a_1")
    shards = explain(items, commands[3][0])["executionStats"]["executionStages"]["shards"]
    assert sum(shard["executionStages"]["nWouldModify"] for shard in shards) == 10
    assert list(items.find(sort=[("_id", 1)])) == before


def test_a_pipeline_shows_what_runs_on_the_shards(items):
    match, group = {"$match": {"a": 5}}, {"$group": {"_id": "$b"}}
    reply = items.database.command("aggregate", items.name, pipeline=[match, group, {"$skip": 1}], explain=True)
    assert reply["splitPipeline"]["shardsPart"] == [match, group]
    for shard in reply["shards"].values():
        assert stages(shard["stages"][0]["$cursor"]["queryPlanner"]["winningPlan"]) == ["FETCH", "a_1"]
    targeted = explain(items, {"aggregate": items.name, "pipeline": [{"$match": {"k": 5}}], "cursor": {}})
    (shard,) = targeted["shards"].values()
    assert (targeted["splitPipeline"], totals(shard)[::2]) == (None, (1, 1))


def test_a_missing_collection_has_an_empty_plan(database):
    (shard,) = database.missing.find().explain()["queryPlanner"]["winningPlan"]["shards"]
    assert shard["winningPlan"] == {"stage": "EOF"}
