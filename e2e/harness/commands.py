"""MongoDB commands as plain methods, so that they can be called in another process."""

from typing import Any, Self

from harness.clients import Document, mongo_client


class Commands:
    def __init__(self, uri: str, database: str) -> None:
        self._client = mongo_client(uri)
        self._database = self._client[database]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def run(self, command: str, argument: Any, /, **options: Any) -> Document:
        return dict(self._database.command(command, argument, **options))

    def administer(self, command: str, argument: Any, /, **options: Any) -> Document:
        return dict(self._client.admin.command(command, argument, **options))

    def collections(self) -> list[str]:
        return self._database.list_collection_names()
