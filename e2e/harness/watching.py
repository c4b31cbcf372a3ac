"""Reading change streams with a deadline."""

from pymongo.change_stream import ChangeStream

from harness.clients import Document
from harness.waiting import wait_for


def take(stream: ChangeStream[Document], count: int) -> list[Document]:
    return [wait_for("a change event", stream.try_next, 60, interval=0) for _ in range(count)]


def until_closed(stream: ChangeStream[Document]) -> list[Document]:
    events: list[Document] = []

    def is_closed() -> bool:
        events.extend(filter(None, [stream.try_next()]))
        return not stream.alive

    wait_for("the stream to end", is_closed, 60, interval=0)
    return events


def story(events: list[Document]) -> list[str]:
    """Each event as its operation, its collection and its `_id`, as far as it has them."""
    parts = ([it["operationType"], it.get("ns", {}).get("coll"), it.get("documentKey", {}).get("_id")] for it in events)
    return [" ".join(str(part) for part in line if part is not None) for line in parts]
